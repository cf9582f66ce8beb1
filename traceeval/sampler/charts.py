"""A replay's traffic and bytes, drawn from its rows per day and class."""

import pandas as pd
from pydantic import ByteSize

from traceeval import charts
from traceeval.charts import views
from traceeval.charts.theme import BLUE, GREEN, GREY, INK, ORANGE, PINK, Spec
from traceeval.charts.views import layer, number, word

_DAY = word("day", "Day (UTC)", axis={"labelAngle": 0, "labelOverlap": True})
_OTHERS = "(other policies)"
_BYTES = {"format": "~s", "labelExpr": "datum.label + 'B'", "tickCount": 6}
PARTS = {
    "mandatory_bytes": "mandatory classes",
    "control_bytes": "control group",
    "summary_bytes": "summaries",
    "metric_bytes": "span metrics",
}
"""What a config stores, by the column of a replay's days."""
_COLOURS = dict(zip(PARTS.values(), (BLUE, ORANGE, GREEN, PINK), strict=True))


def size_text(size: float) -> str:
    return ByteSize(size).human_readable(decimal=True, separator=" ").replace("KB", "kB")


def traffic_chart(days: pd.DataFrame) -> "charts.Chart":
    share = days.kept_traces / days.traces
    rows = days[["day", "traces", "kept_traces"]].assign(label=[f"{part:.1%} kept" for part in share])
    tooltip = views.tips(("day", "Day"), ("traces", "Traces", ","), ("kept_traces", "Kept", ","))
    shared: Spec = {"x": _DAY, "tooltip": tooltip}
    layers = views.keyed(
        ("kept", BLUE, layer("bar", y=number("kept_traces", "Traces", axis={"format": "~s"}), **shared)),
        ("dropped", GREY, layer("bar", y="kept_traces", y2="traces", **shared)),
    )
    if len(rows) <= 10:
        layers.append(layer("text", {"dy": -7}, y="traces", text=word("label"), **shared))
    total = f"{days.kept_traces.sum():,} of {days.traces.sum():,} traces are kept."
    return charts.themed(views.single(rows, layers, 260), "Kept against dropped traffic", [total])


def bytes_chart(classes: pd.DataFrame, days: pd.DataFrame, budget: int | None) -> "charts.Chart":
    """`classes` are the mandatory ones."""
    today, stored, heaviest = days.bytes.sum(), days.stored_bytes.sum(), days.stored_bytes.max()
    largest = classes.nlargest(views.MAX_GROUPS, "bytes").policy
    sizes = classes.bytes.groupby(
        classes.policy.where(classes.policy.isin(largest), _OTHERS), sort=False
    ).sum()
    parts = days[list(PARTS)].sum().rename(PARTS)
    # A row of the chart is a name with its bytes by part.
    named = [("today", {"today": today}), ("with this sampler", dict(parts))]
    named += [(f"· {name}", {parts.index[0]: size}) for name, size in sizes.items()]
    named += [(f"· {name}", {name: size}) for name, size in parts.iloc[1:].items()]
    bars = pd.DataFrame(
        {"g": place, "part": part, "bytes": size, "total": sum(row.values())}
        for place, (_, row) in enumerate(named)
        for part, size in row.items()
    )
    bars["label"] = [f"{size_text(total)}, {total / max(1, today):.1%}" for total in bars.total]
    bars["label"] = bars.label.mask(bars.duplicated("g"), "")
    shared: Spec = {
        "color": views.colours("part", {"today": GREY} | _COLOURS),
        "order": {"field": "place"},
        "tooltip": views.tips(("part", "Stored"), ("bytes", "Bytes", ",")),
    }
    whole = [
        layer("bar", x=number("bytes", "In the window", axis=_BYTES), y=views.named_rows(), **shared),
        layer("text", views.BESIDE, "datum.label", x="total", y=views.named_rows(), text=word("label")),
    ]
    daily = days.rename(columns=PARTS).melt("day", list(_COLOURS), "part", "size")
    daily = daily.rename(columns={"size": "bytes"})
    by_day = [layer("bar", x=_DAY, y=number("bytes", "Stored a day", axis=_BYTES), **shared)]
    notes = [f"{size_text(stored)} in place of {size_text(today)}: {stored / max(1, today):.1%}."]
    if budget:
        notes.append(f"The heaviest day takes {size_text(heaviest)} of a budget of {size_text(budget)}.")
    if budget and budget <= 4 * heaviest:  # a line far above would flatten the bars
        at = {"datum": budget}
        said = {"align": "left", "x": "width", "dx": 5}
        by_day.append(layer("rule", {"strokeDash": [5, 3], "color": INK}, "datum.first", y=at))
        by_day.append(layer("text", said, "datum.first", y=at, text={"value": "budget"}))
    daily = daily.assign(place=range(len(daily)), first=(daily.index == 0).astype(int))
    panels = [
        views.single(bars.assign(place=bars.index), whole, {"step": 24}),
        views.single(daily, by_day, 180),
    ]
    view = {"data": panels[0].pop("data"), "vconcat": panels}
    return charts.themed(view, "All that the sampler stores", notes, [name for name, _ in named])
