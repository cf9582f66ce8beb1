"""Content by trace id. The snapshot says which spans count and which is the root; the source has the text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ibis.expr.types as ir
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.clickhouse.limits import within_limits
from traceeval.clickhouse.steps import Steps
from traceeval.common.window import MILLISECOND_NS
from traceeval.content.fields import FieldReader
from traceeval.schema.columns import LATENCY
from traceeval.schema.spans import COPY_ORDER, SUMMARY_KEY, KeysInUse, Span
from traceeval.snapshots.data import SnapshotData, of_traces
from traceeval.sources.base import Delivered, Layout, SpanLayout, valid_text
from traceeval.sources.batches import Batch, Scan
from traceeval.sources.log_events import carried_events

# The allocator keeps a freed reply for each of many threads, so the peak is some twenty times this.
BYTES_PER_READ = 8 * 2**20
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
    by_id, reader = {root["trace_id"]: root for root in roots}, FieldReader(layout.mapping)
    counted = _counted_spans(snapshot, roots)
    extent = pc.min_max(counted["start_ns"]).as_py()
    scan = Scan(extent["min"], extent["max"] + 1) if len(counted) else Scan()
    spans_of = grouped_rows(counted, "trace_key")

    batches = [Batch(Scan(), scan, tuple(by_id))]
    if isinstance(layout, SpanLayout) and layout.ids_per_read and roots[1:]:
        starts = {
            trace_id: [row["start_ns"] for row in spans_of(root["trace_key"])]
            for trace_id, root in by_id.items()
        }
        batches = list(_by_size(layout, batches[0], starts))

    for traces in within_limits(layout.content, batches, Batch.halves):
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


def _by_size(layout: SpanLayout, whole: Batch, starts: dict[str, list[int]]) -> Iterator[Batch]:
    """Batches of about BYTES_PER_READ of text, as a table's answer is held in memory whole."""
    steps = Steps(local())

    def measure(batch: Batch) -> list[dict[str, Any]]:
        with steps.batch(**batch.parameters):
            return steps.rows(_sizes, layout.spans(steps, KeysInUse(), batch.trace_ids, sizes=True))

    sizes = {
        row["trace_id"]: row["size"] for rows in within_limits(measure, [whole], Batch.halves) for row in rows
    }
    groups: list[list[str]] = [[]]
    held = 0
    for trace_id in starts:
        if groups[-1] and held + sizes.get(trace_id, 0) > BYTES_PER_READ:
            groups.append([])
            held = 0
        groups[-1].append(trace_id)
        held += sizes.get(trace_id, 0)
    for ids in groups:
        times = [start for trace_id in ids for start in starts[trace_id]]
        yield Batch(Scan(), Scan(min(times), max(times) + 1) if times else whole.scan, tuple(ids))


def _sizes(spans: ir.Table) -> ir.Table:
    return spans.group_by("trace_id").aggregate(size=spans.text_bytes.sum())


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
    rows: Iterable[dict[str, Any]], delivered: Delivered, reader: FieldReader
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


def _unlikeness(copy: Span, row: dict[str, Any], reader: FieldReader) -> tuple[Any, ...]:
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
