"""The tables that users have, by the column lists of the collector's exporter (v0.165.0) and Langfuse."""

_OTEL_DDL = """CREATE TABLE {{table}} (
    Timestamp DateTime64(9) CODEC(Delta, ZSTD(3)), TraceId String {zstd}, SpanId String {zstd},
    ParentSpanId String {zstd}, TraceState String {zstd}, SpanName LowCardinality(String) {zstd},
    SpanKind LowCardinality(String) {zstd}, ServiceName LowCardinality(String) {zstd},
    ResourceAttributes {bag} {zstd}, ScopeName String {zstd}, ScopeVersion String {zstd},
    SpanAttributes {bag} {zstd}, Duration UInt64 {zstd}, StatusCode LowCardinality(String) {zstd},
    StatusMessage String {zstd},
    Events Nested (Timestamp DateTime64(9), Name LowCardinality(String), Attributes {bag}) {zstd},
    Links Nested (TraceId String, SpanId String, TraceState String, Attributes {bag}) {zstd},
    {extra}, INDEX duration Duration TYPE minmax GRANULARITY 1
) ENGINE = MergeTree PARTITION BY toDate(Timestamp) ORDER BY (ServiceName, SpanName, toDateTime(Timestamp))"""

OTEL_MAP_DDL = _OTEL_DDL.format(
    zstd="CODEC(ZSTD(3))",
    bag="Map(LowCardinality(String), String)",
    extra="INDEX trace_id TraceId TYPE bloom_filter(0.001) GRANULARITY 1, "
    "INDEX attribute_keys mapKeys(SpanAttributes) TYPE bloom_filter(0.01) GRANULARITY 1",
)
OTEL_JSON_DDL = _OTEL_DDL.format(
    zstd="CODEC(ZSTD(3))",
    bag="JSON",
    extra="ResourceAttributesKeys Array(LowCardinality(String)), "
    "SpanAttributesKeys Array(LowCardinality(String))",
)
