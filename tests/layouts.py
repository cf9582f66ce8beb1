"""The tables that users have, by the columns of the collector's exporter (v0.165.0) and each store."""

import json
from datetime import UTC, datetime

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
# Before 2024: no Scope columns, a signed Duration, another sort key.
OTEL_OLD_DDL = """CREATE TABLE {table} (
    Timestamp DateTime64(9), TraceId String, SpanId String, ParentSpanId String, TraceState String,
    SpanName LowCardinality(String), SpanKind LowCardinality(String), ServiceName LowCardinality(String),
    ResourceAttributes Map(LowCardinality(String), String),
    SpanAttributes Map(LowCardinality(String), String),
    Duration Int64, StatusCode LowCardinality(String), StatusMessage String,
    Events Nested (Timestamp DateTime64(9), Name LowCardinality(String),
        Attributes Map(LowCardinality(String), String))
) ENGINE = MergeTree PARTITION BY toDate(Timestamp)
ORDER BY (ServiceName, SpanName, toUnixTimestamp(Timestamp), TraceId)"""
CLICKSTACK_DDL = _OTEL_DDL.format(
    zstd="",
    bag="Map(LowCardinality(String), String)",
    extra="`__hdx_materialized_rum.sessionId` String MATERIALIZED ResourceAttributes['rum.sessionId'], "
    "SampleRate UInt64 MATERIALIZED greatest(toUInt64OrZero(SpanAttributes['SampleRate']), 1), "
    "SpanAttributeItems Array(String) ALIAS arrayMap((k, v) -> concat(k, '=', v), "
    "mapKeys(SpanAttributes), mapValues(SpanAttributes))",
)

_LANGFUSE_DDL = """CREATE TABLE {{table}} (
    project_id String, name String, environment LowCardinality(String) DEFAULT 'default', {columns},
    event_ts DateTime64({digits}), is_deleted UInt8
) ENGINE = ReplacingMergeTree(event_ts, is_deleted) PARTITION BY toYYYYMM({time})
ORDER BY (project_id, {key})"""
_DETAILS = """provided_usage_details Map(LowCardinality(String), UInt64),
    usage_details Map(LowCardinality(String), UInt64),
    provided_cost_details Map(LowCardinality(String), Decimal64(12)),
    cost_details Map(LowCardinality(String), Decimal64(12)),
    completion_start_time Nullable(DateTime64(3)), prompt_version Nullable(UInt16),
    model_parameters Nullable(String),
    trace_id String, type LowCardinality(String), level LowCardinality(String)"""
_METADATA = "metadata Map(LowCardinality(String), String)"


def _texts(names, dtype="Nullable(String)"):
    return ", ".join(f"{name} {dtype}" for name in names.split())


LANGFUSE_DDL = {
    "traces": _LANGFUSE_DDL.format(
        columns=f"id String, timestamp DateTime64(3), tags Array(String), {_METADATA}, "
        + _texts("user_id session_id release version input output"),
        digits=3,
        time="timestamp",
        key="toDate(timestamp), id",
    ),
    "observations": _LANGFUSE_DDL.format(
        columns=f"id String, start_time DateTime64(3), end_time Nullable(DateTime64(3)), {_METADATA}, "
        f"{_DETAILS}, total_cost Nullable(Decimal64(12)), "
        + _texts("parent_observation_id status_message version input output provided_model_name"),
        digits=3,
        time="start_time",
        key="type, toDate(start_time), id",
    ),
    "scores": _LANGFUSE_DDL.format(
        columns=f"id String, timestamp DateTime64(3), value Float64, data_type String, {_METADATA}, "
        + _texts("trace_id observation_id session_id comment string_value"),
        digits=3,
        time="timestamp",
        key="toDate(timestamp), name, id",
    ),
    "events_full": _LANGFUSE_DDL.format(
        columns=f"start_time DateTime64(6), end_time Nullable(DateTime64(6)), is_app_root Bool, {_DETAILS}, "
        "total_cost Decimal(18, 12) ALIAS cost_details['total'], "
        + _texts("tags metadata_names metadata_values", "Array(String)")
        + ", "
        + _texts(
            "span_id parent_span_id trace_name version release user_id session_id status_message", "String"
        )
        + ", "
        + _texts("provided_model_name input output service_name scope_name ingestion_api_key", "String"),
        digits=6,
        time="start_time",
        key="toStartOfMinute(start_time), xxHash32(trace_id), span_id, start_time",
    ),
}


