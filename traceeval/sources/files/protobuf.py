"""OTLP protobuf as the same messages that OTLP JSON gives."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from traceeval.sources.files import otlp

SPANS_AT_ONCE = 256


def decode(data: bytes) -> Iterator[tuple[list[otlp.Request], int]]:
    """A message's spans, some at a time, with their share of its size."""
    traces = _parse(TracesData, data)
    groups = traces.resource_spans if traces else ()
    scopes = [(group.resource, scope) for group in groups for scope in group.scope_spans]
    # A message does not say which signal it holds, but only a span has a fixed64 in field 7.
    if not any(span.start_time_unix_nano for _, scope in scopes for span in scope.spans):
        if logs := _wholly(LogsData, data):
            records = (r for group in logs.resource_logs for of in group.scope_logs for r in of.log_records)
            yield [otlp.log_request(*map(_log_record, records))], len(data)
            return
        if _wholly(MetricsData, data):
            yield [otlp.Request(resource_metrics=True)], len(data)
            return
        if not any(scope.spans for _, scope in scopes):
            raise otlp.Unreadable(
                "this is not OTLP protobuf, or is damaged or nested over 100 messages deep. Export it again"
            )
    span_bytes = len(data) // sum(len(scope.spans) for _, scope in scopes)
    for resource, scope in scopes:
        for first in range(0, len(scope.spans), SPANS_AT_ONCE):
            spans = tuple(map(_span, scope.spans[first : first + SPANS_AT_ONCE]))
            within = otlp.ScopeSpans(otlp.Scope(scope.scope.name), spans)
            group = otlp.ResourceSpans(otlp.Resource(_pairs(resource.attributes)), (within,))
            yield [otlp.Request((group,))], span_bytes * len(spans)


def _parse(signal: Any, data: bytes) -> Any:
    try:
        return signal.FromString(data)
    except DecodeError:
        return None


def _wholly(signal: Any, data: bytes) -> Any:
    """The message, if it has only fields of this signal."""
    if (message := _parse(signal, data)) is None:
        return None
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message if message.ByteSize() == size else None


def _log_record(record: Any) -> otlp.LogRecord:
    return otlp.LogRecord(
        trace_id=record.trace_id.hex(),
        span_id=record.span_id.hex(),
        event_name=record.event_name,
        time_unix_nano=record.time_unix_nano,
        observed_time_unix_nano=record.observed_time_unix_nano,
        body=_value(record.body),
        attributes=_pairs(record.attributes),
    )


def _span(span: Any) -> otlp.Span:
    events = [otlp.Event(e.time_unix_nano, e.name, _pairs(e.attributes)) for e in span.events]
    return otlp.Span(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_span_id=span.parent_span_id.hex(),
        name=span.name,
        kind=span.kind,
        start_time_unix_nano=span.start_time_unix_nano,
        end_time_unix_nano=span.end_time_unix_nano,
        attributes=_pairs(span.attributes),
        status=otlp.Status(span.status.code, span.status.message),
        events=tuple(events),
        trace_state=span.trace_state,
        dropped_attributes_count=span.dropped_attributes_count,
        dropped_events_count=span.dropped_events_count,
    )


def _pairs(pairs: Any) -> tuple[otlp.KeyValue, ...]:
    return tuple([otlp.KeyValue(pair.key, _value(pair.value)) for pair in pairs])


def _value(value: Any) -> otlp.AnyValue:
    field = value.WhichOneof("value")
    if field == "array_value":
        return otlp.AnyValue(array_value=otlp.ArrayValue(tuple(map(_value, value.array_value.values))))
    if field == "kvlist_value":
        return otlp.AnyValue(kvlist_value=otlp.KeyValueList(_pairs(value.kvlist_value.values)))
    if field in otlp.AnyValue.__struct_fields__:
        return otlp.AnyValue(**{field: getattr(value, field)})
    return otlp.AnyValue()
