"""The funnel and the strata of a selection, with their charts."""

from typing import Any

import pandas as pd

from traceeval import charts
from traceeval.charts import views
from traceeval.charts.theme import BLUE, GREY, ORANGE, Spec
from traceeval.charts.views import Groups, layer, number, word
from traceeval.common.wording import listed
from traceeval.display.results import Result

_TRACES = {"format": ",d", "tickMinStep": 1, "tickCount": 6}


NEAR_EMPTY = 2


class Funnel(Result):
    """How many traces each rule removed."""

    def __init__(
        self, selection_id: str, lines: list[dict[str, Any]], notes: list[str] | None = None
    ) -> None:
        self.lines = lines
        rows = pd.DataFrame(lines, columns=["rule", "removed", "remaining"])
        super().__init__(f"Funnel of {selection_id}", rows, notes or [])

    def chart(self) -> "charts.Chart":
        return funnel_chart(self)


class Strata(Result):
    """Each stratum's candidates, quota and sample."""

    def __init__(self, selection_id: str, lines: list[dict[str, Any]]) -> None:
        self.lines = lines
        rows = pd.DataFrame(lines, columns=["stratum", "candidates", "quota", "sampled"])
        problems = {
            "Short of their quota": rows.sampled < rows.quota,
            f"Near-empty, with {NEAR_EMPTY} candidates or fewer": rows.candidates.between(1, NEAR_EMPTY)
            & (len(rows) > 1),
            "Not in the sample, so weights do not cover them": (rows.sampled == 0) & (rows.candidates > 0),
        }
        notes = [
            f"{what}: {listed(rows.stratum[found], separator='; ')}."
            for what, found in problems.items()
            if found.any()
        ]
        super().__init__(f"Strata of {selection_id}", rows, notes)

    def chart(self) -> "charts.Chart":
        return strata_chart(self)


def funnel_chart(funnel: Funnel) -> "charts.Chart":
    lines = funnel.rows
    rows = lines[["remaining", "removed"]].assign(
        g=range(len(lines)),
        before=lines.remaining + lines.removed,
        label=[
            f"{left:,}" + (f"  (−{lost:,})" if lost else "")
            for left, lost in zip(lines.remaining, lines.removed, strict=True)
        ],
    )
    tooltip = views.tips(("name", "Rule"), ("remaining", "Remaining", ","), ("removed", "Removed", ","))
    shared: Spec = {"y": views.named_rows(), "tooltip": tooltip}
    layers = [
        *views.keyed(
            ("remaining", BLUE, layer("bar", x=number("remaining", "Traces", axis=_TRACES), **shared)),
            ("removed by the rule", GREY, layer("bar", x="remaining", x2="before", **shared)),
        ),
        layer("text", views.BESIDE, x="before", text=word("label"), **shared),
    ]
    return charts.themed(
        views.single(rows, layers, {"step": 24}, 480), funnel.title, funnel.notes, list(lines.rule)
    )


def strata_chart(strata: Strata) -> "charts.Chart":
    if strata.rows.empty:
        return views.nothing(strata.title, "No trace is selected.")
    groups = Groups(strata.rows, ["stratum"], "candidates")
    rows = groups.numbered(strata.rows).drop(columns="stratum")
    rows["end"] = rows[["candidates", "quota"]].max(axis=1)
    rows["label"] = [
        f"{row.sampled:,} of {row.candidates:,}"
        + (f", {row.quota - row.sampled:,} short" if row.sampled < row.quota else "")
        for row in rows.itertuples()
    ]
    counts = ((name, name.capitalize(), ",") for name in ("candidates", "quota", "sampled"))
    shared: Spec = {"y": views.named_rows(), "tooltip": views.tips(("name", "Stratum"), *counts)}
    layers = [
        *views.keyed(
            ("sampled", BLUE, layer("bar", x=number("sampled", "Traces", axis=_TRACES), **shared)),
            ("other candidates", GREY, layer("bar", x="sampled", x2="candidates", **shared)),
            ("quota", ORANGE, layer("tick", {"thickness": 3, "opacity": 1}, x="quota", **shared)),
        ),
        layer("text", views.BESIDE, x="end", text=word("label"), **shared),
    ]
    return charts.themed(
        views.single(rows, layers, {"step": 22}, 480), strata.title, groups.notes, groups.names
    )
