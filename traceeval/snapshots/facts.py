"""What holds for all of a window's roots, so that questions need not read columns that cannot matter."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import ibis
import ibis.expr.types as ir
import msgspec

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import engine_of
from traceeval.schema.columns import label_column

# A trace is of the first kind that fits it.
SYNTHETIC, UNFINISHED, ORDINARY = "synthetic", "unfinished", "ordinary"
_KINDS = (SYNTHETIC, UNFINISHED, ORDINARY)


class Tally(NamedTuple):
    traces: int = 0
    usd: float = 0


class Facts(msgspec.Struct):
    weighted: bool = False
    environments: int = 0
    partial_costs: bool = False
    largest_cost_usd: float = 0
    estimated_costs: bool = False
    stray_costs: bool = False
    named_scenarios: bool = False
    empty_labels: list[str] = []
    tallies: dict[str, Tally] = {}


def facts_of(roots: ir.Table, labels: Sequence[str] = ()) -> Facts:
    """`roots` are as kept, where a label has the name that `label_column` gives it."""
    largest = ibis.greatest(
        *(ch.to_float(roots[name]).fill_null(0) for name in ("cost_usd", "total_cost_usd"))
    )
    query = roots.aggregate(
        weighted=(roots.sample_weight.fill_null(1) > 1).any(),
        environments=roots.environment.fill_null("").nunique(),
        partial_costs=(roots.cost_usd.notnull() & (roots.cost_state == "unknown")).any(),
        largest_cost_usd=largest.max(),
        estimated_costs=roots.estimated_cost_usd.notnull().any(),
        stray_costs=(roots.stray_billed_usd.notnull() | roots.stray_estimated_usd.notnull()).any(),
        named_scenarios=roots.scenario_is_name.fill_null(False).any(),
        **{f"with {name}": roots[label_column(name)].count() for name in labels},
    )
    (found,) = engine_of(roots).rows(query)
    empty = [name for name in labels if not found.pop(f"with {name}")]
    return Facts(**found, empty_labels=empty, tallies=tallies(roots, found["weighted"], found["stray_costs"]))


def tallies(roots: ir.Table, weighted: bool, with_strays: bool) -> dict[str, Tally]:
    """The stored traces of each kind, and their known cost."""
    parts = ("cost_usd", "stray_billed_usd", "stray_estimated_usd") if with_strays else ("cost_usd",)
    usd = reduce(operator.add, (ch.to_float(roots[name]).fill_null(0) for name in parts))
    usd = usd * roots.sample_weight.fill_null(1) if weighted else usd
    place = ibis.cases((roots.synthetic_traffic.fill_null(False), 0), (~roots.completed, 1), else_=2)
    query = roots.aggregate(by=[place.name("place")], traces=roots.count(), usd=usd.sum())
    return {_KINDS[row["place"]]: Tally(row["traces"], row["usd"]) for row in engine_of(roots).rows(query)}
