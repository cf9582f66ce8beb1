"""Slow against costly: how far the two sets are the same traces."""

import ibis
import numpy as np
import pandas as pd

from traceeval import charts
from traceeval.analyses.cuts import Cuts
from traceeval.analyses.metrics import COST, LATENCY, Columns
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Level, level_name, parse_level
from traceeval.analyses.tables import Answer, percent, ratio
from traceeval.charts import views
from traceeval.charts.theme import RED
from traceeval.charts.views import Groups, layer, number
from traceeval.clickhouse import functions as ch

PER_DECADE = 32
MAX_CELLS = 6000
MAX_BINS = 48
OFF_AXIS = -9999


class Overlap(Answer):
    """One row per group. Counts are of stored traces, and shares use the weights."""

    def __init__(self, population: Population, by: Columns, latency: Level, cost: Level) -> None:
        levels = {LATENCY: parse_level(latency), COST: parse_level(cost)}
        cuts = Cuts(population, by, list(levels), list(levels.values()))
        slow, costly = (
            population.metric(name) >= cuts.of_trace(name, level) for name, level in levels.items()
        )
        found = cuts.aggregate(
            {"n": population.rows.count(), "weight": population.total_weight},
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

    def chart(self) -> "charts.Chart":
        return _chart(self)


def _chart(overlap: Overlap) -> "charts.Chart":
    population = overlap.population
    groups = Groups(overlap.rows, overlap.by, "n")
    bins = {}
    for axis, metric in (("i", LATENCY), ("j", COST)):
        value = ch.to_float(population.metric(metric)).fill_null(0.0)
        place = ch.whole_or_null(ibis.greatest(value, 1e-13).log10() * PER_DECADE)
        bins[axis] = (value > 0).ifelse(ch.not_null(place), OFF_AXIS)
    totals = {"n": population.rows.count(), "weight": population.total_weight}
    found = groups.numbered(population.aggregate(overlap.by, totals, **bins))[["g", "i", "j", *totals]]
    is_drawn = (found.i != OFF_AXIS) & (found.j != OFF_AXIS)
    notes = [overlap.definition, *groups.notes, *overlap.caveats]
    if hidden := found.n[~is_drawn].sum():
        notes.insert(1, f"Traces off the log axes, with an unknown or zero value: {hidden:,}.")
    if not is_drawn.any():
        return views.nothing(overlap.title, "No trace has both a latency and a cost above zero.", notes)

    cells, (wide, high) = _merged(found[is_drawn], len(groups))
    cuts = groups.numbered(overlap.rows)[["g", "slow_from_ms", "costly_from_usd", "both"]]
    cuts = cuts[cuts.g.isin(cells.g)]
    ends = {
        "x": f"i * {wide}",
        "x2": f"i * {wide} + {wide}",
        "y": f"j * {high}",
        "y2": f"j * {high} + {high}",
    }
    x, y = (
        views.log_scale(axis, metric, 10 ** (np.array([places.min(), places.max() + 1]) * size / PER_DECADE))
        for axis, metric, places, size in (("x", LATENCY, cells.i, wide), ("y", COST, cells.j, high))
    )
    shade = number(
        "weight",
        "Traces",
        scale={
            "type": "log",
            "scheme": {"name": "viridis", "extent": [0.9, 0]},
            "domain": [1, max(cells.weight.max(), 10)],
        },
        legend={"format": ",~r", "gradientLength": 120},
    )
    tooltip = views.tips(
        ("name", "Group"),
        ("weight", "Traces", ",.0f"),
        views.tip("x", "Latency from", LATENCY),
        views.tip("y", "Cost from", COST),
    )
    heat = layer("rect", None, "datum.weight", x=x, x2="x2", y=y, y2="y2", color=shade, tooltip=tooltip)
    heat["transform"] += [
        {"calculate": f"pow(10, (datum.{end}) / {PER_DECADE})", "as": name} for name, end in ends.items()
    ]
    dashed = {"strokeDash": [5, 3], "strokeWidth": 1.5, "color": RED}
    marked = views.tips(
        views.tip("slow_from_ms", "Slow from", LATENCY),
        views.tip("costly_from_usd", "Costly from", COST),
        ("both", "Slow and costly", ","),
    )
    layers = [
        heat,
        layer("rule", dashed, "datum.slow_from_ms", x=x | {"field": "slow_from_ms"}, tooltip=marked),
        layer("rule", dashed, "datum.costly_from_usd", y=y | {"field": "costly_from_usd"}, tooltip=marked),
    ]
    view = views.panels(pd.concat([cells, cuts]), layers, len(cuts))
    return charts.themed(view, overlap.title, notes, groups.names)


def _merged(cells: pd.DataFrame, panels: int) -> tuple[pd.DataFrame, tuple[int, int]]:
    """Wider bins, until there are few enough to see and to send."""
    most = MAX_BINS if panels <= 12 else MAX_BINS // 2
    wide, high = (int(np.ptp(cells[axis])) // most + 1 for axis in "ij")
    while True:
        merged = cells.groupby([cells.g, cells.i // wide, cells.j // high]).weight.sum().round().reset_index()
        if len(merged) <= MAX_CELLS:
            return merged, (wide, high)
        wide, high = wide * 2, high * 2
