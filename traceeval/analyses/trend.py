"""Tails day by day."""

import pandas as pd

from traceeval import charts
from traceeval.analyses.metrics import ALIASES, Columns, as_list
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Levels, level_name
from traceeval.analyses.tails import Tails
from traceeval.charts import views
from traceeval.charts.theme import PALETTE, Spec
from traceeval.charts.views import MAX_GROUPS, Groups, layer, number, word
from traceeval.errors import TraceevalError

DAILY_LEVELS = ("p50", "p95")
MAX_POINTS = 2400


class Trend(Tails):
    """One row per group, UTC day and metric."""

    def __init__(self, population: Population, by: Columns, metrics: Columns, levels: Levels) -> None:
        super().__init__(
            population, [*(name for name in as_list(by) if name != "day"), "day"], metrics, levels
        )
        self.title = f"Trend{self.scope}"

    def chart(self, metric: str | None = None) -> "charts.Chart":  # type: ignore[override]
        return _chart(self, metric)


def _chart(trend: Trend, metric: str | None = None) -> "charts.Chart":
    metric = ALIASES.get(metric or "", metric) or trend.metrics[0]
    if metric not in trend.metrics:
        raise TraceevalError(f"This trend has no {metric}. Ask for it with `metrics`.")
    title = f"{views.metric_name(metric)}: trend{trend.scope}"
    known = trend.rows[(trend.rows.metric == metric) & (trend.rows.n > 0)]
    levels = [level_name(level) for level in trend.levels][-len(PALETTE) :]
    if known.empty or not levels:
        return views.nothing(title, "No trace has a known value.", trend.notes)
    every_day = sorted(set(known.day))
    days = every_day[-(MAX_POINTS // len(levels)) :]
    limit = min(MAX_GROUPS, MAX_POINTS // len(levels) // len(days))
    groups = Groups(known, trend.by[:-1], "n", limit)
    shown = groups.numbered(known[known.day >= days[0]])
    rows = pd.concat(
        shown[["g", "day", "n"]].assign(
            run=views.runs_of_days(shown.day),
            level=name,
            value=shown[name],
            low=shown[f"{name}_low"],
            high=shown[f"{name}_high"],
        )
        for name in levels
    )
    is_closed = "isValid(datum.low) && isValid(datum.high)"
    every = (pd.Timestamp(days[-1]) - pd.Timestamp(days[0])).days // 7 + 1
    ticks = {
        "format": "%b %-d" if days[0][:4] == days[-1][:4] else "%b %-d, %Y",
        "values": [day.timestamp() * 1000 for day in pd.date_range(days[0], days[-1], freq=f"{every}D")],
        "labelSeparation": 6,
    }
    shared: Spec = {
        "x": {
            "field": "day",
            "type": "temporal",
            "title": "Day (UTC)",
            "scale": {"type": "utc", "padding": 8},
            "axis": ticks,
        },
        "color": views.colours("level", dict(zip(levels, PALETTE, strict=False))),
    }
    y = number("value", views.metric_name(metric), axis=views.axis(metric, tickCount=4), stack=None)
    tooltip = views.tips(
        ("name", "Group"),
        ("date", "Day"),
        ("level", "Quantile"),
        views.tip("value", "Value", metric),
        views.tip("low", "95% from", metric),
        views.tip("high", "95% to", metric),
        ("n", "Traces", ","),
    )
    layers = [
        layer(
            "rule",
            {"opacity": 0.3, "strokeWidth": 4 if len(days) < 32 else 1},
            is_closed,
            y=y | {"field": "low"},
            y2="high",
            **shared,
        ),
        layer("line", {"strokeWidth": 1.6}, y=y, detail=word("run"), **shared),
        layer("circle", {"size": 28 if len(days) < 32 else 4, "opacity": 1}, y=y, tooltip=tooltip, **shared),
    ]
    view = views.panels(rows, layers, rows.g.nunique(), own="y")
    view["data"]["format"]["parse"]["day"] = "utc:'%Y-%m-%d'"
    view["transform"].append({"calculate": "utcFormat(datum.day, '%Y-%m-%d')", "as": "date"})
    unknown = trend.rows.n_unknown[trend.rows.metric == metric].sum()
    notes = [
        "Bars are 95% intervals; a day with too few traces has none.",
        *([f"Traces with no known value, which are left out: {unknown:,}."] if unknown else []),
        *([f"The last {len(days):,} days are shown."] if days != every_day else []),
    ]
    return charts.themed(view, title, notes + groups.notes + trend.notes, groups.names)
