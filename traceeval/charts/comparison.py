"""The change in each group, with its interval."""

from typing import TYPE_CHECKING

import numpy as np

from traceeval.analyses.comparison import HIGHER, LOWER, TOO_FEW, UNCLEAR
from traceeval.analyses.tables import interval_text, keys_of, percent
from traceeval.charts import parts
from traceeval.charts.drawing import BLUE, GREY, INK, MUTED, RED, Chart, themed
from traceeval.charts.parts import MAX_GROUPS, Groups, layer, number, word

if TYPE_CHECKING:
    from traceeval.analyses.comparison import Comparison

MAX_POINTS = 800
COLOURS = {HIGHER: RED, LOWER: BLUE, UNCLEAR: MUTED, TOO_FEW: GREY}
SHAPES = ["triangle-right", "triangle-left", "circle", "diamond"]


def comparison_chart(comparison: "Comparison") -> Chart:
    table = comparison.rows
    if not table.relative.notna().any():
        return parts.nothing(
            comparison.title, "No group has a value above zero to compare.", comparison.notes
        )
    panels = list(dict.fromkeys(keys_of(table[table.relative.notna()], ["metric", "quantile"])))
    sizes = table.assign(n=table.n_baseline + table.n_candidate)
    groups = Groups(sizes, comparison.by, "n", min(MAX_GROUPS, MAX_POINTS // len(panels)))
    shown = groups.numbered(table)
    places = {key: len(groups) + place for place, key in enumerate(panels)}
    rows = shown[["g", "baseline", "candidate", "verdict"]].assign(
        panel=[places.get(key, -1) for key in keys_of(shown, ["metric", "quantile"])],
        change=shown.relative.round(4),
        interval=[
            interval_text(*ends, lambda end: percent(end, "+"))
            for ends in shown[["relative_low", "relative_high"]].to_numpy()
        ],
    )
    # One wide interval must not flatten the rest, so the axis follows the changes and intervals run off it.
    low, high = (
        min(-0.25, 1.2 * np.nan_to_num(rows.change).min()),
        max(0.25, 1.2 * np.nan_to_num(rows.change).max()),
    )
    low, high = max(min(low, -high / 2), -1), max(high, -low)
    rows["low"] = shown.relative_low.fillna(low).clip(low, high).round(4)
    rows["high"] = shown.relative_high.fillna(high).clip(low, high).round(4)
    rows = rows[rows.panel >= 0]

    x = number(
        "change",
        "Change (%)",
        scale={"domain": [low, high], "nice": False},
        axis={"format": "+~%", "tickCount": 4},
    )
    tooltip = parts.tips(
        *(("name", "Group"), ("baseline", "Baseline", ",.5~r"), ("candidate", "Candidate", ",.5~r")),
        *(("change", "Change", "+.1%"), ("interval", "95% interval"), ("verdict", "Verdict")),
    )
    colour = parts.colours("verdict", COLOURS)
    shape = word("verdict", scale={"domain": list(COLOURS), "range": SHAPES}, legend=colour["legend"])
    y, drawn = parts.named_rows(), "isValid(datum.change)"
    layers = [
        layer("rule", {"color": INK, "strokeWidth": 0.6}, x={"datum": 0}),
        layer(
            "rule",
            {"strokeWidth": 2},
            drawn,
            x=x | {"field": "low"},
            x2="high",
            y=y,
            color=colour,
            tooltip=tooltip,
        ),
        layer(
            "point",
            {"filled": True, "size": 80, "opacity": 1},
            drawn,
            x=x,
            y=y,
            color=colour,
            shape=shape,
            tooltip=tooltip,
        ),
        layer(
            "text", parts.BESIDE | {"color": MUTED}, f"!{drawn}", x={"datum": 0}, y=y, text=word("verdict")
        ),
    ]
    view = parts.panels(
        rows, layers, 12, height=max(22 * len(groups) if len(groups) < 12 else 14 * len(groups), 40)
    )
    view["facet"]["field"] = "panel"
    view["columns"] = min(len(comparison.levels), 4)
    names = [*groups.names, *(f"{parts.metric_name(metric)} {level}" for metric, level in panels)]
    notes = ["Lines are 95% intervals, and may run past the edge.", *groups.notes, *comparison.caveats]
    return themed(view, comparison.title, notes, names)
