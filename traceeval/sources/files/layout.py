"""Trace files, staged as `otel_traces` Parquet so that the same queries run on them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import ibis.expr.types as ir
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.clickhouse import fn, is_in, quote
from traceeval.clickhouse.engine import local, path_pattern
from traceeval.schema.mapping import BLANKS
from traceeval.schema.settings import Settings
from traceeval.schema.spans import KeysInUse
from traceeval.sources.base import Day, Span, whole
from traceeval.sources.files import TraceFiles
from traceeval.sources.otel.maps import OtelLayout
from traceeval.sources.otel.parquet import MAP, otel_columns, timed_part
from traceeval.sources.span_layout import by_trace, with_roles
from traceeval.tail_policy.weights import Samplers

COLUMNS = otel_columns(MAP) | {"AttributeTypes": MAP, "SpanBytes": "Int64"}
_COMMON_NAMES = {
    "TraceId": "trace_id",
    "SpanId": "span_id",
    "ParentSpanId": "parent_id",
    "SpanName": "name",
    "StatusMessage": "status_message",
    "Duration": "duration_ns",
    "SpanAttributes": "attributes",
    "Events.Name": "event_names",
    "Events.Attributes": "event_attributes",
}


class FileLayout(OtelLayout):
    """The staged files hold values only for the mapping's keys and `extra_keys`."""

    def __init__(self, paths: Sequence[Path], settings: Settings, extra_keys: frozenset[str]) -> None:
        self.files = TraceFiles(paths)
        self.keep = settings.mapping().value_keys() | Samplers(settings).keys | extra_keys
        staged = self.files.stage(self.keep, BLANKS)
        structure = quote(", ".join(f"`{name}` {dtype}" for name, dtype in COLUMNS.items()))
        table = f"file({path_pattern(staged.parquet)}, Parquet, {structure})"
        super().__init__(
            local(),
            settings,
            lambda: [timed_part(path.name, path) for path in staged.parquet],
            table,
            COLUMNS,
        )
        self.notes += staged.notes

    def carried(self, rows: ir.Table, keys: KeysInUse, content: bool) -> dict[str, ir.Value]:
        """With what replaying a sampler needs and staging would otherwise lose."""
        text_bytes = fn("toInt64", rows.SpanBytes, type="int64")
        return super().carried(rows, keys, content) | {
            "attribute_types": rows.AttributeTypes,
            "text_bytes": text_bytes,
        }

    def content(self, wanted: dict[Day, list[str]]) -> Iterator[tuple[str, list[Span]]]:
        trace_ids = [trace_id for ids in wanted.values() for trace_id in ids]
        days = list(wanted)
        reader = self.reader(
            whole(days), self.mapped_keys(days), lambda spans: is_in(spans.trace_id, trace_ids)
        )
        roles = self.engine.arrow(with_roles(reader, "trace_id", "span_id"))
        roles = roles.group_by(["trace_id", "span_id"]).aggregate([("role", "max"), ("call_like", "max")])
        known = _span_keys(roles["trace_id"], roles["span_id"])
        for rows in self.files.read_traces(trace_ids, self.keep, BLANKS):
            marks = roles.take(pc.index_in(_span_keys(rows["TraceId"], rows["SpanId"]), known))
            common = {name: rows[source] for source, name in _COMMON_NAMES.items()} | {
                "status": pc.ascii_lower(rows["StatusCode"]),
                "start_ns": rows["Timestamp"].cast(pa.int64()),
                "role": marks["role_max"].fill_null(0),
                "call_like": marks["call_like_max"].fill_null(False),
            }
            yield from by_trace(pa.table(common))


def _span_keys(trace_ids: pa.ChunkedArray, span_ids: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(trace_ids.cast(pa.string()), span_ids.cast(pa.string()), " ")
