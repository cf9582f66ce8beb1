"""A replay's traffic and bytes, drawn from its rows per day and class."""

import pandas as pd

from traceeval.charts import parts
from traceeval.charts.drawing import BLUE, GREY, INK, ORANGE, Chart, Spec, themed
from traceeval.charts.parts import layer, number, word

_DAY = word("day", "Day (UTC)", axis={"labelAngle": 0, "labelOverlap": True})
_OTHERS = "(other policies)"


def traffic_chart(days: pd.DataFrame) -> Chart:
    share = days.kept_traces / days.traces
    rows = days[["day", "traces", "kept_traces"]].assign(label=[f"{part:.1%} kept" for part in share])
    tooltip = parts.tips(("day", "Day"), ("traces", "Traces", ","), ("kept_traces", "Kept", ","))
    shared: Spec = {"x": _DAY, "tooltip": tooltip}
    layers = parts.keyed(
        ("kept", BLUE, layer("bar", y=number("kept_traces", "Traces", axis={"format": "~s"}), **shared)),
        ("dropped", GREY, layer("bar", y="kept_traces", y2="traces", **shared)),
    )
    if len(rows) <= 10:
        layers.append(layer("text", {"dy": -7}, y="traces", text=word("label"), **shared))
    total = f"{days.kept_traces.sum():,} of {days.traces.sum():,} traces are kept."
    return themed(parts.single(rows, layers, 260), "Kept against dropped traffic", [total])


def bytes_chart(classes: pd.DataFrame, days: pd.DataFrame, budget: int | None) -> Chart:
    """`classes` are those that are kept."""
    title = "Kept bytes by class"
    if classes.empty:
        return parts.nothing(title, "No trace is kept.")
    largest = classes.nlargest(parts.MAX_GROUPS, "bytes").policy
    classes = classes.assign(policy=classes.policy.where(classes.policy.isin(largest), _OTHERS))
    classes = classes.groupby("policy", sort=False, as_index=False)[["traces", "bytes"]].sum()
    rows = classes[["traces", "bytes"]].assign(
        g=range(len(classes)), label=[f"{n:,} traces" for n in classes.traces]
    )
    size = {"format": "~s", "labelExpr": "datum.label + 'B'", "tickCount": 6}
    shared: Spec = {
        "y": parts.named_rows(),
        "tooltip": parts.tips(("traces", "Traces", ","), ("bytes", "Bytes", ",")),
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
    tooltip = parts.tips(
        ("day", "Day"), ("mandatory_bytes", "Mandatory", ","), ("kept_bytes", "All kept", ",")
    )
    shared = {"x": _DAY, "tooltip": tooltip}
    by_day = parts.keyed(
        (
            "mandatory classes",
            BLUE,
            layer("bar", y=number("mandatory_bytes", "Bytes a day", axis=size), **shared),
        ),
        ("control group", ORANGE, layer("bar", y="mandatory_bytes", y2="kept_bytes", **shared)),
        *([("budget", INK, layer("rule", {"strokeDash": [5, 3]}, y="budget"))] if budget else ()),
    )
    views = [parts.single(rows, by_class, {"step": 24}), parts.single(daily, by_day, 200)]
    total = f"{days.kept_bytes.sum() / days.bytes.sum():.1%} of the bytes are kept."
    view = {
        "data": views[0].pop("data"),
        "vconcat": views,
        "resolve": {"legend": {"color": "independent"}, "scale": {"color": "independent"}},
    }
    return themed(view, title, [total], list(classes.policy))
