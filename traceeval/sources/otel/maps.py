"""The collector's `otel_traces` table, Map variant, in every generation of its spellings."""

from collections.abc import Callable, Sequence

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import TIMESTAMP, fn, identifier, is_in, sql, table_expression, when
from traceeval.clickhouse.engine import Engine
from traceeval.clickhouse.layers import project
from traceeval.schema.settings import Settings
from traceeval.schema.spans import BAG, SPAN_COLUMNS, KeysInUse
from traceeval.sources.base import Part, Scan
from traceeval.sources.span_layout import SpanLayout

REQUIRED = {"Timestamp", "TraceId", "SpanId", "ParentSpanId", "SpanName", "SpanAttributes", "Duration"}
# Columns that are taken as they are, where the table has them.
_PLAIN = {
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
_EMPTY = {
    "string": "''",
    BAG: "CAST(map(), 'Map(String, String)')",
    "array<string>": "emptyArrayString()",
    f"array<{BAG}>": "CAST([], 'Array(Map(String, String))')",
}
_KINDS = ["unspecified", "internal", "server", "client", "producer", "consumer"]
_STATUSES = ["unset", "ok", "error"]


class OtelLayout(SpanLayout):
    """`table` is the SQL that names the rows, and `columns` has ClickHouse's type of each column."""

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        parts: Callable[[], list[Part] | None],
        table: str,
        columns: dict[str, str],
    ) -> None:
        super().__init__(engine, settings, parts)
        self.columns = columns
        known = {source: SPAN_COLUMNS[name] for name, source in _PLAIN.items()} | {"Timestamp": TIMESTAMP}
        self.rows = table_expression(
            table, {name: known.get(name, "string") for name in columns}, engine, "spans"
        )

    def scanned(self, scan: Scan) -> ir.Table:
        return self.rows.filter(scan.covers(self.rows.Timestamp))

    def keys_in_use(self, scan: Scan) -> KeysInUse:
        rows = self.scanned(scan)
        # `.keys` reads the keys alone, where mapKeys() would read every prompt too.
        paths = {
            "span": ("SpanAttributes", "{}.keys"),
            "resource": ("ResourceAttributes", "{}.keys"),
            "event": ("Events.Attributes", "arrayFlatten(getSubcolumn({}, 'keys'))"),
        }
        found = {
            place: self.distinct_keys(scan, path.format(identifier(column)))
            for place, (column, path) in paths.items()
            if column in rows.columns
        }
        return KeysInUse(**found)

    def distinct_keys(self, scan: Scan, keys: str) -> frozenset[str]:
        query = self.scanned(scan).select(key=sql(f"toValidUTF8(arrayJoin({keys}))", "string")).distinct()
        return frozenset(self.engine.arrow(query)["key"].to_pylist())

    def spans(
        self, scan: Scan, keys: KeysInUse, trace_ids: Sequence[str] | None = None, content: bool = False
    ) -> ir.Table:
        rows = self.scanned(scan)
        if trace_ids is not None:
            # The column is compared as stored, so that its bloom filter is used.
            rows = rows.filter(is_in(rows.TraceId, sorted({*trace_ids, *map(str.upper, trace_ids)})))
        parent = fn("lower", rows.ParentSpanId)
        return project(
            rows,
            trace_id=fn("lower", rows.TraceId),
            span_id=fn("lower", rows.SpanId),
            parent_id=when(parent == "0" * 16, "", parent),
            kind=self._enum(rows, "SpanKind", "SPAN_KIND_", _KINDS),
            status=self._enum(rows, "StatusCode", "STATUS_CODE_", _STATUSES),
            start_ns=fn("toUnixTimestamp64Nano", fn("toDateTime64", rows.Timestamp, 9), type="int64"),
            # An end before the start was stored as an unsigned difference, which this turns negative again.
            duration_ns=fn("toInt64", rows.Duration, type="int64"),
            **self.carried(rows, keys, content),
        )

    def carried(self, rows: ir.Table, keys: KeysInUse, content: bool) -> dict[str, ir.Value]:
        return {
            name: rows[source]
            if source in rows.columns
            else sql(_EMPTY[SPAN_COLUMNS[name]], SPAN_COLUMNS[name])
            for name, source in _PLAIN.items()
        }

    @staticmethod
    def _enum(rows: ir.Table, column: str, old_prefix: str, names: list[str]) -> ir.StringValue:
        if column not in rows.columns:
            return ibis.literal(names[0])
        return fn("replaceOne", fn("lower", fn("toString", rows[column])), old_prefix.lower(), "")
