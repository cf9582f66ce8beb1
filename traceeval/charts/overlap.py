"""Latency against cost, in bins."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from traceeval.analyses.metrics import COST, LATENCY
from traceeval.charts import parts
from traceeval.charts.drawing import RED, Chart, themed
from traceeval.charts.parts import Groups, layer, number
from traceeval.clickhouse import agg, cast, fn, when

if TYPE_CHECKING:
    from traceeval.analyses.overlap import Overlap

PER_DECADE = 32
MAX_CELLS = 6000
MAX_BINS = 48
OFF_AXIS = -9999


def overlap_chart(overlap: "Overlap") -> Chart:
    population = overlap.population
    groups = Groups(overlap.rows, overlap.by, "n")
    bins = {}
    for axis, metric in (("i", LATENCY), ("j", COST)):
        value = fn("ifNull", cast(population.metric(metric), "float64"), 0.0)
        place = fn(
            "toInt16", fn("floor", fn("log10", fn("greatest", value, 1e-13)) * PER_DECADE), type="int16"
        )
        bins[axis] = when(value > 0, place, OFF_AXIS)
    totals = {"n": agg("count", type="int64"), "weight": agg("sum", population.weight)}
    found = groups.numbered(population.aggregate(overlap.by, totals, **bins))[["g", "i", "j", *totals]]
    is_drawn = (found.i != OFF_AXIS) & (found.j != OFF_AXIS)
    notes = [overlap.definition, *groups.notes, *overlap.caveats]
    if hidden := found.n[~is_drawn].sum():
        notes.insert(1, f"Traces off the log axes, with an unknown or zero value: {hidden:,}.")
    if not is_drawn.any():
        return parts.nothing(overlap.title, "No trace has both a latency and a cost above zero.", notes)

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
        parts.log_scale(axis, metric, 10 ** (np.array([places.min(), places.max() + 1]) * size / PER_DECADE))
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
    tooltip = parts.tips(
        *(("name", "Group"), ("weight", "Traces", ",.0f")),
        *(parts.tip("x", "Latency from", LATENCY), parts.tip("y", "Cost from", COST)),
    )
    heat = layer("rect", None, "datum.weight", x=x, x2="x2", y=y, y2="y2", color=shade, tooltip=tooltip)
    heat["transform"] += [
        {"calculate": f"pow(10, (datum.{end}) / {PER_DECADE})", "as": name} for name, end in ends.items()
    ]
    dashed = {"strokeDash": [5, 3], "strokeWidth": 1.5, "color": RED}
    marked = parts.tips(
        *(parts.tip("slow_from_ms", "Slow from", LATENCY), parts.tip("costly_from_usd", "Costly from", COST)),
        ("both", "Slow and costly", ","),
    )
    layers = [
        heat,
        layer("rule", dashed, "datum.slow_from_ms", x=x | {"field": "slow_from_ms"}, tooltip=marked),
        layer("rule", dashed, "datum.costly_from_usd", y=y | {"field": "costly_from_usd"}, tooltip=marked),
    ]
    view = parts.panels(pd.concat([cells, cuts]), layers, len(cuts))
    return themed(view, overlap.title, notes, groups.names)


def _merged(cells: pd.DataFrame, panels: int) -> tuple[pd.DataFrame, tuple[int, int]]:
    """Wider bins, until there are few enough to see and to send."""
    most = MAX_BINS if panels <= 12 else MAX_BINS // 2
    wide, high = (int(np.ptp(cells[axis])) // most + 1 for axis in "ij")
    while True:
        merged = cells.groupby([cells.g, cells.i // wide, cells.j // high]).weight.sum().round().reset_index()
        if len(merged) <= MAX_CELLS:
            return merged, (wide, high)
        wide, high = wide * 2, high * 2
