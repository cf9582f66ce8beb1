"""One trace, span by span."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from traceeval.analyses import metrics
from traceeval.analyses.metrics import LATENCY
from traceeval.analyses.population import Population
from traceeval.clickhouse import fn, is_in
from traceeval.common.window import DAY_NS, MILLISECOND_NS, nanoseconds
from traceeval.display.results import Result, format_cell, mask_texts
from traceeval.errors import TraceevalError
from traceeval.schema.spans import MAX_DURATION_NS
from traceeval.sources.base import Span

if TYPE_CHECKING:
    from traceeval.charts import Chart

EXCERPT = 400
MAX_INDENT = 8
COLUMNS = [
    *("span_id", "parent_span_id", "name", "depth", "role", "start_ms", "duration_ms", "failed"),
    *("counted", "cost_state", "cost_usd", "model", "retry"),
]
FACTS = (
    *(
        "trace_id",
        "started_at",
        "scenario",
        "outcome",
        LATENCY,
        "span_count",
        "cost_state",
        "deleted_user_data",
    ),
    *("root_span_id", "calls"),
)


class Trace(Result):
    """One row per span, each below its parent. `counted` marks the spans that stand for a call's cost."""

    def __init__(self, population: Population, trace_id: str | None) -> None:
        snapshot = population.snapshot
        root = _find(population, trace_id)
        self.trace_id = root["trace_id"]
        start = nanoseconds(root["started_at"])
        day = next(day for day in snapshot.days if day.start_ns <= start < day.start_ns + DAY_NS)
        with snapshot.source.open() as layout:
            delivered = [span for _, spans in layout.content({day: [self.trace_id]}) for span in spans]
            mapping = layout.mapping
        margin = nanoseconds(snapshot.source.settings.span_margin)
        end = start + ((root[LATENCY] + 1) * MILLISECOND_NS if root[LATENCY] is not None else DAY_NS)
        spans = [span for span in delivered if start - margin <= span.start_ns <= end + margin]

        paid = {call["cost_span_id"] or call["span_id"]: call for call in root["calls"]}
        lines = [_line(span, depth, start, paid.get(span.span_id)) for span, depth in _as_tree(spans)]
        self.caveats = [_summary(root), *_differences(root, len(lines))]
        content = []
        if root["deleted_user_data"]:
            content = ["The user's data was deleted, so no content is shown."]
        elif spans:
            from traceeval.content.reading import trace_content

            found = trace_content(spans, root["root_span_id"], mapping, margin)
            texts = {"Input": found.input, "Output": found.output, "Error": found.error_message}
            # Masked whole and then cut: a cut through a name or number could hide it from the masker.
            safe = zip(texts, mask_texts([text or "" for text in texts.values()]), strict=True)
            content = [
                f"{name}: {text[:EXCERPT]}{'…' * (len(text) > EXCERPT)}" for name, text in safe if text
            ]
        super().__init__(
            f"Trace {self.trace_id}", pd.DataFrame(lines, columns=COLUMNS), self.caveats + content
        )

    def readable(self) -> pd.DataFrame:
        rows = self.rows
        indented = [indent(depth) + name for depth, name in zip(rows.depth, rows.name, strict=True)]
        return rows.assign(name=indented).drop(columns=["parent_span_id", "depth"])

    def chart(self) -> "Chart":
        from traceeval.charts.waterfall import waterfall_chart

        return waterfall_chart(self)


def indent(depth: int) -> str:
    return "· " * min(depth, MAX_INDENT)


def _find(population: Population, trace_id: str | None) -> dict[str, Any]:
    rows, engine = population.rows, population.snapshot.engine
    if trace_id is None:
        # Only the id, so that the other columns are read for one trace and not for all.
        slowest = rows.select("trace_id", LATENCY).order_by(
            fn("negate", fn("ifNull", rows[LATENCY], -1)), "trace_id"
        )
        wanted = [row["trace_id"] for row in engine.rows(slowest.limit(1))]
        missing = "No trace passes the filters."
    else:
        wanted = [str(trace_id).strip(), str(trace_id).strip().lower()]
        missing = f"No trace of {population.snapshot.window} has that id. Check it, or take a wider window."
    chosen = rows.filter(is_in(rows.trace_id, wanted))
    found = engine.rows(chosen.select(*FACTS, cost=metrics.cost_usd(chosen, population.cost_states)))
    if not found:
        raise TraceevalError(missing)
    return min(found, key=lambda row: (wanted.index(row["trace_id"]), row["started_at"]))


def _as_tree(delivered: list[Span]) -> Iterator[tuple[Span, int]]:
    """Each distinct span with its depth, below its parent. Orphans and cycles start at depth 0."""
    distinct = {span.span_id or (span.start_ns, span.duration_ns, span.name): span for span in delivered}
    spans = sorted(distinct.values(), key=lambda span: (span.start_ns, -span.duration_ns, span.span_id))
    children: dict[str, list[Span]] = {}
    for span in spans:
        children.setdefault(span.parent_id, []).append(span)
    seen = set()
    for top in sorted(spans, key=lambda span: span.parent_id in distinct):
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
        span.role or None,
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
    cost = f"{'at least ' * (root['cost_state'] == 'unknown')}${format_cell(root['cost'])}"
    facts = [
        *(
            root["scenario"],
            f"{root['started_at']:%Y-%m-%d %H:%M:%S} UTC",
            root["outcome"] or "not completed",
        ),
        None if root[LATENCY] is None else f"{root[LATENCY]:,} ms",
        "cost not known" if root["cost"] is None else cost,
    ]
    return " · ".join(filter(None, facts))


def _differences(root: dict[str, Any], shown: int) -> Iterator[str]:
    if not shown:
        yield "The source has no spans of this trace: it holds only a summary, or they were deleted."
    elif root["span_count"] not in (None, shown):
        yield f"The snapshot counted {root['span_count']:,} spans, and the source now has {shown:,}."
    if shown and root["cost"] and root["cost"] != sum(call["cost_usd"] or 0 for call in root["calls"]):
        yield "The cost is not the sum of these calls: a total on the root, or `cost_states`, decides it."
