"""Latency tails and cost distribution per group."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from traceeval.analyses.metrics import ALIASES, COST, LATENCY, Columns, as_list
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Level, level_name, parse_level
from traceeval.analyses.tables import Answer, interval_text
from traceeval.display.results import UNKNOWN

if TYPE_CHECKING:
    from traceeval.charts import Chart

LEVELS = ("p50", "p90", "p95", "p99")
METRICS = (LATENCY, COST)


class Tails(Answer):
    """One row per group and metric."""

    def __init__(
        self, population: Population, by: Columns, metrics: Columns, levels: Sequence[Level]
    ) -> None:
        self.by = as_list(by)
        self.metrics = as_list([ALIASES.get(name, name) for name in as_list(metrics)])
        self.levels = sorted(
            {parse_level(level) for level in ([levels] if isinstance(levels, str) else levels)}
        )
        names = [level_name(level) for level in self.levels]
        groups = population.distributions(self.by, self.metrics, self.levels)

        keys, counts, values = [], [], []
        for group in groups:
            for metric, found in group.metrics.items():
                partial = group.extras.get("n_partial", 0) if metric == COST else 0
                quantiles = found.quantiles.values()
                ends = (end for quantile in quantiles for end in (quantile.low, quantile.high))
                keys.append([*group.keys.values(), metric])
                counts.append([found.n, partial, group.traces - found.n])
                values.append([found.mean, *(quantile.value for quantile in quantiles), found.max, *ends])
        interval_names = [f"{name}_{end}" for name in names for end in ("low", "high")]
        blocks = [
            pd.DataFrame(keys, columns=[*self.by, "metric"], dtype=object),
            pd.DataFrame(counts, columns=["n", "n_partial", "n_unknown"], dtype="int64"),
            pd.DataFrame(values, columns=["mean", *names, "max", *interval_names], dtype="float64"),
        ]
        super().__init__("Tails", population, by, pd.concat(blocks, axis=1), population.notes(groups))

    def readable(self) -> pd.DataFrame:
        """Only the highest quantile's interval, in one cell."""
        table = self.rows.loc[:, :"max"].copy()
        if self.levels:
            top = level_name(self.levels[-1])
            ends = self.rows[["n", f"{top}_low", f"{top}_high"]].itertuples(index=False)
            table[f"{top} 95% interval"] = [
                interval_text(low, high) if n else UNKNOWN for n, low, high in ends
            ]
        return table

    def chart(self, metric: str | None = None, threshold: Any = None) -> "Chart":
        """The tail curve; for cost, its distribution. `threshold`: a value, a dict by group or a contract."""
        from traceeval.charts.tails import tails_chart

        return tails_chart(self, metric, threshold)
