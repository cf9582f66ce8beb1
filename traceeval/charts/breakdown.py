"""Where tail traces spend their time, beside typical ones."""

from typing import TYPE_CHECKING

import pandas as pd

from traceeval.analyses.breakdown import PARTS
from traceeval.analyses.metrics import LATENCY
from traceeval.charts import parts
from traceeval.charts.drawing import GREY, MUTED, RED, Chart, Spec, themed
from traceeval.charts.parts import Groups, layer, number, word

if TYPE_CHECKING:
    from traceeval.analyses.breakdown import Breakdown


def breakdown_chart(breakdown: "Breakdown") -> Chart:
    if not breakdown.rows.n_tail.any():
        return parts.nothing(breakdown.title, "No trace has a latency.", breakdown.notes)
    groups = Groups(breakdown.rows[breakdown.rows.part == "end to end"], breakdown.by, "n_typical")
    shown = groups.numbered(breakdown.rows)
    sets = {"typical": "typical (up to p50)", "tail": f"tail (from {breakdown.tail})"}
    lines = []
    for name, meaning in sets.items():
        columns = shown[["g", "part", f"{name}_ms", f"n_{name}"]].to_numpy()
        traces = {g: n for g, part, _, n in columns if part == "end to end"}
        for g, part, mean, n in columns:
            # A mean of only some of the traces must not pass for that of all.
            label = f"{mean / 1000:,.1f} s" if mean >= 1000 else f"{mean:.0f} ms"
            label += f" in {n / traces[g]:.0%}" if n < 0.9 * traces[g] else ""
            lines += [(g, part, meaning, round(mean), n, label)] if n else []
    rows = pd.DataFrame(lines, columns=["g", "part", "traces", "mean", "n", "label"])
    reported = [part for part in PARTS if part in set(rows.part)]
    tooltip = parts.tips(
        *(("name", "Group"), ("part", "Part"), ("traces", "Traces")),
        *(parts.tip("mean", "Mean", LATENCY), ("n", "Reported by", ",")),
    )
    shared: Spec = {
        "x": number("mean", "Mean time", axis=parts.axis(LATENCY, tickCount=4), stack=None),
        "y": word("part", scale={"domain": reported}, axis={"ticks": False, "domain": False}),
        "yOffset": word("traces", scale={"domain": list(sets.values())}),
        "tooltip": tooltip,
    }
    layers = [
        layer(
            "bar", color=parts.colours("traces", dict(zip(sets.values(), (GREY, RED), strict=True))), **shared
        ),
        layer("text", parts.BESIDE | {"fontSize": 10, "color": MUTED}, text=word("label"), **shared),
    ]
    view = parts.panels(rows, layers, rows.g.nunique(), own="x", height=28 * len(reported))
    notes = breakdown.notes + groups.notes + ["No trace reports the time of any part."] * (len(reported) == 1)
    return themed(view, breakdown.title, notes, groups.names)
