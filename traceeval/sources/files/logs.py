"""GenAI log records on their way to the spans that they belong to, which may be in any file.

A record is read as a row like a span's: it has its span's ids, one event, and the scope LOG_SCOPE.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from traceeval.schema.spans import SUMMARY_KEY
from traceeval.sources import log_events
from traceeval.sources.files import otlp
from traceeval.sources.files.downloads import plain

LOG_SCOPE = "traceeval.log_record"
NOT_GENAI = "Log records left out because they are not GenAI events"
WITHOUT_SPAN = "GenAI log records left out because their span is not in the files"
IDS = ["TraceId", "SpanId"]
EVENTS = ["Events.Timestamp", "Events.Name", "Events.Attributes"]


def as_rows(request: otlp.Request, skipped: Counter[str]) -> otlp.ResourceSpans:
    rows = []
    repeats: Counter[object] = Counter()
    for record in (r for group in request.resource_logs for of in group.scope_logs for r in of.log_records):
        attributes = {pair.key: _text(pair.value) for pair in reversed(record.attributes)}
        event = log_events.span_event(record.event_name, _text(record.body), attributes)
        if not event or not all(id_.strip("0x") for id_ in (record.trace_id, record.span_id)):
            skipped[WITHOUT_SPAN if event else NOT_GENAI] += 1
            continue
        name, values = event
        time = record.time_unix_nano or record.observed_time_unix_nano or 1
        # A user may say "yes" twice, under one time. Their number tells that from a repeated delivery.
        identity = (record.trace_id, record.span_id, time, name, *values.items())
        repeats[identity] += 1
        rows.append(
            otlp.Span(
                trace_id=record.trace_id,
                span_id=record.span_id,
                name=str(repeats[identity]),
                start_time_unix_nano=time,
                events=(otlp.Event(time, name, plain.pairs(values)),),
            )
        )
    return otlp.ResourceSpans(scope_spans=(otlp.ScopeSpans(otlp.Scope(LOG_SCOPE), tuple(rows)),))


def _text(value: otlp.AnyValue) -> str:
    return otlp.as_text(value)[1] if value.string_value is None else value.string_value


def is_record(rows: pa.Table | pa.RecordBatch) -> pa.BooleanArray:
    return pc.equal(rows["ScopeName"], LOG_SCOPE)


def with_events(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One trace's spans with their content, and after each one's own events its records, once, by time."""
    spans = [row for row in rows if row["scope"] != LOG_SCOPE]
    records: dict[str, dict[str, dict[str, Any]]] = {}
    for row in sorted((row for row in rows if row["scope"] == LOG_SCOPE), key=itemgetter("start_ns")):
        records.setdefault(row["span_id"], {}).setdefault(repr(row), row)
    for span in spans:
        for record in records.get(span["span_id"], {}).values():
            span["event_names"] += record["event_names"]
            span["event_attributes"] += record["event_attributes"]
    return spans


class Records:
    """The records in some staged files, without content, in the order of their spans' ids."""

    def __init__(self, staged: Sequence[Path]) -> None:
        self.staged = staged

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, pa.Table]:
        tables = [
            rows.filter(is_record(rows)).select([*IDS, *EVENTS])
            for path in self.staged
            for rows in row_groups(path, ["ScopeName", *IDS, *EVENTS])
        ]
        keys = np.concatenate(list(map(_keys, tables)))
        order = np.argsort(keys, kind="stable")
        return keys[order], pa.concat_tables(tables).select(EVENTS).take(order).combine_chunks()

    def of(self, spans: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """For each match, the span's row and the record's number."""
        keys, wanted = self._sorted[0], _keys(spans)
        first = np.searchsorted(keys, wanted, "left")
        counts = np.searchsorted(keys, wanted, "right") - first
        owners = np.repeat(np.arange(len(spans)), counts)
        return owners, np.arange(len(owners)) + (first - np.cumsum(counts) + counts)[owners]

    def __len__(self) -> int:
        return len(self._sorted[0])

    def content_of(self, numbers: np.ndarray) -> bytes:
        """What these records add to their spans, as bytes that change when it does."""
        events = self._sorted[1].take(numbers).combine_chunks()
        return self._sorted[0][numbers].tobytes() + b"".join(
            map(pa.RecordBatch.serialize, events.to_batches())
        )

    def added_to(self, spans: pa.Table) -> pa.Table:
        owners, numbers = self.of(spans)
        # A sampler's copy of a span has no content, and is never read for any.
        is_whole = np.asarray(pc.map_lookup(spans["SpanAttributes"], SUMMARY_KEY, "first").is_null())[owners]
        added = self._sorted[1].take(numbers[is_whole])
        owners = np.concatenate([pc.list_parent_indices(spans["Events.Name"]), owners[is_whole]])
        order = np.argsort(owners, kind="stable")
        offsets = np.searchsorted(owners[order], np.arange(len(spans) + 1)).astype(np.int32)
        for name in EVENTS:
            field = spans.field(name)
            items = pa.concat_arrays([rows[name].combine_chunks().flatten() for rows in (spans, added)])
            column = pa.ListArray.from_arrays(offsets, items.take(order), field.type)
            spans = spans.set_column(spans.column_names.index(name), field, column)
        return spans


def row_groups(path: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    with path.open("rb") as file:
        parquet = pq.ParquetFile(file)
        for number in range(parquet.num_row_groups):
            yield parquet.read_row_group(number, columns)


def spans_in(path: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    return (rows.filter(pc.invert(is_record(rows))) for rows in row_groups(path, columns))


def _keys(rows: pa.Table) -> np.ndarray:
    return np.array(pc.binary_join_element_wise(rows["TraceId"], rows["SpanId"], "").to_pylist(), "S48")
