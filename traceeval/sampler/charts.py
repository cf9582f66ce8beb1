"""A replay's traffic and bytes, drawn from its rows per day and class."""

import pandas as pd

from traceeval import charts
from traceeval.charts import views
from traceeval.charts.theme import BLUE, GREY, INK, ORANGE, Spec
from traceeval.charts.views import layer, number, word

_DAY = word("day", "Day (UTC)", axis={"labelAngle": 0, "labelOverlap": True})
_OTHERS = "(other policies)"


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
    """`classes` are those that are kept."""
    title = "Kept bytes by class"
    if classes.empty:
        return views.nothing(title, "No trace is kept.")
    largest = classes.nlargest(views.MAX_GROUPS, "bytes").policy
    classes = classes.assign(policy=classes.policy.where(classes.policy.isin(largest), _OTHERS))
    classes = classes.groupby("policy", sort=False, as_index=False)[["traces", "bytes"]].sum()
    rows = classes[["traces", "bytes"]].assign(
        g=range(len(classes)), label=[f"{n:,} traces" for n in classes.traces]
    )
    size = {"format": "~s", "labelExpr": "datum.label + 'B'", "tickCount": 6}
    shared: Spec = {
        "y": views.named_rows(),
        "tooltip": views.tips(("traces", "Traces", ","), ("bytes", "Bytes", ",")),
    }
    by_class = [
        layer(
            "bar",
            {"color": INK, "opacity": 0.6},
            x=number("bytes", "Bytes in the window", axis=size),
            **shared,
        ),
        layer("text", {"align": "left", "dx": 5}, x="bytes", text=word("label"), **shared),
    ]
    daily = days[["day", "mandatory_bytes", "kept_bytes"]].assign(budget=budget or 0)
    tooltip = views.tips(
        ("day", "Day"), ("mandatory_bytes", "Mandatory", ","), ("kept_bytes", "All kept", ",")
    )
    shared = {"x": _DAY, "tooltip": tooltip}
    by_day = views.keyed(
        (
            "mandatory classes",
            BLUE,
            layer("bar", y=number("mandatory_bytes", "Bytes a day", axis=size), **shared),
        ),
        ("control group", ORANGE, layer("bar", y="mandatory_bytes", y2="kept_bytes", **shared)),
        *([("budget", INK, layer("rule", {"strokeDash": [5, 3]}, y="budget"))] if budget else ()),
    )
    panels = [views.single(rows, by_class, {"step": 24}), views.single(daily, by_day, 200)]
    total = f"{days.kept_bytes.sum() / days.bytes.sum():.1%} of the bytes are kept."
    view = {
        "data": panels[0].pop("data"),
        "vconcat": panels,
        "resolve": {"legend": {"color": "independent"}, "scale": {"color": "independent"}},
    }
    return charts.themed(view, title, [total], list(classes.policy))
