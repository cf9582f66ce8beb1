"""Tails day by day."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from traceeval.analyses.metrics import Columns, as_list
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Level
from traceeval.analyses.tails import Tails

if TYPE_CHECKING:
    from traceeval.charts import Chart

DAILY_LEVELS = ("p50", "p95")


class Trend(Tails):
    """One row per group, UTC day and metric."""

    def __init__(
        self, population: Population, by: Columns, metrics: Columns, levels: Sequence[Level]
    ) -> None:
        super().__init__(
            population, [*(name for name in as_list(by) if name != "day"), "day"], metrics, levels
        )
        self.title = f"Trend{self.scope}"

    def chart(self, metric: str | None = None) -> "Chart":  # type: ignore[override]
        from traceeval.charts.trend import trend_chart

        return trend_chart(self, metric)
