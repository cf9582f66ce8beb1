"""One trace, span by span."""

from collections.abc import Iterator
from typing import Any

import ibis
import pandas as pd

from traceeval import charts, masking
from traceeval.analyses import metrics
from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.population import Population
from traceeval.charts import views
from traceeval.charts.theme import BLUE, GREEN, GREY, INK, ORANGE, PINK, RED, SKY, Spec
from traceeval.charts.views import layer, number, word
from traceeval.clickhouse import functions as ch
from traceeval.common.window import MILLISECOND_NS
from traceeval.content.fetching import traces_with_content
from traceeval.content.reading import ContentReader
from traceeval.display.hiding import Hider, Name, team_masker
from traceeval.display.results import Result
from traceeval.display.units import in_units
from traceeval.errors import TraceevalError
from traceeval.schema.spans import MAX_DURATION_NS, Span

EXCERPT = 400
MAX_INDENT = 8
COLUMNS = [
    "span_id", "parent_span_id", "name", "depth", "role", "start_ms", "duration_ms", "failed",
    "counted", "cost_state", "cost_usd", "model", "retry", "input_tokens", "output_tokens", "error",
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
MAX_ERRORS = 3
WIDTH = 250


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
        spans = found.spans if found else []
        known = [value for span in spans for value in masking.user_values(span.attributes)]
        scope = team_masker().scope(known)

        def excerpt(text: str | None) -> str | None:
            if not text or root["deleted_user_data"]:
                return None
            # Masked whole and then cut: a cut through a name or number could hide it from the masker.
            safe = scope.mask(text)
            return f"{safe[:EXCERPT]}{'…' if len(safe) > EXCERPT else ''}"

        content = (
            ["The user's data was deleted, so no content is shown."] if root["deleted_user_data"] else []
        )
        if found:
            read = ContentReader(snapshot.source.settings.mapping()).read(found.spans, found.root)
            texts = {"Input": read.input, "Output": read.output, "Error": read.error_message}
            content += [f"{name}: {safe}" for name, text in texts.items() if (safe := excerpt(text))]
        lines = [
            [*_line(span, depth, root["trace_start_ns"], paid.get(span.span_id)), excerpt(_error(span))]
            for span, depth in _as_tree(spans)
        ]
        self.caveats = [_summary(root), *_differences(root, calls, len(lines))]
        self.labels = [("scenario", root["scenario"]), ("trace_id", self.trace_id)]
        rows = pd.DataFrame(lines, columns=COLUMNS).astype(
            {"input_tokens": "Int64", "output_tokens": "Int64"}
        )
        super().__init__(f"Trace {self.trace_id}", rows, self.caveats + content)

    def readable(self) -> pd.DataFrame:
        rows = self.rows
        table = rows[["name", "start_ms", "duration_ms", "model"]].assign(
            name=[indent(depth) + name for depth, name in zip(rows.depth, rows.name, strict=True)],
            model=rows.model.fillna(rows.role),
            remarks=[" · ".join(_remarks(span)) for span in rows.itertuples()],
            span_id=rows.span_id,
        )
        return table.rename(columns={"model": "role or model"})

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
        if not wanted:
            raise TraceevalError(" ".join(population.why_empty()))
    else:
        wanted = [str(trace_id).strip(), str(trace_id).strip().lower()]
    chosen = rows.filter(ch.is_in(rows.trace_id, wanted))
    found = engine.rows(
        chosen.select(
            *FACTS, "trace_key", "deleted_user_data", cost=metrics.cost_usd(chosen, population.cost_states)
        )
    )
    if not found:
        raise TraceevalError(
            f"No trace of {population.snapshot.window} has that id. Check it, or take a wider window."
        )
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
        return [*own, False, *[None] * 6]
    return [
        *own,
        call["state"] != "covered",
        call["state"],
        call["cost_usd"],
        call["model"] or None,
        call["retry"],
        call["input_tokens"],
        call["output_tokens"],
    ]


def _error(span: Span) -> str:
    """Why a span failed: its status's message, or else the exception that it recorded."""
    if span.status != "error":
        return ""
    raised = next((attributes for name, attributes in reversed(span.events) if name == "exception"), {})
    said = (
        raised.get("exception.type") or span.attributes.get("error.type"),
        raised.get("exception.message"),
    )
    return span.status_message or ": ".join(filter(None, said))


def _summary(root: dict[str, Any]) -> str:
    cost = f"{'at least ' if root['cost_state'] == 'unknown' else ''}{in_units(root['cost'], COST)}"
    facts = [
        root["scenario"],
        f"{root['started_at']:%Y-%m-%d %H:%M:%S} UTC",
        root["outcome"] or "not completed",
        None if root[LATENCY] is None else in_units(root[LATENCY], LATENCY),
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
        return views.nothing(
            trace.title, "The source has no spans of this trace.", trace.caveats[:1], trace.labels
        )
    spans = trace.rows.assign(
        role=trace.rows.role.where(trace.rows.role.isin(list(ROLES)), "other"),
        end_ms=trace.rows.start_ms + trace.rows.duration_ms.fillna(0),
    )
    notes = [*trace.caveats, "A span with an outline was counted for cost."]
    errors = spans.dropna(subset="error").drop_duplicates("error", keep="last")[:MAX_ERRORS]
    notes += [f"{span.name} failed: {span.error}" for span in errors.itertuples()]
    shown = spans
    if len(spans) > MAX_ROWS:
        costliest = spans.cost_usd.astype(float).dropna().nlargest(MAX_ROWS // 3).index
        ranked = costliest.append(spans.duration_ms.nlargest(MAX_ROWS).index).unique()
        shown = spans.loc[sorted(ranked[:MAX_ROWS])]
        notes.append(f"Above, all {len(spans):,} spans by role. Below, the {MAX_ROWS} longest and costliest.")

    first, last = min(spans.start_ms.min(), 0), max(spans.end_ms.max(), 1)
    scale = {"domain": [first, last], "nice": False}
    x = number("start_ms", "Time since the trace began", scale=scale, axis=views.axis(LATENCY, tickCount=4))
    colour = views.colours("role", {role: shade for role, shade in ROLES.items() if role in set(spans.role)})
    colour["legend"]["columns"] = len(ROLES)
    rows = shown[["role", "start_ms", "duration_ms"]].assign(
        g=range(len(shown)),
        # At least a pixel wide, so that no span is lost from sight.
        end_ms=shown.end_ms.clip(lower=shown.start_ms + (last - first) / WIDTH),
        counted=shown.counted.astype(int),
        failed=shown.failed.astype(int),
        label=[_label(span) for span in shown.assign(error=None).itertuples()],
    )
    tooltip = views.tips(
        ("name", "Span"),
        ("role", "Role"),
        views.tip("start_ms", "Start", LATENCY),
        views.tip("duration_ms", "Duration", LATENCY),
        ("label", "Account"),
    )
    y = views.named_rows()
    y["axis"] |= {"labelAlign": "left", "labelPadding": 200, "labelLimit": 194}
    shared: Spec = {"y": y, "tooltip": tooltip}
    beside: Spec = {"align": "left", "x": WIDTH + 10}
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
        layer("text", beside, "!datum.failed", text=word("label"), **shared),
        layer("text", beside | {"color": RED}, "datum.failed", text=word("label"), **shared),
    ]
    view = views.single(rows, layers, {"step": 18}, WIDTH)
    if len(shown) < len(spans):
        view = {"vconcat": [_overview(spans, x, colour), view]}
    hider = Hider()
    names = [Name(indent(span.depth) + hider.cell("name", span.name), hider) for span in shown.itertuples()]
    return charts.themed(view, trace.title, notes, names, trace.labels, name_length=34)


def _label(span: Any) -> str:
    took = [] if pd.isna(span.duration_ms) else [in_units(span.duration_ms, LATENCY)]
    return " · ".join([*took, *_remarks(span)])


def _remarks(span: Any) -> Iterator[str]:
    tokens = {"in": span.input_tokens, "out": span.output_tokens}
    if known := [f"{count:,} {side}" for side, count in tokens.items() if not pd.isna(count)]:
        yield "tokens " + ", ".join(known)
    if span.counted:
        yield (
            "cost unknown" if pd.isna(span.cost_usd) else f"{in_units(span.cost_usd, COST)} {span.cost_state}"
        )
    if span.retry is True:
        yield "retry"
    if span.failed:
        yield "failed" if pd.isna(span.error) else f"failed: {span.error}"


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
