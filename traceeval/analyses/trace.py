"""One trace, span by span."""

from collections.abc import Iterator
from typing import Any

import ibis
import pandas as pd

from traceeval import charts
from traceeval.analyses import metrics
from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.population import Population
from traceeval.charts import views
from traceeval.charts.theme import BLUE, GREEN, GREY, INK, ORANGE, PINK, SKY, Spec
from traceeval.charts.views import layer, number, word
from traceeval.clickhouse import functions as ch
from traceeval.common.window import MILLISECOND_NS
from traceeval.content.fetching import traces_with_content
from traceeval.content.reading import ContentReader
from traceeval.display.results import Result, format_cell, mask_texts
from traceeval.errors import TraceevalError
from traceeval.schema.spans import MAX_DURATION_NS, Span

EXCERPT = 400
MAX_INDENT = 8
COLUMNS = [
    "span_id", "parent_span_id", "name", "depth", "role", "start_ms", "duration_ms", "failed",
    "counted", "cost_state", "cost_usd", "model", "retry",
]  # fmt: skip
FACTS = (
    "trace_id",
    "started_at",
    "trace_start_ns",
    "scenario",
    "outcome",
    LATENCY,
    "span_count",
    "cost_state",
)
MAX_ROWS = 50
ROLES = {"model": BLUE, "embedding": SKY, "retrieval": GREEN, "tool": ORANGE, "queue": PINK, "other": GREY}
WIDTH = 520


class Trace(Result):
    """One row per span, each below its parent. `counted` marks the spans that stand for a call's cost."""

    def __init__(self, population: Population, trace_id: str | None) -> None:
        snapshot = population.snapshot
        root = _find(population, trace_id)
        self.trace_id = root["trace_id"]
        found = next(traces_with_content(snapshot, [self.trace_id]), None)
        calls = snapshot.counted_calls
        calls = snapshot.engine.rows(
            calls.filter(
                calls.trace_start_ns == root["trace_start_ns"], ch.is_in(calls.trace_key, [root["trace_key"]])
            )
        )

        paid = {call["cost_span_id"] or call["span_id"]: call for call in calls}
        tree = _as_tree(found.spans if found else [])
        lines = [_line(span, depth, root["trace_start_ns"], paid.get(span.span_id)) for span, depth in tree]
        self.caveats = [_summary(root), *_differences(root, calls, len(lines))]
        content = []
        if root["deleted_user_data"]:
            content = ["The user's data was deleted, so no content is shown."]
        elif found:
            read = ContentReader(snapshot.source.settings.mapping()).read(found.spans, found.root)
            texts = {"Input": read.input, "Output": read.output, "Error": read.error_message}
            # Masked whole and then cut: a cut through a name or number could hide it from the masker.
            safe = zip(texts, mask_texts([text or "" for text in texts.values()]), strict=True)
            content = [
                f"{name}: {text[:EXCERPT]}{'…' if len(text) > EXCERPT else ''}" for name, text in safe if text
            ]
        super().__init__(
            f"Trace {self.trace_id}", pd.DataFrame(lines, columns=COLUMNS), self.caveats + content
        )

    def readable(self) -> pd.DataFrame:
        rows = self.rows
        indented = [indent(depth) + name for depth, name in zip(rows.depth, rows.name, strict=True)]
        return rows.assign(name=indented).drop(columns=["parent_span_id", "depth"])

    def chart(self) -> "charts.Chart":
        return _chart(self)


def indent(depth: int) -> str:
    return "· " * min(depth, MAX_INDENT)


def _find(population: Population, trace_id: str | None) -> dict[str, Any]:
    rows, engine = population.rows, population.snapshot.engine
    if trace_id is None:
        # Only the id, so that the other columns are read for one trace and not for all.
        slowest = rows.select("trace_id", LATENCY).order_by(ibis.desc(LATENCY), "trace_id")
        wanted = [row["trace_id"] for row in engine.rows(slowest.limit(1))]
        missing = "No trace passes the filters."
    else:
        wanted = [str(trace_id).strip(), str(trace_id).strip().lower()]
        missing = f"No trace of {population.snapshot.window} has that id. Check it, or take a wider window."
    chosen = rows.filter(ch.is_in(rows.trace_id, wanted))
    found = engine.rows(
        chosen.select(
            *FACTS, "trace_key", "deleted_user_data", cost=metrics.cost_usd(chosen, population.cost_states)
        )
    )
    if not found:
        raise TraceevalError(missing)
    return min(found, key=lambda row: (wanted.index(row["trace_id"]), row["started_at"]))


