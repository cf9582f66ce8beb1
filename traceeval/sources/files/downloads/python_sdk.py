"""What `to_json` and the console exporters of OpenTelemetry's Python SDK write."""

import re
from collections import Counter
from datetime import datetime
from typing import Any

import msgspec

from traceeval.sources.files import otlp
from traceeval.sources.files.downloads import plain

# The trace state is written as Python shows it: ['{key=ot, value=th:8}'].
_STATE_MEMBER = re.compile(r"\{key=([^,]+), value=([^,]*)\}['\"]")


class Context(msgspec.Struct):
    trace_id: str
    span_id: str
    trace_state: str = ""


class Status(msgspec.Struct):
    status_code: str
    description: str | None = None


class Event(msgspec.Struct):
    name: str
    timestamp: datetime
    attributes: dict[str, Any] | None = None


class Span(msgspec.Struct):
    name: str
    context: Context
    kind: str
    parent_id: str | None
    start_time: datetime | None
    end_time: datetime | None
    status: Status
    attributes: dict[str, Any] | None
    events: list[Event] | None = None
    resource: dict[str, Any] | None = None
    links: Any = None


class LogRecord(msgspec.Struct):
    body: Any
    trace_id: str
    span_id: str
    attributes: dict[str, Any] | None = None
    timestamp: datetime | None = None
    observed_timestamp: datetime | None = None
    event_name: str = ""


def is_span(members: dict[str, Any]) -> bool:
    return members.keys() >= {"context", "kind", "start_time"}


def is_log_record(members: dict[str, Any]) -> bool:
    return members.keys() >= {"body", "severity_number", "span_id"}


def span_to_otlp(members: dict[str, Any], skipped: Counter[str]) -> otlp.Request:
    span = plain.checked(members, Span, skipped)
    resource = span.resource or {}
    converted = otlp.Span(
        trace_id=span.context.trace_id,
        span_id=span.context.span_id,
        parent_span_id=span.parent_id or "",
        name=span.name,
        kind=span.kind.removeprefix("SpanKind."),
        start_time_unix_nano=plain.nanoseconds(span.start_time),
        end_time_unix_nano=plain.nanoseconds(span.end_time),
        attributes=plain.pairs(span.attributes),
        status=otlp.Status(span.status.status_code, span.status.description or ""),
        events=tuple(
            otlp.Event(plain.nanoseconds(event.timestamp), event.name, plain.pairs(event.attributes))
            for event in span.events or ()
        ),
        trace_state=",".join(map("=".join, _STATE_MEMBER.findall(span.context.trace_state))),
    )
    # Early releases wrote the resource's attributes with nothing around them.
    inner = resource.get("attributes")
    return plain.request(converted, resource=inner if isinstance(inner, dict) else resource)


def log_record_to_otlp(members: dict[str, Any]) -> otlp.Request:
    record = msgspec.convert(members, LogRecord)
    converted = otlp.LogRecord(
        trace_id=record.trace_id,
        span_id=record.span_id,
        event_name=record.event_name,
        time_unix_nano=plain.nanoseconds(record.timestamp),
        observed_time_unix_nano=plain.nanoseconds(record.observed_timestamp),
        body=plain.any_value(record.body),
        attributes=plain.pairs(record.attributes),
    )
    return otlp.log_request(converted)
