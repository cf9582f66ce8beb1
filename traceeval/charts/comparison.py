"""The change in each group, with its interval."""

import math
from typing import TYPE_CHECKING

from traceeval.analyses.comparison import HIGHER, LOWER, TOO_FEW, UNCLEAR
from traceeval.analyses.tables import interval_text, keys_of, percent
from traceeval.charts import parts
from traceeval.charts.drawing import BLUE, GREY, INK, MUTED, RED, Chart, themed
from traceeval.charts.parts import MAX_GROUPS, Groups, layer, number, word

if TYPE_CHECKING:
    from traceeval.analyses.comparison import Comparison

MAX_POINTS = 800
COLOURS = {HIGHER: RED, LOWER: BLUE, UNCLEAR: MUTED, TOO_FEW: GREY}
# By the ratio of the axis's ends. Halving and doubling lie equally far from no change.
TICKS = {
    5: (0.5, 0.75, 1, 1.5, 2),
    40: (0.1, 0.25, 0.5, 1, 2, 4, 11),
    math.inf: (0.01, 0.1, 1, 11, 101, 1001),
}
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
            interval_text(low, high, lambda end: percent(end, "+"))
            for low, high in shown[["relative_low", "relative_high"]].to_numpy()
        ],
    )
    # One wide interval must not flatten the rest, so the axis follows the changes and intervals run off it.
    factors = (1 + shown.relative.dropna()).clip(lower=0.01)
    low, high = min([0.6, *factors / 1.25]), max([1.7, *factors * 1.25])
    rows["factor"] = factors.round(4)
    rows["low"] = (1 + shown.relative_low).fillna(low).clip(low, high).round(4)
    rows["high"] = (1 + shown.relative_high).fillna(high).clip(low, high).round(4)
    rows = rows[rows.panel >= 0]

    ticks = next(ticks for widest, ticks in TICKS.items() if high / low < widest)
    x = number(
        "factor",
        "Change (log scale)",
        scale={"type": "log", "domain": [low, high], "nice": False},
        axis={
            "values": [tick for tick in ticks if low <= tick <= high],
            "labelExpr": "datum.value == 1 ? '0%' : format(datum.value - 1, '+,.0%')",
            "labelOverlap": "greedy",
        },
    )
    tooltip = parts.tips(
        *(("name", "Group"), ("baseline", "Baseline", ",.5~r"), ("candidate", "Candidate", ",.5~r")),
        *(("change", "Change", "+.1%"), ("interval", "95% interval"), ("verdict", "Verdict")),
    )
    colour = parts.colours("verdict", COLOURS)
    shape = word("verdict", scale={"domain": list(COLOURS), "range": SHAPES}, legend=colour["legend"])
    y, drawn = parts.named_rows(), "isValid(datum.change)"
    layers = [
        layer("rule", {"color": INK, "strokeWidth": 0.6}, x={"datum": 1}),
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
            "text", parts.BESIDE | {"color": MUTED}, f"!{drawn}", x={"datum": 1}, y=y, text=word("verdict")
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
