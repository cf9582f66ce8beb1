"""A snapshot's menu of questions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from traceeval.analyses import comparison
from traceeval.analyses.breakdown import Breakdown
from traceeval.analyses.costs import Costs
from traceeval.analyses.metrics import KNOWN_PARTS, Columns
from traceeval.analyses.overlap import Overlap
from traceeval.analyses.population import Filter, Population
from traceeval.analyses.quantiles import Level, Levels
from traceeval.analyses.summary import summarise
from traceeval.analyses.tails import LEVELS, METRICS, Tails
from traceeval.analyses.trace import Trace
from traceeval.analyses.trend import DAILY_LEVELS, Trend
from traceeval.contracts.deriving import PickOptions, derive
from traceeval.contracts.drift import TOLERANCE, Drift
from traceeval.contracts.model import Contract, load_contract
from traceeval.contracts.picker import Picker
from traceeval.display.results import Result
from traceeval.doctor import Diagnosis, diagnose
from traceeval.schema.columns import LATENCY
from traceeval.snapshots.data import SnapshotData


class Snapshot(SnapshotData):
    """The traces of a window: three tables, and the questions to ask of them.

    `roots`, `calls` and `spans` are lazy ibis tables. Every question takes the same four keywords:

    Args:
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
        by: Columns = "scenario",
        *,
        metrics: Columns = METRICS,
        levels: Levels = LEVELS,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Tails:
        """Exact quantiles with 95% intervals, per group and metric.

        Args:
            by: Columns of the roots, a label or "day". None gives one group.
            metrics: Numeric columns of the roots. By default latency and cost.
            levels: Quantiles, each like "p99" or 0.99.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> tails = week.tails(None, levels="p99", where={"scenario": "support_rag"})
            >>> list(tails.to_pandas().metric)
            ['end_to_end_latency_ms', 'cost_usd']
        """
        return Tails(Population.of(self, where, all_traces, cost_states, weighted), by, metrics, levels)

    def costs(
        self,
        by: Columns = "scenario",
        *,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Costs:
        """Spend per group, which its `.by_model()` and `.by_state()` split further.

        Args:
            by: Columns of the roots, a label or "day". None gives one group.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> list(week.costs(by=None).by_model().to_pandas().columns)
            ['model', 'calls', 'calls_unknown', 'spend_usd', 'share']
        """
        return Costs(Population.of(self, where, all_traces, cost_states, weighted), by)

    def breakdown(
        self,
        by: Columns = "scenario",
        tail: Level = "p95",
        *,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Breakdown:
        """Model, retry, retrieval, tool and queue time of tail traces, beside typical ones.

        Args:
            by: Columns of the roots, a label or "day". None gives one group.
            tail: The quantile of each group's latency at which its tail begins.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> list(week.breakdown(None, tail="p99").to_pandas().part)
            ['end to end', 'model', 'retry', 'retrieval', 'tool', 'queue']
        """
        return Breakdown(Population.of(self, where, all_traces, cost_states, weighted), by, tail)

    def overlap(
        self,
        by: Columns = "scenario",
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
            by: Columns of the roots, a label or "day". None gives one group.
            latency: The quantile from which a trace is slow.
            cost: The quantile from which a trace is costly.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> (row,) = week.overlap(None, latency="p99", cost="p99").to_pandas().itertuples()
            >>> 0 < row.both <= row.slow
            True
        """
        return Overlap(Population.of(self, where, all_traces, cost_states, weighted), by, latency, cost)

    def trend(
        self,
        by: Columns = "scenario",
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
            by: Columns of the roots or a label. None gives one group.
            metrics: Numeric columns of the roots. By default latency and cost.
            levels: Quantiles, each like "p99" or 0.99.

        The other keywords choose the traces, as in `Snapshot`.

        Examples:
            >>> list(week.trend(None, metrics="latency_ms").to_pandas().day)[:2]
            ['2026-06-01', '2026-06-02']
        """
        return Trend(Population.of(self, where, all_traces, cost_states, weighted), by, metrics, levels)

    def compare(
        self,
        on: "str | Snapshot" = "app_version",
        baseline: Any = None,
        candidate: Any = None,
        *,
        by: Columns = "scenario",
        metrics: Columns = METRICS,
        levels: Levels = comparison.LEVELS,
        where: Filter = None,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> comparison.Comparison:
        """The change within each group between two values of a column, or between two snapshots.

        Args:
            on: The column, or another snapshot. Of two snapshots the earlier is the baseline.
            baseline: The column's value before the change. It may be left out if there are only two.
            candidate: Its value after the change.
            by: Columns of the roots, a label or "day". None gives one group.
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
        populations = [Population.of(each, where, all_traces, cost_states, weighted) for each in snapshots]
        return comparison.Comparison(populations, column, (baseline, candidate), by, metrics, levels)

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

    def drift(self, contract: Contract | str | Path, tolerance: float = TOLERANCE) -> Drift:
        """Whether the thresholds of a derived contract still fit this traffic.

        Args:
            contract: A contract that `derive` made, or its path.
            tolerance: The ratio by which the share of traces past a threshold may change.

        Examples:
            >>> week.drift(week.derive("eval-slow", latency="p95")).ok
            True
        """
        return Drift(contract if isinstance(contract, Contract) else load_contract(contract), self, tolerance)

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
