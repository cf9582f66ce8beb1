"""A finding, and the traces and dollars that it is measured against."""

from dataclasses import dataclass, field
from typing import NamedTuple

import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.snapshots.data import SnapshotData

EXAMPLES = 3
# A URL as the scenario can make one for every trace.
MAX_SCENARIOS = 200
OTHER_SCENARIOS = "(other scenarios)"
ALL_SCENARIOS = "(all)"
_MONEY = ("cost_usd", "stray_billed_usd", "stray_estimated_usd")


class Stake(NamedTuple):
    traces: int
    spend_usd: float


@dataclass
class Finding:
    finding: str
    scenario: str | None
    traces: int
    spend_usd: float
    example_trace_ids: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)


class Scenarios:
    """How many traces each scenario has. Past the largest, they are counted as one."""

    def __init__(self, snapshot: SnapshotData) -> None:
        rows = snapshot.rows
        counts = rows.group_by("scenario").aggregate(traces=rows.count())
        largest = counts.order_by(counts.traces.desc(), counts.scenario).limit(MAX_SCENARIOS)
        self.traces: dict[str | None, int] = {
            row["scenario"]: row["traces"] for row in snapshot.engine.rows(largest)
        }
        (total,) = snapshot.engine.rows(rows.aggregate(traces=rows.count(), spend=spend(rows).sum()))
        self.total = Stake(total["traces"], total["spend"] or 0.0)
        self._named = [name for name in self.traces if name]
        if others := self.total.traces - sum(self.traces.values()):
            self.traces[OTHER_SCENARIOS] = others

    def group(self, scenario: ir.StringValue) -> ir.StringValue:
        if OTHER_SCENARIOS not in self.traces:
            return scenario
        named = ch.is_in(scenario, self._named).fill_null(False) | (scenario.isnull() & (None in self.traces))
        return named.ifelse(scenario, OTHER_SCENARIOS)

    def share(self, finding: Finding) -> float:
        """Of the scenario. Traces that have none are no group of their own, so theirs is of the window."""
        return finding.traces / self.traces.get(finding.scenario or ALL_SCENARIOS, self.total.traces)


def spend(roots: ir.Table) -> ir.FloatingValue:
    """All that a trace is known to have cost, times the traces that it stands for."""
    return sum(ch.to_float(roots[name]).fill_null(0) for name in _MONEY) * roots.sample_weight.fill_null(1)


def examples(trace_id: ir.StringValue, chosen: ir.BooleanValue | None = None) -> ir.ArrayValue:
    """The lowest ids, so that every run names the same."""
    return ch.lowest(trace_id, EXAMPLES, chosen)
