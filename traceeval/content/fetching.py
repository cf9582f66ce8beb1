"""Content by trace id. The snapshot says which spans count and which is the root; the source has the text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.limits import within_limits
from traceeval.common.window import MILLISECOND_NS
from traceeval.content.reading import ContentReader
from traceeval.schema.columns import LATENCY
from traceeval.schema.spans import COPY_ORDER, SUMMARY_KEY, Span
from traceeval.snapshots.data import SnapshotData, of_traces
from traceeval.sources.base import Delivered, Layout, SpanLayout, valid_text
from traceeval.sources.batches import Batch, Scan
from traceeval.sources.log_events import carried_events

_OF_ROOT = ("trace_id", "trace_key", "trace_start_ns", "root_span_id", "root_name", "outcome", LATENCY)
_OF_SPAN = ("span_id", "parent_span_id", "name", "kind", "start_ns", "duration_ns", "failed", "call_like")


@dataclass
class TraceSpans:
    trace_id: str
    spans: list[Span]
    """Each once, with its content, unmasked."""
    root: Span | None


def traces_with_content(snapshot: SnapshotData, trace_ids: Sequence[str]) -> Iterator[TraceSpans]:
    """Those of the snapshot's traces of which the source still has spans, in any order."""
    roots = of_traces(snapshot.rows.select(_OF_ROOT), trace_ids).sort_by("trace_start_ns")
    if not len(roots):
        return
    with snapshot.source.open() as layout:
        size = layout.ids_per_read or len(roots)
        for at in range(0, len(roots), size):
            yield from _fetched(snapshot, layout, roots.slice(at, size).to_pylist())


def _fetched(snapshot: SnapshotData, layout: Layout, roots: list[dict[str, Any]]) -> Iterator[TraceSpans]:
    by_id, reader = {root["trace_id"]: root for root in roots}, ContentReader(layout.mapping)
    counted = _counted_spans(snapshot, roots)
    extent = pc.min_max(counted["start_ns"]).as_py()
    scan = Scan(extent["min"], extent["max"] + 1) if len(counted) else Scan()
    spans_of = grouped_rows(counted, "trace_key")

    for traces in within_limits(layout.content, [Batch(Scan(), scan, tuple(by_id))], Batch.halves):
        for delivered in traces:
            root = by_id[delivered.trace_id]
            if isinstance(layout, SpanLayout):
                spans = list(_counted_copies(spans_of(root["trace_key"]), delivered, reader))
            else:
                spans = [_summary_span(root)]
            if spans:
                top = next((span for span in spans if span.span_id == (root["root_span_id"] or "")), None)
                if top:
                    top.attributes = delivered.root_attributes | top.attributes
                yield TraceSpans(delivered.trace_id, spans, top)


def grouped_rows(rows: pa.Table, key: str) -> Callable[[Any], list[dict[str, Any]]]:
    """From a key to its rows, in a table that is sorted by it. Only those become Python objects."""
    places, offset = {}, 0
    for each in pc.value_counts(rows[key]).to_pylist():
        places[each["values"]] = offset, each["counts"]
        offset += each["counts"]
    return lambda value: rows.slice(*places.get(value, (0, 0))).to_pylist()


def _counted_spans(snapshot: SnapshotData, roots: list[dict[str, Any]]) -> pa.Table:
    rows = snapshot.span_rows
    starts = Scan(roots[0]["trace_start_ns"], roots[-1]["trace_start_ns"] + 1)
    rows = rows.filter(
        starts.holds(rows.trace_start_ns), ch.is_in(rows.trace_key, [root["trace_key"] for root in roots])
    )
    chosen = rows.select("trace_key", *(valid_text(rows[name]).name(name) for name in _OF_SPAN))
    return snapshot.engine.arrow(chosen).sort_by("trace_key")


def _counted_copies(
    rows: Iterable[dict[str, Any]], delivered: Delivered, reader: ContentReader
) -> Iterator[Span]:
    """For each of the snapshot's spans, the copy that it counted."""
    copies: dict[object, list[Span]] = {}
    for span in delivered.spans:
        if SUMMARY_KEY not in span.attributes:
            copies.setdefault(span.span_id or (span.start_ns, span.duration_ns, span.name), []).append(span)
    logged = carried_events(delivered.spans)
    for row in rows:
        if own := copies.get(row["span_id"] or (row["start_ns"], row["duration_ns"], row["name"])):
            span = min(own, key=lambda copy: _unlikeness(copy, row, reader)) if own[1:] else own[0]
            facts = {name: row[name] for name in ("kind", "start_ns", "duration_ns", "call_like")}
            events = span.events + logged.get(span.span_id, [])
            yield replace(span, parent_id=row["parent_span_id"], events=events, **facts)


def _unlikeness(copy: Span, row: dict[str, Any], reader: ContentReader) -> tuple[Any, ...]:
    """Among copies that the snapshot's row does not tell apart, the order is the same for any source."""
    seen = (copy.start_ns, copy.duration_ns, copy.status == "error", copy.parent_id, copy.name)
    counted = tuple(row[name] for name in ("start_ns", "duration_ns", "failed", "parent_span_id", "name"))
    fields = [reader.text(copy, name) or "" for name in COPY_ORDER]
    events = [(name, sorted(attributes.items())) for name, attributes in copy.events]
    rest = (copy.status_message, sorted(copy.attributes.items()), events)
    return (
        seen != counted,
        any(fields) != row["call_like"],
        reader.text(copy, "input") is None,
        fields,
        seen,
        rest,
    )


def _summary_span(root: dict[str, Any]) -> Span:
    """A table with one row per trace has no spans, so its row stands for the root."""
    return Span(
        span_id=root["root_span_id"],
        parent_id="",
        name=root["root_name"] or "",
        status="error" if root["outcome"] == "terminal_error" else "unset",
        status_message="",
        start_ns=root["trace_start_ns"],
        duration_ns=-1 if root[LATENCY] is None else root[LATENCY] * MILLISECOND_NS,
    )
