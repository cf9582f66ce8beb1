"""SigNoz's span table, which is the collector's under other names, with a map for each type of value."""

import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.common.window import SECOND_NS
from traceeval.schema.settings import Settings
from traceeval.sources.batches import Scan
from traceeval.sources.otel.maps import OtelLayout, OtelTable
from traceeval.sources.stored import StoredTable

REQUIRED = {"timestamp", "trace_id", "span_id", "duration_nano", "attributes_string", "attributes_number"}
TABLES = ("distributed_signoz_index_v3", "signoz_index_v3")
_BUCKET_SECONDS = 1800
_MAP = "Map(String, String)"
_COLUMNS = {
    "Timestamp": "timestamp",
    "TraceId": "toString(trace_id)",
    "SpanId": "span_id",
    "ParentSpanId": "parent_span_id",
    "TraceState": "trace_state",
    "SpanName": "name",
    "SpanKind": "kind_string",
    "ServiceName": "resources_string['service.name']",
    "ScopeName": "attributes_string['otel.scope.name']",
    "Duration": "duration_nano",
    "StatusCode": "if(status_code = 2, 'error', 'unset')",
    "StatusMessage": "status_message",
    "ResourceAttributes": "resources_string",
    "SpanAttributes": f"mapConcat(CAST(attributes_string, '{_MAP}'), CAST(attributes_number, '{_MAP}'), "
    f"CAST(attributes_bool, '{_MAP}'))",
    "Events.Timestamp": "arrayMap(event -> fromUnixTimestamp64Nano(JSONExtractInt(event, 'timeUnixNano')), "
    "events)",
    "Events.Name": "arrayMap(event -> JSONExtractString(event, 'name'), events)",
    "Events.Attributes": f"arrayMap(event -> JSONExtract(event, 'attributeMap', '{_MAP}'), events)",
    "Bucket": "ts_bucket_start",
    "SpanAttributes.keys": "arrayConcat(attributes_string.keys, attributes_number.keys, "
    "attributes_bool.keys)",
    "ResourceAttributes.keys": "resources_string.keys",
    "Events.Attributes.keys": "arrayMap(event -> JSONExtractKeys(event, 'attributeMap'), events)",
}


class SignozLayout(OtelLayout):
    def __init__(self, table: StoredTable, settings: Settings) -> None:
        renamed = ", ".join(f"{text} AS `{name}`" for name, text in _COLUMNS.items())
        sql, columns = f"(SELECT {renamed} FROM {table.path})", dict.fromkeys(_COLUMNS, "")
        super().__init__(OtelTable(table.engine, sql, columns, lambda: table.parts("timestamp")), settings)

    def in_scan(self, rows: ir.Table, scan: Scan) -> ir.BooleanValue:
        """The table is sorted by the half hour."""
        since, until = (ch.to_integer(end) // SECOND_NS for end in scan)
        return super().in_scan(rows, scan) & ch.to_integer(rows.Bucket).between(
            since - _BUCKET_SECONDS, until
        )