def _as_tree(distinct: list[Span]) -> Iterator[tuple[Span, int]]:
    """Each span with its depth, below its parent. Orphans and cycles start at depth 0."""
    ids = {span.span_id for span in distinct} - {""}
    spans = sorted(distinct, key=lambda span: (span.start_ns, -span.duration_ns, span.span_id))
    children: dict[str, list[Span]] = {}
    for span in spans:
        children.setdefault(span.parent_id, []).append(span)
    seen = set()
    for top in sorted(spans, key=lambda span: span.parent_id in ids):
        pending = [(top, 0)]
        while pending:
            span, depth = pending.pop()
            if id(span) not in seen:
                seen.add(id(span))
                yield span, depth
                below = children.get(span.span_id, []) if span.span_id else []
                pending += [(child, depth + 1) for child in reversed(below)]


def _line(span: Span, depth: int, start: int, call: dict[str, Any] | None) -> list[Any]:
    duration = span.duration_ns / MILLISECOND_NS if 0 <= span.duration_ns <= MAX_DURATION_NS else float("nan")
    timing = [round((span.start_ns - start) / MILLISECOND_NS, 3), duration]
    own = [
        span.span_id,
        span.parent_id or None,
        span.name,
        depth,
        span.kind or None,
        *timing,
        span.status == "error",
    ]
    if call is None:
        return [*own, False, None, None, None, None]
    return [
        *own,
        call["state"] != "covered",
        call["state"],
        call["cost_usd"],
        call["model"] or None,
        call["retry"],
    ]


def _summary(root: dict[str, Any]) -> str:
    cost = f"{'at least ' if root['cost_state'] == 'unknown' else ''}${format_cell(root['cost'])}"
    facts = [
        root["scenario"],
        f"{root['started_at']:%Y-%m-%d %H:%M:%S} UTC",
        root["outcome"] or "not completed",
        None if root[LATENCY] is None else f"{root[LATENCY]:,} ms",
        "cost not known" if root["cost"] is None else cost,
    ]
    return " · ".join(filter(None, facts))


def _differences(root: dict[str, Any], calls: list[dict[str, Any]], shown: int) -> Iterator[str]:
    if not shown:
        yield "The source has no spans of this trace: it holds only a summary, or they were deleted."
    elif root["span_count"] not in (None, shown):
        yield f"The snapshot counted {root['span_count']:,} spans, and the source now has {shown:,}."
    if shown and root["cost"] and root["cost"] != sum(call["cost_usd"] or 0 for call in calls):
        yield "The cost is not the sum of these calls: a total on the root, or `cost_states`, decides it."


def _chart(trace: Trace) -> "charts.Chart":
    if trace.rows.empty:
        return views.nothing(trace.title, "The source has no spans of this trace.", trace.caveats[:1])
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
    x = number("start_ms", "Time since the trace began", scale=scale, axis=views.axis(LATENCY, tickCount=6))
    colour = views.colours("role", {role: shade for role, shade in ROLES.items() if role in set(spans.role)})
    rows = shown[["role", "start_ms", "duration_ms"]].assign(
        g=range(len(shown)),
        # At least a pixel wide, so that no span is lost from sight.
        end_ms=shown.end_ms.clip(lower=shown.start_ms + (last - first) / WIDTH),
        counted=shown.counted.astype(int),
        label=[_label(span) for span in shown.itertuples()],
    )
    tooltip = views.tips(
        ("name", "Span"),
        ("role", "Role"),
        views.tip("start_ms", "Start", LATENCY),
        views.tip("duration_ms", "Duration", LATENCY),
        ("label", "Account"),
    )
    y = views.named_rows()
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
    view = views.single(rows, layers, {"step": 18}, WIDTH)
    if len(shown) < len(spans):
        view = {"vconcat": [_overview(spans, x, colour), view]}
    names = [indent(depth) + name for depth, name in zip(shown.depth, shown.name, strict=True)]
    return charts.themed(view, trace.title, notes, names)


def _label(span: "pd.Series") -> str:
    said = [] if pd.isna(span.duration_ms) else [views.amount(round(span.duration_ms), LATENCY)]
    if span.counted:
        said.append(
            "cost unknown"
            if pd.isna(span.cost_usd)
            else f"{views.amount(span.cost_usd, COST)} {span.cost_state}"
        )
    return " · ".join(
        said + [word for word, holds in (("retry", span.retry is True), ("failed", span.failed)) if holds]
    )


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
    tooltip = views.tips(("role", "Role"), ("n", "Spans", ","))
    return views.single(
        bars, [layer("bar", x=x, x2="end_ms", y=y, color=colour, tooltip=tooltip)], {"step": 16}, WIDTH
    )
