"""One trace's spans over time."""

from typing import TYPE_CHECKING

import pandas as pd

from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.trace import indent
from traceeval.charts import parts
from traceeval.charts.drawing import BLUE, GREEN, GREY, INK, ORANGE, PINK, SKY, Chart, Spec, themed
from traceeval.charts.parts import layer, number, word

if TYPE_CHECKING:
    from traceeval.analyses.trace import Trace

MAX_ROWS = 50
ROLES = {"model": BLUE, "embedding": SKY, "retrieval": GREEN, "tool": ORANGE, "queue": PINK, "other": GREY}
WIDTH = 520


def waterfall_chart(trace: "Trace") -> Chart:
    if trace.rows.empty:
        return parts.nothing(trace.title, "The source has no spans of this trace.", trace.caveats[:1])
    spans = trace.rows.assign(
        role=trace.rows.role.where(trace.rows.role.isin(list(ROLES)), "other"),
        end_ms=trace.rows.start_ms + trace.rows.duration_ms.fillna(0),
    )
    notes = [*trace.caveats, "A span with an outline was counted for cost."]
    shown = spans
    if len(spans) > MAX_ROWS:
        costliest = spans.cost_usd.astype(float).dropna().nlargest(MAX_ROWS // 3).index
        ranked = costliest.append(spans.duration_ms.nlargest(MAX_ROWS).index).unique()
        shown = spans.loc[sorted(ranked[:MAX_ROWS])]
        notes.append(f"Above, all {len(spans):,} spans by role. Below, the {MAX_ROWS} longest and costliest.")

    first, last = min(spans.start_ms.min(), 0), max(spans.end_ms.max(), 1)
    scale = {"domain": [first, last], "nice": False}
    x = number("start_ms", "Time since the trace began", scale=scale, axis=parts.axis(LATENCY, tickCount=6))
    colour = parts.colours("role", {role: shade for role, shade in ROLES.items() if role in set(spans.role)})
    rows = shown[["role", "start_ms", "duration_ms"]].assign(
        g=range(len(shown)),
        # At least a pixel wide, so that no span is lost from sight.
        end_ms=shown.end_ms.clip(lower=shown.start_ms + (last - first) / WIDTH),
        counted=shown.counted.astype(int),
        label=[_label(span) for span in shown.itertuples()],
    )
    tooltip = parts.tips(
        *(("name", "Span"), ("role", "Role"), parts.tip("start_ms", "Start", LATENCY)),
        *(parts.tip("duration_ms", "Duration", LATENCY), ("label", "Account")),
    )
    y = parts.named_rows()
    y["axis"] |= {"labelAlign": "left", "labelPadding": 220, "labelLimit": 212}
    shared: Spec = {"y": y, "tooltip": tooltip}
    layers = [
        layer("bar", {"height": 11}, x=x, x2="end_ms", color=colour, **shared),
        layer(
            "bar",
            {"height": 11, "fill": None, "stroke": INK, "strokeWidth": 1.3},
            "datum.counted",
            x=x,
            x2="end_ms",
            **shared,
        ),
        layer("text", {"align": "left", "x": WIDTH + 10}, text=word("label"), **shared),
    ]
    view = parts.single(rows, layers, {"step": 18}, WIDTH)
    if len(shown) < len(spans):
        view = {"vconcat": [_overview(spans, x, colour), view]}
    names = [indent(depth) + name for depth, name in zip(shown.depth, shown.name, strict=True)]
    return themed(view, trace.title, notes, names)


def _label(span: "pd.Series") -> str:
    said = [] if pd.isna(span.duration_ms) else [parts.amount(round(span.duration_ms), LATENCY)]
    if span.counted:
        said.append(
            "cost unknown"
            if pd.isna(span.cost_usd)
            else f"{parts.amount(span.cost_usd, COST)} {span.cost_state}"
        )
    return " · ".join(said + ["retry"] * (span.retry is True) + ["failed"] * span.failed)


def _overview(spans: pd.DataFrame, x: Spec, colour: Spec) -> Spec:
    """A lane for each role. Spans less than a pixel apart are one bar, which bounds their number."""
    first, last = x["scale"]["domain"]
    pixel = (last - first) / WIDTH
    spans = spans.sort_values("start_ms")
    reached = spans.groupby("role").end_ms.cummax().groupby(spans.role).shift()
    run = (spans.start_ms > reached + pixel).groupby(spans.role).cumsum().rename("run")
    bars = spans.groupby(["role", run]).agg(
        start_ms=("start_ms", "min"), end_ms=("end_ms", "max"), n=("depth", "size")
    )
    bars = bars.reset_index("role").assign(end_ms=lambda bar: bar.end_ms.clip(lower=bar.start_ms + pixel))
    y = word("role", sort=list(ROLES), axis={"ticks": False, "domain": False})
    tooltip = parts.tips(("role", "Role"), ("n", "Spans", ","))
    return parts.single(
        bars, [layer("bar", x=x, x2="end_ms", y=y, color=colour, tooltip=tooltip)], {"step": 16}, WIDTH
    )
