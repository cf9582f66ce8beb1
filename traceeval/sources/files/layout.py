"""Trace files, staged as `otel_traces` Parquet so that the same queries run on them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import ibis.expr.types as ir
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local, path_pattern
from traceeval.clickhouse.sql import quote
from traceeval.schema.mapping import BLANKS
from traceeval.schema.settings import Settings
from traceeval.schema.spans import ATTRIBUTES, KeysInUse
from traceeval.sources.base import Delivered, as_span, by_trace
from traceeval.sources.batches import Batch
from traceeval.sources.files import logs
from traceeval.sources.files.downloads import phoenix
from traceeval.sources.files.erasing import Eraser
from traceeval.sources.files.staging import TraceFiles
from traceeval.sources.otel.maps import OtelLayout, OtelTable
from traceeval.sources.otel.parquet import MAP, otel_columns, timed_part
from traceeval.sources.stored import Part
from traceeval.tail_policy.weights import Samplers

COLUMNS = otel_columns(MAP) | {"AttributeTypes": MAP, "SpanBytes": "Int64"}
_COMMON_NAMES = {
    "TraceId": "trace_id",
    "SpanId": "span_id",
    "ParentSpanId": "parent_id",
    "SpanName": "name",
    "ScopeName": "scope",
    "StatusMessage": "status_message",
    "Duration": "duration_ns",
    "SpanAttributes": "attributes",
    "Events.Name": "event_names",
    "Events.Attributes": "event_attributes",
}


class FileLayout(OtelLayout):
    """The staged files hold values only for the mapping's keys and `extra_keys`."""

    ids_per_read = None  # each read may pass over whole files

    def __init__(self, paths: Sequence[Path], settings: Settings, extra_keys: frozenset[str]) -> None:
        self.files = TraceFiles(paths, Eraser.of(settings.mapping()))
        mapping = settings.mapping()
        members = {f"{name}#{path}" for name, paths in mapping.members.items() for path in paths}
        whole = mapping.value_keys().difference(mapping.members)
        self.keep = whole | members | Samplers(settings).keys | extra_keys
        staged = self.files.stage(self.keep, BLANKS)
        structure = quote(", ".join(f"`{name}` {dtype}" for name, dtype in COLUMNS.items()))
        files = f"file({path_pattern(staged.parquet)}, Parquet, {structure})"

        def parts() -> list[Part]:
            return [timed_part(path.name, path) for path in staged.parquet]

        super().__init__(OtelTable(local(), files, COLUMNS, parts), settings)
        self.notes += staged.notes + [note for path in paths if (note := phoenix.limit_note(path))]

    def _carried(self, keys: KeysInUse | None) -> dict[str, ir.Value]:
        """With the types of values, which replaying a sampler needs."""
        return super()._carried(keys) | {"attribute_types": ch.sql("AttributeTypes", ATTRIBUTES)}

    def _text_bytes(self) -> ir.IntegerValue:
        return ch.to_integer(self.rows.SpanBytes)

    def content(self, batch: Batch) -> Iterator[Delivered]:
        for rows in self.files.read_traces(batch.trace_ids or (), self.keep, BLANKS):
            common = {name: rows[source] for source, name in _COMMON_NAMES.items()} | {
                "status": pc.ascii_lower(rows["StatusCode"]),
                "start_ns": rows["Timestamp"].cast(pa.int64()),
            }
            for trace_id, own in by_trace(pa.table(common)):
                yield Delivered(trace_id, list(map(as_span, logs.with_events(own))))
