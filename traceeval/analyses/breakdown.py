"""Why the tail is slow: where its traces spend their time, beside typical ones."""

from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from traceeval.analyses.cuts import Cuts
from traceeval.analyses.metrics import LATENCY, Columns
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Level, level_name, parse_level
from traceeval.analyses.tables import Answer, ratio
from traceeval.clickhouse import agg, fn, when

if TYPE_CHECKING:
    from traceeval.charts import Chart

MEDIAN = Fraction(1, 2)
PARTS = {
    "end to end": LATENCY,
    "model": "model_latency_ms",
    "retry": "retry_latency_ms",
    "retrieval": "retrieval_latency_ms",
    "tool": "tool_latency_ms",
    "queue": "queue_wait_ms",
}


class Breakdown(Answer):
    """One row per group and part. `n_typical` and `n_tail` count the traces that report the part."""

    def __init__(self, population: Population, by: Columns, tail: Level) -> None:
        level, rows = parse_level(tail), population.rows
        cuts = Cuts(population, by, [LATENCY], [MEDIAN, level])
        sets = {
            "typical": rows[LATENCY] <= cuts.of_trace(LATENCY, MEDIAN),
            "tail": rows[LATENCY] >= cuts.of_trace(LATENCY, level),
        }
        times = {part: rows[column] for part, column in PARTS.items()}
        # Timed calls with no retry among them make a known zero.
        no_retry = (rows.retry_count == 0) & times["model"].notnull()
        times["retry"] = fn("coalesce", times["retry"], when(no_retry, 0, None))
        totals = {}
        for part, time in times.items():
            totals[f"n {part}"] = agg("count", time, type="int64")
            totals[f"sum {part}"] = agg("sum", time * population.weight if population.weighted else time)
            if population.weighted:
                totals[f"weight {part}"] = agg("sum", population.weight, where=time.notnull())
        found = cuts.aggregate(totals, **sets)

        def column(name: str, total: str) -> np.ndarray:
            return found(name)[[f"{total} {part}" for part in PARTS]].to_numpy(float).ravel()

        weight = "weight" if population.weighted else "n"
        table = pd.DataFrame(
            [[*group.keys.values(), part] for group in cuts.groups for part in PARTS],
            columns=[*cuts.by, "part"],
            dtype=object,
        )
        means = {name: ratio(column(name, "sum"), column(name, weight)) for name in sets}
        table = table.assign(
            typical_ms=means["typical"],
            tail_ms=means["tail"],
            extra_ms=means["tail"] - means["typical"],
            **{f"n_{name}": column(name, "n").astype(int) for name in sets},
            tail_from_ms=pd.Series(cuts.values(LATENCY, level), dtype=float).repeat(len(PARTS)).to_numpy(),
        )
        self.tail = level_name(level)
        notes = [
            f"Mean time of traces at or above their group's {self.tail}, and at or below its median.",
            "Retry time is inside model time, and parts may overlap. "
            "A mean is of the traces that report the part.",
            *cuts.notes,
        ]
        super().__init__("Time in the tail", population, by, table, notes)

    def readable(self) -> pd.DataFrame:
        """Without the parts that no trace of a group reports."""
        rows = self.rows[(self.rows.n_typical + self.rows.n_tail > 0) | (self.rows.part == "end to end")]
        return rows.round({"typical_ms": 0, "tail_ms": 0, "extra_ms": 0})

    def chart(self) -> "Chart":
        from traceeval.charts.breakdown import breakdown_chart

        return breakdown_chart(self)
