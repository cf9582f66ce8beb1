"""Scores as points with their intervals."""

from collections.abc import Sequence

import pandas as pd

from traceeval import charts
from traceeval.charts import views
from traceeval.charts.theme import BLUE, INK, ORANGE
from traceeval.charts.views import MAX_GROUPS, layer, number
from traceeval.display.hiding import Hider, Name

MAX_PANELS = 6


def chart(table: pd.DataFrame, title: str, notes: Sequence[str]) -> "charts.Chart":
    """`table` has the result's rows, each with its `group`."""
    names: list[str] = []
    hider, panels = Hider(), []
    has_runs = table.run.nunique() > 1
    table = table[table.estimate.notna()].assign(is_change=table.versus.notna())
    scores = list(table.groupby(["is_change", "score", "kind"], sort=False))
    for (is_change, score, kind), rows in scores[:MAX_PANELS]:
        places = {group: place for place, group in enumerate(rows.group.unique())}
        rows = rows.sort_values("group", key=lambda groups: groups.map(places), kind="stable")[:MAX_GROUPS]
        first = len(names)
        for group, run in zip(rows.group, rows.run, strict=True):
            label = hider.cell("scenario", group) + (f" · {hider.cell('run', run)}" if has_runs else "")
            names.append(Name(label, hider))
        points = rows[["estimate", "low", "high", "labelled", "candidates"]].assign(
            g=range(first, len(names))
        )
        names.append(Name(f"{'Change in ' if is_change else ''}{hider.cell('score', score)}", hider))
        form = ("+" if is_change else "") + (".1~%" if kind == "rate" else ",.3~r")
        scale = {"domain": [0, 1]} if kind == "rate" and not is_change else {"zero": bool(is_change)}
        x = number("estimate", scale=scale, axis={"format": form, "title": None, "tickCount": 6})
        tooltip = views.tips(
            ("name", "Group"),
            *((name, name.title(), form) for name in ("estimate", "low", "high")),
            *((name, name.title(), ",d") for name in ("labelled", "candidates")),
        )
        colour, y = ORANGE if is_change else BLUE, views.named_rows()
        layers = [
            *([layer("rule", {"color": INK, "strokeWidth": 0.6}, x={"datum": 0})] if is_change else []),
            layer("rule", {"color": colour, "strokeWidth": 2}, x=x | {"field": "low"}, x2="high", y=y),
            layer("circle", {"color": colour, "size": 70, "opacity": 1}, x=x, y=y, tooltip=tooltip),
        ]
        heading = {
            "text": {"expr": f"names[{len(names) - 1}]"},
            "fontSize": 12,
            "anchor": "middle",
            "offset": 4,
        }
        panels.append(views.single(points, layers, {"step": 20}, 480) | {"title": heading})
    said = ["Lines are 95% intervals.", *notes]
    if (shown := len(names) - len(panels)) < len(table):
        said.append(f"{shown:,} of {len(table):,} estimates are shown.")
    return charts.themed({"vconcat": panels}, title, said, names)
