"""A snapshot: one row per trace of a window, and the questions to ask of it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ibis.expr.types as ir

from traceeval.analyses import comparison
from traceeval.analyses.breakdown import Breakdown
from traceeval.analyses.costs import Costs
from traceeval.analyses.metrics import KNOWN_PARTS, LATENCY, Columns, as_list
from traceeval.analyses.overlap import Overlap
from traceeval.analyses.population import Filter, Population
from traceeval.analyses.quantiles import Level
from traceeval.analyses.tails import LEVELS, METRICS, Tails
from traceeval.analyses.trace import Trace
from traceeval.analyses.trend import DAILY_LEVELS, Trend
from traceeval.clickhouse import agg, fn
from traceeval.clickhouse.engine import Engine
from traceeval.common.window import DAY_NS, Moment, Window, nanoseconds, parse_time
from traceeval.contracts.deriving import derive
from traceeval.contracts.drift import TOLERANCE, Drift
from traceeval.contracts.model import Contract, load_contract
from traceeval.display.results import Result
from traceeval.errors import TraceevalError
from traceeval.pricing import PriceTable
from traceeval.schema.columns import DETAILS
from traceeval.snapshots.refresh import Refreshed, refresh
from traceeval.snapshots.stores import store_for
from traceeval.sources.base import EARLIEST_NS, LATEST_NS, Scan

if TYPE_CHECKING:
    from traceeval.api.source import Source
    from traceeval.contracts.picker import Picker
    from traceeval.doctor import Diagnosis


class Snapshot:
    """The roots of a window. Every question takes the same keywords, which choose its traces:

    - `where`: a dict of contract rules, or an ibis test on the roots such as `_.route_class == "fast"`;
    - `all_traces`: also count traces that are synthetic or not completed;
    - `cost_states`: the known parts that make up `cost_usd`;
    - `weighted`: False ignores `sample_weight`.
    """

    def __init__(
        self, source: "Source", window: Window, rows: ir.Table, fresh: Refreshed, prices: PriceTable | None
    ) -> None:
        self.source = source
        self.window = window
        self.prices = prices
        self.rows = rows
        """The roots with the detail columns of `columns.DETAILS`."""
        self.days = fresh.days
        self.facts = fresh.facts
        self.notes = fresh.notes
        self.labels = list(source.settings.labels)
        self.engine: Engine = rows.get_backend()

    @cached_property
    def roots(self) -> ir.Table:
        """One row per trace, as a lazy ibis table."""
        return self.rows.select([name for name in self.rows.columns if name not in DETAILS])

    @cached_property
    def fingerprint(self) -> str:
        """Names the traces with their latencies and costs, wherever and in whatever order they are stored."""
        rows = self.rows
        known = (
            fn("ifNull", fn("toString", value), "")
            for value in (rows[LATENCY], rows.billed_cost_usd, rows.estimated_cost_usd)
        )
        digest = agg("sum", fn("sipHash64", rows.trace_id, *known, type="uint64"))
        return f"{self.engine.rows(rows.aggregate(digest=digest))[0]['digest']:016x}"

    def population(
        self,
        where: Filter = None,
        *,
        all_traces: bool = False,
        cost_states: Sequence[str] = KNOWN_PARTS,
        weighted: bool = True,
    ) -> Population:
        rows = self.rows if all_traces else self._ordinary
        return Population(self, rows, as_list(cost_states), weighted and self.facts.weighted).narrowed(where)

    @cached_property
    def _ordinary(self) -> ir.Table:
        return self.rows.filter(self.rows.completed, ~fn("ifNull", self.rows.synthetic_traffic, False))

    def tails(
        self,
        by: Columns = "scenario",
        *,
        metrics: Columns = METRICS,
        levels: Sequence[Level] = LEVELS,
        **traces: Any,
    ) -> Tails:
        """Exact quantiles with 95% intervals, per group and metric."""
        return Tails(self.population(**traces), by, metrics, levels)

    def costs(self, by: Columns = "scenario", **traces: Any) -> Costs:
        """Spend per group; see also its `.by_model()` and `.by_state()`."""
        return Costs(self.population(**traces), by)

    def breakdown(self, by: Columns = "scenario", tail: Level = "p95", **traces: Any) -> Breakdown:
        """Model, retry, retrieval, tool and queue time of tail traces beside typical ones."""
        return Breakdown(self.population(**traces), by, tail)

    def overlap(
        self, by: Columns = "scenario", latency: Level = "p95", cost: Level = "p95", **traces: Any
    ) -> Overlap:
        """How far the slow traces and the costly ones are the same."""
        return Overlap(self.population(**traces), by, latency, cost)

    def trend(
        self,
        by: Columns = "scenario",
        *,
        metrics: Columns = METRICS,
        levels: Sequence[Level] = DAILY_LEVELS,
        **traces: Any,
    ) -> Trend:
        """Tails for each UTC day."""
        return Trend(self.population(**traces), by, metrics, levels)

    def compare(
        self,
        on: "str | Snapshot" = "app_version",
        baseline: Any = None,
        candidate: Any = None,
        *,
        by: Columns = "scenario",
        metrics: Columns = METRICS,
        levels: Sequence[Level] = comparison.LEVELS,
        **traces: Any,
    ) -> comparison.Comparison:
        """The change within each group between two values of the column `on`, or between two snapshots.

        Of two snapshots the earlier is the baseline, and this one if they start together.
        """
        column = None if isinstance(on, Snapshot) else on
        snapshots = [self, on] if isinstance(on, Snapshot) else [self]
        populations = [each.population(**traces) for each in sorted(snapshots, key=lambda s: s.window.since)]
        return comparison.Comparison(populations, column, (baseline, candidate), by, metrics, levels)

    def trace(self, trace_id: str | None = None, **traces: Any) -> Trace:
        """One trace's spans, with masked content. With no id, the slowest trace that passes `where`."""
        traces.setdefault("all_traces", trace_id is not None)
        return Trace(self.population(**traces), trace_id)

    def pick(self, name: str, scenario: Columns = None, metric: str = LATENCY, **options: Any) -> "Picker":
        """A threshold to drag; then see its `.value` and `.contract()`. `options` are those of `derive`."""
        from traceeval.contracts.picker import Picker

        return Picker(self, name, scenario, metric, **options)

    derive = derive

    def drift(self, contract: Contract | str | Path, tolerance: float = TOLERANCE) -> Drift:
        """Whether the thresholds of a derived contract still fit this traffic; see `.ok`."""
        return Drift(contract if isinstance(contract, Contract) else load_contract(contract), self, tolerance)

    def doctor(self) -> "Diagnosis":
        """What the instrumentation lacks, and the fix."""
        from traceeval.doctor import diagnose

        return diagnose(self)

    def summary(self) -> Result:
        rows = self.rows
        counts = rows.group_by("scenario").aggregate(
            traces=rows.count(),
            completed=agg("count", type="int64", where=rows.completed),
            unknown_cost=agg("count", type="int64", where=rows.cost_state == "unknown"),
        )
        table = (
            self.engine.arrow(counts)
            .sort_by([("traces", "descending"), ("scenario", "ascending")])
            .to_pandas()
        )
        return Result(f"{table.traces.sum():,} traces, {self.window}", table, self.notes)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def take_snapshot(
    source: "Source", since: Moment | None, until: Moment | None, prices: PriceTable | None
) -> Snapshot:
    try:
        start, end = (parse_time(bound) if bound else None for bound in (since, until))
    except ValueError as error:
        raise TraceevalError(f"The window: {error}.") from None
    if start and end:
        Window(start, end)
    scan = Scan(nanoseconds(start) if start else EARLIEST_NS, nanoseconds(end) if end else LATEST_NS)
    with source.open() as layout:
        store = store_for(layout)
        fresh = refresh(layout, source.location.name, scan, prices, store)
    fresh = replace(fresh, notes=layout.notes + fresh.notes)
    rows = store.table(fresh.parts)
    if any(bound and nanoseconds(bound) % DAY_NS for bound in (start, end)):
        rows = rows.filter(scan.covers(rows.started_at))
    if not (start and end):
        extent = rows.aggregate(
            traces=rows.count(), first=agg("min", rows.started_at), last=agg("max", rows.started_at)
        )
        (found,) = rows.get_backend().rows(extent)
        if not found["traces"]:
            raise TraceevalError(
                f"{source.location.name} has no traces{' in that window' if start or end else ''}."
            )
        start = start or found["first"].replace(hour=0, minute=0, second=0, microsecond=0)
        # Just past the last trace, so that a contract on a live source does not take in later ones.
        end = end or found["last"].replace(microsecond=0) + timedelta(seconds=1)
    return Snapshot(source, Window(parse_time(start), parse_time(end)), rows, fresh, prices)
