"""The collector's `otel_traces` table, Map variant, in every generation of its spellings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import ibis
import ibis.expr.types as ir
import re2

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import Engine
from traceeval.clickhouse.sql import TIMESTAMP, identifier, quote
from traceeval.clickhouse.steps import Steps
from traceeval.schema.settings import Settings
from traceeval.schema.spans import SPAN_COLUMNS, KeysInUse
from traceeval.sources.base import CONTENT_COLUMNS, Delivered, SpanLayout, as_span, by_trace, valid_text
from traceeval.sources.batches import SCAN, Batch, Scan, in_shard
from traceeval.sources.stored import Part, StoredTable

REQUIRED = {"Timestamp", "TraceId", "SpanId", "ParentSpanId", "SpanName", "SpanAttributes", "Duration"}
SUMMARY_TABLE_SUFFIX = "_summaries"
# Columns that are taken as they are, where the table has them.
PLAIN = {
    "name": "SpanName",
    "status_message": "StatusMessage",
    "service": "ServiceName",
    "scope": "ScopeName",
    "trace_state": "TraceState",
    "attributes": "SpanAttributes",
    "resource": "ResourceAttributes",
    "event_names": "Events.Name",
    "event_attributes": "Events.Attributes",
}
PLACES = {"span": "SpanAttributes", "resource": "ResourceAttributes", "event": "Events.Attributes"}


@dataclass(frozen=True)
class OtelTable:
    engine: Engine
    sql: str
    """What follows FROM."""
    columns: dict[str, str]
    """ClickHouse's type of each."""
    parts: Callable[[], list[Part] | None]

    @staticmethod
    def stored(table: StoredTable, columns: dict[str, str]) -> "OtelTable":
        """With the sampler's content-free copies, if a table of them lies beside it."""
        summaries = table.beside(table.name + SUMMARY_TABLE_SUFFIX)
        if not summaries.columns():
            return OtelTable(table.engine, table.path, columns, table.parts)

        def parts() -> list[Part] | None:
            own, others = table.parts(), summaries.parts()
            return own and others and own + others

        both = quote(f"^{re2.escape(table.name)}({SUMMARY_TABLE_SUFFIX})?$")
        return OtelTable(table.engine, f"merge({quote(table.database)}, {both})", columns, parts)


class OtelLayout(SpanLayout):
    def __init__(self, table: OtelTable, settings: Settings) -> None:
        super().__init__(table.engine, settings)
        self.table = table
        known = {source: SPAN_COLUMNS[name] for name, source in PLAIN.items()} | {"Timestamp": TIMESTAMP}
        self.rows = self.engine.table_at(
            table.sql, {name: known.get(name, "string") for name in table.columns}
        )

    def parts(self) -> list[Part] | None:
        return self.table.parts()

    def scanned(self, scan: Scan, trace_ids: tuple[str, ...] | None, **columns: ir.Value) -> ir.Table:
        """The columns are named right on the table, as only there is a piece of a column read alone."""
        rows = self.rows.select("Timestamp", "TraceId", **columns)
        tests = [scan.covers(rows.Timestamp)]
        if trace_ids is not None:
            # The column is compared as stored, so that its bloom filter is used.
            tests.append(ch.is_in(rows.TraceId, sorted({*trace_ids, *map(str.upper, trace_ids)})))
        return rows.filter(tests)

    def keys_in_use(self, scan: Scan) -> KeysInUse:
        present = {place: column for place, column in PLACES.items() if column in self.rows.columns}
        return KeysInUse(**{place: self._distinct_keys(scan, column) for place, column in present.items()})

    def _distinct_keys(self, scan: Scan, column: str) -> frozenset[str]:
        return self._distinct(
            self.scanned(scan, None, keys=ch.sql(self._keys(column), "array<string>"))["keys"]
        )

    def _distinct(self, keys: ir.ArrayColumn) -> frozenset[str]:
        distinct = keys.unnest().name("key").as_table().distinct()
        return frozenset(
            self.engine.arrow(distinct.select(key=ch.valid_utf8(distinct.key)))["key"].to_pylist()
        )

    def _keys(self, column: str) -> str:
        # `.keys` reads the keys alone, where mapKeys() would read every prompt too.
        keys = identifier(f"{column}.keys")
        return f"arrayFlatten({keys})" if column == PLACES["event"] else keys

    def times(self, scan: Scan, trace_ids: tuple[str, ...] | None = None) -> ir.Table:
        return self.scanned(scan, trace_ids, **self._identity())

    def spans(
        self, steps: Steps, keys: KeysInUse, trace_ids: tuple[str, ...] | None = None, sizes: bool = False
    ) -> ir.Table:
        measured = {"text_bytes": self._text_bytes()} if sizes else {}
        spans = self.scanned(SCAN, trace_ids, **self._identity(), **self._carried(keys), **measured)
        return spans.filter(in_shard(spans.trace_id))

    def _text_bytes(self) -> ir.IntegerValue:
        whole = self._carried(None)
        names = ("name", "status_message", "attributes", "event_names", "event_attributes")
        return ch.to_integer(sum(_bytes_in(whole[name]) for name in names))

    def content(self, batch: Batch) -> Iterator[Delivered]:
        spans = self.scanned(batch.scan, batch.trace_ids, **self._identity(), **self._carried(None))
        rows = self.engine.arrow(spans.select(**{name: valid_text(spans[name]) for name in CONTENT_COLUMNS}))
        return (Delivered(trace_id, list(map(as_span, own))) for trace_id, own in by_trace(rows))

    def _identity(self) -> dict[str, ir.Value]:
        rows = self.rows
        parent = ch.lower_ascii(rows.ParentSpanId)
        return {
            "trace_id": ch.lower_ascii(rows.TraceId),
            "span_id": ch.lower_ascii(rows.SpanId),
            "parent_id": (parent == "0" * 16).ifelse("", parent),
            "span_kind": self._enum("SpanKind", "span_kind_", "unspecified"),
            "status": self._enum("StatusCode", "status_code_", "unset"),
            "start_ns": ch.to_nanoseconds(rows.Timestamp),
            # An end before the start was stored as an unsigned difference, which this turns negative again.
            "duration_ns": ch.to_integer(rows.Duration),
        }

    def _carried(self, keys: KeysInUse | None) -> dict[str, ir.Value]:
        """The other columns of the common span table: with at least these keys, or with all."""
        return {
            name: self.rows[source] if source in self.rows.columns else ch.empty(SPAN_COLUMNS[name])
            for name, source in PLAIN.items()
        }

    def _enum(self, column: str, old_prefix: str, default: str) -> ir.StringValue:
        if column not in self.rows.columns:
            return ibis.literal(default)
        return ch.lower_ascii(ch.to_text(self.rows[column])).replace(old_prefix, "")


def _bytes_in(value: ir.Value) -> ir.IntegerValue:
    dtype = value.type()
    if dtype.is_map():
        return _bytes_in(ch.map_keys(value)) + _bytes_in(ch.map_values(value))
    return ch.array_sum(ch.array_map(_bytes_in, value)) if dtype.is_array() else ch.byte_length(value)
