"""A small builder of spans and OTLP JSON files."""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

MS = 10**6
HOUR = 3600 * 1000 * MS
DAY = 24 * HOUR
MIDNIGHT = int(datetime(2026, 6, 1, tzinfo=UTC).timestamp()) * 10**9
NOON = MIDNIGHT + 12 * HOUR
KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
STATUSES = ("unset", "ok", "error")


@dataclass
class Span:
    trace_id: str
    span_id: str
    parent_id: str = ""
    name: str = "span"
    start_ns: int = NOON
    duration_ns: int = 1000 * MS
    attributes: dict = field(default_factory=dict)
    kind: str = "internal"
    status: str = "unset"
    resource: dict = field(default_factory=lambda: {"service.name": "app"})
    scope: str = ""
    events: list = field(default_factory=list)  # of (name, attributes)
    trace_state: str = ""

    @property
    def end_ns(self):
        return self.start_ns + self.duration_ns


def hex_id(name, digits=32):
    """A number is written as it is, so ids keep their order; any other name is hashed."""
    if isinstance(name, int):
        return f"{name:0{digits}x}"
    return hashlib.sha256(name.encode()).hexdigest()[:digits]


def span(trace, id, parent=None, attributes=None, *, at=0, ms=1000, origin=NOON, **fields):
    """`span("t", 2, 1, {...}, at=10, ms=500)` is a child of span 1 that starts 10 ms after `origin`."""
    return Span(
        trace_id=hex_id(trace),
        span_id=hex_id(id, 16),
        parent_id="" if parent is None else hex_id(parent, 16),
        start_ns=origin + round(at * MS),
        duration_ns=round(ms * MS),
        attributes=attributes or {},
        **fields,
    )


def request(spans):
    """An ExportTraceServiceRequest as JSON, with the spans in their order."""
    return {
        "resourceSpans": [
            {
                "resource": {"attributes": _attributes(resource)},
                "scopeSpans": [{"scope": {"name": scope}, "spans": [_span(each) for each in group]}],
            }
            for (resource, scope), group in groupby(spans, lambda each: (each.resource, each.scope))
        ]
    }


def write(path, spans, per_line=500):
    """Writes JSON lines, as the collector's file exporter does, and returns the path."""
    path, spans = Path(path), list(spans)
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (request(spans[first : first + per_line]) for first in range(0, len(spans), per_line))
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def _span(span):
    return {
        "traceId": span.trace_id,
        "spanId": span.span_id,
        "parentSpanId": span.parent_id,
        "traceState": span.trace_state,
        "name": span.name,
        "kind": KINDS.index(span.kind),
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        "attributes": _attributes(span.attributes),
        "status": {"code": STATUSES.index(span.status)},
        "events": [
            {"name": name, "timeUnixNano": str(span.start_ns), "attributes": _attributes(attributes)}
            for name, attributes in span.events
        ],
    }


def _attributes(attributes):
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            # Protobuf's JSON writes NaN and Infinity as text.
            return {"doubleValue": value if abs(value) < float("inf") else json.dumps(value)}
        case list() | tuple():
            return {"arrayValue": {"values": [_value(item) for item in value]}}
        case dict():
            return {"kvlistValue": {"values": _attributes(value)}}
    return {"stringValue": str(value)}
