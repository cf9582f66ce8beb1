"""What holds for all of a window's roots, so that questions need not read columns that cannot matter."""

import ibis
import ibis.expr.types as ir
import msgspec

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import engine_of


class Facts(msgspec.Struct):
    weighted: bool = False
    environments: int = 0
    partial_costs: bool = False
    largest_cost_usd: float = 0


def facts_of(roots: ir.Table) -> Facts:
    largest = ibis.greatest(
        *(ch.to_float(roots[name]).fill_null(0) for name in ("cost_usd", "total_cost_usd"))
    )
    query = roots.aggregate(
        weighted=(roots.sample_weight.fill_null(1) > 1).any(),
        environments=roots.environment.fill_null("").nunique(),
        partial_costs=(roots.cost_usd.notnull() & (roots.cost_state == "unknown")).any(),
        largest_cost_usd=largest.max(),
    )
    return Facts(**engine_of(roots).rows(query)[0])
