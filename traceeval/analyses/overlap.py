"""Slow against costly: how far the two sets are the same traces."""

from typing import TYPE_CHECKING

import pandas as pd

from traceeval.analyses.cuts import Cuts
from traceeval.analyses.metrics import COST, LATENCY, Columns
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Level, level_name, parse_level
from traceeval.analyses.tables import Answer, percent, ratio
from traceeval.clickhouse import agg

if TYPE_CHECKING:
    from traceeval.charts import Chart


class Overlap(Answer):
    """One row per group. Counts are of stored traces, and shares use the weights."""

    def __init__(self, population: Population, by: Columns, latency: Level, cost: Level) -> None:
        levels = {LATENCY: parse_level(latency), COST: parse_level(cost)}
        cuts = Cuts(population, by, list(levels), list(levels.values()))
        slow, costly = (
            population.metric(name) >= cuts.of_trace(name, level) for name, level in levels.items()
        )
        found = cuts.aggregate(
            {"n": agg("count", type="int64"), "weight": agg("sum", population.weight)},
            slow=slow,
            costly=costly,
            priced=population.metric(COST).notnull(),
        )
        both, slow_priced, all_costly = found("slow", "costly"), found("slow", "priced"), found("costly")
        table = pd.DataFrame([group.keys for group in cuts.groups], columns=cuts.by, dtype=object).assign(
            n=found().n,
            n_partial=[group.extras.get("n_partial", 0) for group in cuts.groups],
            n_unknown=found().n - found("priced").n,
            slow_from_ms=pd.Series(cuts.values(LATENCY, levels[LATENCY]), dtype=float),
            costly_from_usd=pd.Series(cuts.values(COST, levels[COST]), dtype=float),
            slow=found("slow").n,
            costly=all_costly.n,
            both=both.n,
            slow_unknown_cost=found("slow").n - slow_priced.n,
            slow_costly_share=ratio(both.weight, slow_priced.weight),
            costly_slow_share=ratio(both.weight, all_costly.weight),
        )
        table = table.astype(
            dict.fromkeys(["n", "n_unknown", "slow", "costly", "both", "slow_unknown_cost"], int)
        )
        names = [level_name(level) for level in levels.values()]
        self.definition = "Slow is at or above the group's {} latency, and costly its {} cost.".format(*names)
        self.caveats = cuts.notes
        reading = (
            "slow_costly_share is how many of the slow traces with a known cost are costly too: "
            f"about {percent(float(1 - levels[COST]))} if the two were unrelated."
        )
        super().__init__(
            "Slow against costly", population, by, table, [self.definition, reading, *self.caveats]
        )

    def chart(self) -> "Chart":
        from traceeval.charts.overlap import overlap_chart

        return overlap_chart(self)
