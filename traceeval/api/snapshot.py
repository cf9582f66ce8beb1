"""A snapshot's menu of questions."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack

from traceeval.analyses import comparison
from traceeval.analyses.breakdown import Breakdown
from traceeval.analyses.costs import Costs
from traceeval.analyses.grouping import By
from traceeval.analyses.metrics import KNOWN_PARTS, Columns
from traceeval.analyses.overlap import Overlap
from traceeval.analyses.parts import USUAL_BY, USUAL_METRICS, parts_of
from traceeval.analyses.population import Filter, Population
from traceeval.analyses.quantiles import Level, Levels
from traceeval.analyses.summary import summarise
from traceeval.analyses.tails import LEVELS, METRICS, Tails
from traceeval.analyses.trace import Trace
from traceeval.analyses.trend import DAILY_LEVELS, Trend
from traceeval.analyses.why import Why
from traceeval.contracts.deriving import PickOptions, derive
from traceeval.contracts.drift import drift
from traceeval.contracts.picker import Picker
from traceeval.contracts.rolling import roll
from traceeval.display.results import Result
from traceeval.doctor import Diagnosis, diagnose
from traceeval.errors import TraceevalError
from traceeval.schema.columns import LATENCY
from traceeval.snapshots.data import SnapshotData
from traceeval.snapshots.facts import SYNTHETIC
from traceeval.snapshots.joined import with_columns

USUAL = "(the usual)"


class Snapshot(SnapshotData):
    """The traces of a window: three tables, and the questions to ask of them.

    `roots`, `calls` and `spans` are lazy ibis tables. Every question takes the same keywords:

    Args:
        by: A column of the roots, "day", "hour", bands such as `{"input_tokens": [2000, 8000]}`, an ibis
            expression, or a list of these. None gives one group.
        where: Contract rules as a dict, or an ibis test on the roots such as `_.route_class == "fast"`.
        all_traces: Also count the traces that are synthetic or not completed.
        cost_states: The known parts that make up `cost_usd`: "billed", "estimated" or both.
        weighted: False ignores `sample_weight`, by which the figures of a sampled store are scaled.

    Examples:
        >>> week = te.connect("traces").snapshot("2026-06-01", "2026-06-08")
        >>> int(week.roots.count().execute())
        12000
        >>> week.calls.group_by("model").aggregate(spend=week.calls.cost_usd.sum()).columns
        ('model', 'spend')
    """

    def tails(
        self,
        by: By = USUAL,
        *,
        of: Literal["traces", "spans", "calls"] = "traces",
        metrics: Columns = None,
        levels: Levels = LEVELS,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Tails:
        """Exact quantiles with 95% intervals, per group and metric.

        Args:
            by: The groups. By default "scenario" for traces, "step" for spans and "model" for calls.
            of: What is measured. Of spans and calls, `by` and `where` take their columns and the roots'.
            metrics: Numeric columns. By default latency and cost for traces, and duration for spans.
                For calls: duration, time to first token, tokens a second and cost.
            levels: Quantiles, each like "p99" or 0.99.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> week.tails(of="spans", by="tool").title
            'Tails of spans by tool, 2026-06-01 to 2026-06-08'
            >>> tails = week.tails(None, levels="p99", where={"scenario": "support_rag"})
            >>> list(tails.to_pandas().metric)
            ['end_to_end_latency_ms', 'cost_usd']
        """
        if of == "traces":
            traces = Population.of(self, where, all_traces, cost_states, weighted)
            return Tails(*traces.grouped("scenario" if by is USUAL else by), metrics or METRICS, levels)
        if of not in USUAL_BY:
            raise TraceevalError(f"`of` is {of!r}. Use 'traces', 'spans' or 'calls'.")
        traces = Population.of(self, None, all_traces, cost_states, weighted)
        parts = parts_of(traces, of, USUAL_BY[of] if by is USUAL else by, where)
        return Tails(*parts, metrics or USUAL_METRICS[of], levels)

    def why(
        self,
        by: By = "scenario",
        tail: Level = "p95",
        *,
        metric: str = LATENCY,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Why:
        """The steps in which a tail's extra time or money goes, and the segments that are common in it.

        Args:
            tail: The quantile at which each group's tail begins.
            metric: A numeric column of the roots, such as "cost_usd".

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> why = week.why(tail="p99", where={"scenario": "support_rag"})
            >>> why.to_pandas().query("kind == 'step'").value.iloc[0]
            'gpt-4.1'
        """
        return Why(*Population.of(self, where, all_traces, cost_states, weighted).grouped(by), tail, metric)

    def costs(
        self,
        by: By = "scenario",
        *,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Costs:
        """Spend per group, unfinished traces included. See `.by_model()`, `.by_state()` and `.what_if()`.

        Args:
            by: The groups, as in `Snapshot`.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> list(week.costs(by=None).by_model().to_pandas().columns)
            ['model', 'calls', 'calls_unknown', 'spend_usd', 'share']
        """
        traces = Population.of(self, where, all_traces, cost_states, weighted, leave_out=[SYNTHETIC])
        return Costs(*traces.grouped(by))

    def breakdown(
        self,
        by: By = "scenario",
        tail: Level = "p95",
        *,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Breakdown:
        """Model, retry, retrieval, tool and queue time of tail traces, beside typical ones.

        Args:
            by: The groups, as in `Snapshot`.
            tail: The quantile of each group's latency at which its tail begins.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> list(week.breakdown(None, tail="p99").to_pandas().part)
            ['end to end', 'model', 'retry', 'retrieval', 'tool', 'queue']
        """
        traces = Population.of(self, where, all_traces, cost_states, weighted)
        return Breakdown(*traces.grouped(by), tail)

    def overlap(
        self,
        by: By = "scenario",
        latency: Level = "p95",
        cost: Level = "p95",
        *,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Overlap:
        """How far the slow traces and the costly ones are the same.

        Args:
            by: The groups, as in `Snapshot`.
            latency: The quantile from which a trace is slow.
            cost: The quantile from which a trace is costly.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> (row,) = week.overlap(None, latency="p99", cost="p99").to_pandas().itertuples()
            >>> 0 < row.both <= row.slow
            True
        """
        traces = Population.of(self, where, all_traces, cost_states, weighted)
        return Overlap(*traces.grouped(by), latency, cost)

    def trend(
        self,
        by: By = "scenario",
        *,
        metrics: Columns = METRICS,
        levels: Levels = DAILY_LEVELS,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Trend:
        """Tails for each UTC day.

        Args:
            by: The groups, as in `Snapshot`.
            metrics: Numeric columns of the roots. By default latency and cost.
            levels: Quantiles, each like "p99" or 0.99.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> list(week.trend(None, metrics="latency_ms").to_pandas().day)[:2]
            ['2026-06-01', '2026-06-02']
        """
        traces = Population.of(self, where, all_traces, cost_states, weighted)
        return Trend(*traces.grouped(by), metrics, levels)

    def compare(
        self,
        on: "str | Snapshot | None" = None,
        baseline: Any = None,
        candidate: Any = None,
        *,
        by: By = "scenario",
        metrics: Columns = METRICS,
        levels: Levels = comparison.LEVELS,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> comparison.Comparison:
        """The change within each group between two values of a column, or between two snapshots.

        Args:
            on: The column, or another snapshot. By default `app_version` or else `prompt_version`, if it has
                two values, and else the earlier traces are compared with the later.
            baseline: The column's value before the change. By default the one that came first in time,
                of its two values or of the two newest versions.
            candidate: Its value after the change.
            by: The groups, as in `Snapshot`.
            metrics: Numeric columns of the roots. By default latency and cost.
            levels: Quantiles, each like "p99" or 0.99.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> week.compare("app_version", "2.3.0", "2.4.0", by=None).title
            'Change from app_version 2.3.0 to 2.4.0, 2026-06-01 to 2026-06-08'
        """
        column = None if isinstance(on, Snapshot) else on
        snapshots = sorted(
            [self, on] if isinstance(on, Snapshot) else [self], key=lambda each: each.window.since
        )
        grouped = [
            Population.of(each, where, all_traces, cost_states, weighted).grouped(by) for each in snapshots
        ]
        populations, names = [each for each, _ in grouped], grouped[0][1]
        return comparison.Comparison(populations, column, (baseline, candidate), names, metrics, levels)

    def trace(
        self,
        trace_id: str | None = None,
        *,
        where: Filter = None,
        all_traces: bool | None = None,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Trace:
        """One trace's spans, with masked content.

        Args:
            trace_id: Left out, it is the slowest trace that passes `where`.
            all_traces: By default true if there is an id.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> slowest = week.trace(where={"scenario": "agent_action"})
            >>> len(slowest.trace_id)
            32
        """
        all_traces = trace_id is not None if all_traces is None else all_traces
        return Trace(Population.of(self, where, all_traces, cost_states, weighted), trace_id)

    def pick(
        self, name: str, scenario: Columns = None, metric: str = LATENCY, **options: Unpack[PickOptions]
    ) -> Picker:
        """A threshold to drag. Then see its `.value` and `.contract()`.

        Args:
            name: The contract's name, without a version.
            scenario: One scenario or several. None is all traffic.
            metric: "end_to_end_latency_ms" or "cost_usd".
            options: The other keywords of `derive`.

        Examples:
            >>> picker = week.pick("eval-picked", scenario="support_rag")
            >>> picker.value = 8000
            >>> picker.contract().where["latency_ms_gte"]
            Decimal('8000')
        """
        return Picker(self, name, scenario, metric, **options)

    derive = derive
    drift = drift
    roll = roll
    with_columns = with_columns

    def doctor(self) -> Diagnosis:
        """What the instrumentation lacks, and the fix.

        Examples:
            >>> "no_root" in set(week.doctor().to_pandas().finding)
            True
        """
        return diagnose(self)

    def summary(self) -> Result:
        """How many traces each scenario has. A snapshot shows itself as this.

        Examples:
            >>> week.summary().title
            '12,000 traces, 2026-06-01 to 2026-06-08'
        """
        return summarise(self)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
