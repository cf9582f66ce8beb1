"""Jaeger's JSON download as OTLP."""

from typing import Any

import msgspec

from traceeval.sources.files import otlp

VALUE_FIELDS = {
    "string": "stringValue",
    "bool": "boolValue",
    "int64": "intValue",
    "float64": "doubleValue",
    "binary": "bytesValue",
}


class Tag(msgspec.Struct):
    key: str
    value: Any = None
    type: str = ""


class Reference(msgspec.Struct):
    traceID: str
    spanID: str
    refType: str = "CHILD_OF"


class Log(msgspec.Struct):
    timestamp: int = 0
    fields: list[Tag] | None = None


class Process(msgspec.Struct):
    serviceName: str = ""
    tags: list[Tag] | None = None


class Span(msgspec.Struct):
    traceID: str
    spanID: str
    startTime: int
    duration: int | None = None
    operationName: str = ""
    parentSpanID: str | None = None
    references: list[Reference] | None = None
    tags: list[Tag] | None = None
    logs: list[Log] | None = None
    processID: str = ""
    process: Process | None = None


class Trace(msgspec.Struct):
    spans: list[Span]
    processes: dict[str, Process] | None = None


def is_trace(document: dict[str, Any]) -> bool:
    return "spans" in document and ("processes" in document or "traceID" in document)


def to_otlp(document: dict[str, Any]) -> dict[str, Any]:
    trace = msgspec.convert(document, Trace, strict=False)
    return {"resourceSpans": [_resource_spans(span, trace.processes or {}) for span in trace.spans]}


def _resource_spans(span: Span, processes: dict[str, Process]) -> dict[str, Any]:
    process = span.process or processes.get(span.processID)
    if process is None:
        raise otlp.Unreadable("a span's processID is not among the processes. Download the trace again")
    tags = _by_key(span.tags)
    # Jaeger keeps these fields of a span as tags.
    status = _take(tags, "otel.status_code")
    if "error" in tags and str(tags["error"].value).lower() == "true":
        del tags["error"]
        status = "ERROR"
    scope = _take(tags, "otel.scope.name", "otel.library.name")
    _take(tags, "otel.scope.version", "otel.library.version")
    converted = {
        "traceId": span.traceID.zfill(32),
        "spanId": span.spanID.zfill(16),
        "parentSpanId": _parent(span).zfill(16),
        "name": span.operationName,
        "kind": _take(tags, "span.kind"),
        "traceState": _take(tags, "w3c.tracestate"),
        "startTimeUnixNano": span.startTime * 1000,
        "endTimeUnixNano": 0 if span.duration is None else (span.startTime + span.duration) * 1000,
        "status": {"code": status, "message": _take(tags, "otel.status_description")},
        "events": [_event(log) for log in span.logs or ()],
        "attributes": _attributes(tags),
    }
    resource = _by_key([Tag("service.name", process.serviceName), *(process.tags or ())])
    return {
        "resource": {"attributes": _attributes(resource)},
        "scopeSpans": [{"scope": {"name": scope}, "spans": [converted]}],
    }


def _parent(span: Span) -> str:
    """As in Jaeger: the first CHILD_OF within the trace, else the first FOLLOWS_FROM."""
    trace_id = span.traceID.zfill(32).lower()
    within = [link for link in span.references or () if link.traceID.zfill(32).lower() == trace_id]
    within.sort(key=lambda link: link.refType != "CHILD_OF")
    return within[0].spanID if within else span.parentSpanID or ""


def _event(log: Log) -> dict[str, Any]:
    fields = _by_key(log.fields)
    name = _take(fields, "event")
    return {"timeUnixNano": log.timestamp * 1000, "name": name, "attributes": _attributes(fields)}


def _by_key(tags: list[Tag] | None) -> dict[str, Tag]:
    first: dict[str, Tag] = {}
    for tag in tags or ():
        first.setdefault(tag.key, tag)
    return first


def _take(tags: dict[str, Tag], *keys: str) -> str:
    values = [tags.pop(key).value for key in keys if key in tags]
    return str(values[0] or "") if values else ""


def _attributes(tags: dict[str, Tag]) -> list[dict[str, Any]]:
    return [
        {"key": key, "value": {VALUE_FIELDS.get(tag.type.lower(), "stringValue"): tag.value}}
        for key, tag in tags.items()
    ]
