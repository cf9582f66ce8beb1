"""The funnel and the strata of a selection."""

from typing import TYPE_CHECKING

from traceeval.charts import parts
from traceeval.charts.drawing import BLUE, GREY, ORANGE, Chart, Spec, themed
from traceeval.charts.parts import Groups, layer, number, word

if TYPE_CHECKING:
    from traceeval.contracts.selection import Funnel, Strata

_TRACES = {"format": ",d", "tickMinStep": 1, "tickCount": 6}


def funnel_chart(funnel: "Funnel") -> Chart:
    lines = funnel.rows
    rows = lines[["remaining", "removed"]].assign(
        g=range(len(lines)),
        before=lines.remaining + lines.removed,
        label=[
            f"{left:,}" + (f"  (−{lost:,})" if lost else "")
            for left, lost in zip(lines.remaining, lines.removed, strict=True)
        ],
    )
    tooltip = parts.tips(("name", "Rule"), ("remaining", "Remaining", ","), ("removed", "Removed", ","))
    shared: Spec = {"y": parts.named_rows(), "tooltip": tooltip}
    layers = [
        *parts.keyed(
            ("remaining", BLUE, layer("bar", x=number("remaining", "Traces", axis=_TRACES), **shared)),
            ("removed by the rule", GREY, layer("bar", x="remaining", x2="before", **shared)),
        ),
        layer("text", parts.BESIDE, x="before", text=word("label"), **shared),
    ]
    return themed(parts.single(rows, layers, {"step": 24}, 480), funnel.title, funnel.notes, list(lines.rule))


def strata_chart(strata: "Strata") -> Chart:
    if strata.rows.empty:
        return parts.nothing(strata.title, "No trace is selected.")
    groups = Groups(strata.rows, ["stratum"], "candidates")
    rows = groups.numbered(strata.rows).drop(columns="stratum")
    rows["end"] = rows[["candidates", "quota"]].max(axis=1)
    rows["label"] = [
        f"{row.sampled:,} of {row.candidates:,}"
        + (f", {row.quota - row.sampled:,} short" if row.sampled < row.quota else "")
        for row in rows.itertuples()
    ]
    counts = ((name, name.capitalize(), ",") for name in ("candidates", "quota", "sampled"))
    shared: Spec = {"y": parts.named_rows(), "tooltip": parts.tips(("name", "Stratum"), *counts)}
    layers = [
        *parts.keyed(
            ("sampled", BLUE, layer("bar", x=number("sampled", "Traces", axis=_TRACES), **shared)),
            ("other candidates", GREY, layer("bar", x="sampled", x2="candidates", **shared)),
            ("quota", ORANGE, layer("tick", {"thickness": 3, "opacity": 1}, x="quota", **shared)),
        ),
        layer("text", parts.BESIDE, x="end", text=word("label"), **shared),
    ]
    return themed(parts.single(rows, layers, {"step": 22}, 480), strata.title, groups.notes, groups.names)