def time_text(nanoseconds):
    seconds, rest = divmod(nanoseconds, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{rest:09}Z"


def _text(value):
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _as_texts(attributes):
    return {key: _text(value) for key, value in attributes.items()}


def otel_row(span, typed=False, old=False):
    """A span of tests/otlp.py as the exporter writes it."""
    bag = dict if typed else _as_texts
    return {
        "Timestamp": time_text(span.start_ns),
        "TraceId": span.trace_id,
        "SpanId": span.span_id,
        "ParentSpanId": span.parent_id,
        "TraceState": span.trace_state,
        "SpanName": span.name,
        "SpanKind": f"SPAN_KIND_{span.kind.upper()}" if old else span.kind.title(),
        "ServiceName": span.resource.get("service.name", ""),
        "ResourceAttributes": bag(span.resource),
        "ScopeName": span.scope,
        "SpanAttributes": bag(span.attributes),
        "Duration": span.duration_ns if old else span.duration_ns % 2**64,
        "StatusCode": f"STATUS_CODE_{span.status.upper()}" if old else span.status.title(),
        "Events.Timestamp": [time_text(span.start_ns) for _ in span.events],
        "Events.Name": [name for name, _ in span.events],
        "Events.Attributes": [bag(attributes) for _, attributes in span.events],
    }


def write_otel(server, spans, ddl=OTEL_MAP_DDL, table="otel_traces"):
    """Creates and fills a table in a database of tests/servers.py."""
    server.run(ddl.format(table=server.table(table)))
    server.insert(table, [otel_row(span, "JSON" in ddl, ddl == OTEL_OLD_DDL) for span in spans])


def create_langfuse(server):
    for name, ddl in LANGFUSE_DDL.items():
        server.run(ddl.format(table=server.table(name)))
        server.run(f"SYSTEM STOP MERGES {server.table(name)}")


def langfuse_row(span, version, **changes):
    """An OpenTelemetry span as Langfuse keeps it: usage and content in columns, the rest in the metadata."""
    rest = dict(span.attributes)
    model = rest.pop("gen_ai.request.model", None)
    cached = rest.pop("gen_ai.usage.cache_read.input_tokens", 0)
    usage = {
        side: rest.pop(key) for side in ("input", "output") if (key := f"gen_ai.usage.{side}_tokens") in rest
    }
    if usage:
        usage |= {"total": sum(usage.values()), "input": usage["input"] - cached}
        usage |= {"input_cached_tokens": cached} if cached else {}
    cost = rest.pop("gen_ai.usage.cost", None)
    row = {
        "project_id": "shop",
        "trace_id": span.trace_id,
        "name": span.name,
        "type": "GENERATION" if model else "SPAN",
        "level": "ERROR" if span.status == "error" else "DEFAULT",
        "start_time": time_text(span.start_ns),
        "end_time": time_text(span.end_ns),
        "event_ts": "2026-06-10T00:00:00Z",
        "provided_model_name": model,
        "usage_details": usage,
        "cost_details": {} if cost is None else {"input": cost, "total": cost},
        **{side: _text(rest.pop(f"{side}.value")) for side in ("input", "output") if f"{side}.value" in rest},
    }
    metadata = {"attributes": rest, "resourceAttributes": span.resource}
    if version == 3:
        own = {
            "id": span.span_id,
            "parent_observation_id": span.parent_id or None,
            "metadata": _as_texts(metadata),
        }
        return row | own | {"total_cost": cost} | changes
    flat = {f"{place}.{key}": _text(value) for place, bag in metadata.items() for key, value in bag.items()}
    own = {
        "metadata_names": list(flat),
        "metadata_values": list(flat.values()),
        "ingestion_api_key": "pk-lf-key",
    }
    return row | own | {"span_id": span.span_id, "parent_span_id": span.parent_id} | changes


def langfuse_trace(span, **changes):
    """The v3 trace row that goes with a root."""
    times = {"timestamp": time_text(span.start_ns), "event_ts": "2026-06-10T00:00:00Z"}
    return {"project_id": "shop", "id": span.trace_id, "name": span.name} | times | changes


def write_langfuse(server, spans, version):
    create_langfuse(server)
    server.insert(
        "observations" if version == 3 else "events_full", [langfuse_row(span, version) for span in spans]
    )
    if version == 3:
        server.insert("traces", [langfuse_trace(span) for span in spans if not span.parent_id])


OTEL_LOGS_DDL = """CREATE TABLE {table} (
    Timestamp DateTime64(9), TimestampTime DateTime DEFAULT toDateTime(Timestamp), TraceId String,
    SpanId String,
    ServiceName LowCardinality(String), Body String, LogAttributes Map(LowCardinality(String), String),
    EventName String
) ENGINE = MergeTree PARTITION BY toDate(TimestampTime) ORDER BY (ServiceName, TimestampTime)"""

SIGNOZ_DDL = """CREATE TABLE {table} (
    ts_bucket_start UInt64, resource_fingerprint String, timestamp DateTime64(9), trace_id FixedString(32),
    span_id String, trace_state String, parent_span_id String, name LowCardinality(String), kind Int8,
    kind_string String, duration_nano UInt64, status_code Int16, status_message String,
    status_code_string String,
    attributes_string Map(LowCardinality(String), String),
    attributes_number Map(LowCardinality(String), Float64),
    attributes_bool Map(LowCardinality(String), Bool), resources_string Map(LowCardinality(String), String),
    events Array(String), has_error Bool, `resource_string_service$$name` LowCardinality(String)
        DEFAULT resources_string['service.name'], traceID FixedString(32) ALIAS trace_id
) ENGINE = MergeTree PARTITION BY toDate(timestamp)
ORDER BY (ts_bucket_start, resource_fingerprint, has_error, name, timestamp)"""


def signoz_row(span):
    def of(*kinds):
        return {key: value for key, value in span.attributes.items() if type(value) in kinds}

    return {
        "ts_bucket_start": span.start_ns // 10**9 // 1800 * 1800,
        "timestamp": time_text(span.start_ns),
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": span.parent_id,
        "name": span.name,
        "kind_string": span.kind.title(),
        "duration_nano": span.duration_ns % 2**64,
        "status_code": ("unset", "ok", "error").index(span.status),
        "status_code_string": span.status.title(),
        "attributes_string": _as_texts(of(str, list, dict)),
        "attributes_number": of(int, float),
        "attributes_bool": of(bool),
        "resources_string": _as_texts(span.resource),
        "events": [_text({"name": name, "attributeMap": _as_texts(own)}) for name, own in span.events],
    }


def write_signoz(server, spans):
    server.run(SIGNOZ_DDL.format(table=server.table("signoz_index_v3")))
    server.insert("signoz_index_v3", map(signoz_row, spans))


_OPIK_SHARED = """id FixedString(36), workspace_id String, project_id FixedString(36), name String,
    start_time DateTime64(9, 'UTC'), end_time {end}, input String, output String, metadata String,
    tags Array(String), error_info String, last_updated_at DateTime64(6, 'UTC'),
    environment LowCardinality(String),
    source Enum8('unknown' = 0, 'sdk' = 1, 'experiment' = 2, 'playground' = 3) {more}"""
OPIK_PROJECT = "0190babc-62a0-71d2-832a-0feffa4676eb"


def create_opik(server, moved=False):
    """`moved` is after Opik's change to its second generation of tables."""
    shared = _OPIK_SHARED.format(
        end="DateTime64(6, 'UTC')" if moved else "Nullable(DateTime64(9, 'UTC'))",
        more=", is_deleted UInt8" if moved else "",
    )
    own = {
        "traces": (f"{shared}, thread_id String", "id"),
        "spans": (
            f"""{shared}, trace_id FixedString(36), parent_span_id {"FixedString(36)" if moved else "String"},
            type Enum8('unknown' = 0, 'general' = 1, 'tool' = 2, 'llm' = 3, 'guardrail' = 4), model String,
            provider String, usage Map(String, Int32), total_estimated_cost Decimal(38, 12),
            ttft Nullable(Float64)""",
            "trace_id, id" if moved else "trace_id, parent_span_id, id",
        ),
        "feedback_scores": (
            """workspace_id String, project_id FixedString(36), entity_id FixedString(36), name String,
            entity_type Enum8('unknown' = 0, 'span' = 1, 'trace' = 2), category_name String,
            value Decimal(18, 9),
            last_updated_at DateTime64(9, 'UTC')""",
            "entity_type, entity_id, name",
        ),
    }
    for name, (columns, key) in own.items():
        server.run(
            f"CREATE TABLE {server.table(name)} ({columns}) ENGINE = ReplacingMergeTree(last_updated_at) "
            f"ORDER BY (workspace_id, project_id, {key})"
        )


def opik_row(span, **changes):
    """As Opik keeps an OpenTelemetry span: an attribute that it has no rule for goes into the input."""
    rest = dict(span.attributes)
    names = {
        "input_tokens": "prompt_tokens",
        "output_tokens": "completion_tokens",
        "cache_read.input_tokens": "cache_read.input_tokens",
    }
    usage = {name: rest.pop(key) for own, name in names.items() if (key := f"gen_ai.usage.{own}") in rest}
    model = rest.pop("gen_ai.request.model", "")
    return {
        "project_id": OPIK_PROJECT,
        "id": span.span_id,
        "trace_id": span.trace_id,
        "parent_span_id": span.parent_id,
        "name": span.name,
        "type": "llm" if model else "general",
        "start_time": time_text(span.start_ns),
        "end_time": time_text(span.end_ns),
        "last_updated_at": "2026-06-10T00:00:00Z",
        "model": model,
        "usage": usage,
        "total_estimated_cost": rest.pop("gen_ai.usage.cost", 0),
        "error_info": _text({"message": "It failed."}) if span.status == "error" else "",
        "output": _text({key: rest.pop(key) for key in list(rest) if key.startswith("output")}),
        "input": _text(rest),
        "metadata": _text(span.resource),
        "source": "sdk",
    } | changes


def write_opik(server, spans, moved=False):
    create_opik(server, moved)
    server.insert("spans", map(opik_row, spans))
    server.insert("traces", [opik_row(span, id=span.trace_id) for span in spans if not span.parent_id])
