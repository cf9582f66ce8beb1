"""MLflow's trace JSON, of versions 2 and 3."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec

from traceeval.sources.files import otlp
from traceeval.sources.files.downloads import plain

OWN_PREFIX = "mlflow."
# Release 3.5.0 wrote the trace's id as MLflow shows it.
_ID_PREFIX = re.compile(r"^(trace:/.*/|tr-)")
# Where MLflow's own exporters put what it knows of the whole trace.
TAG_PREFIX = "mlflow.traceTag."
METADATA_KEYS = {"mlflow.trace.user": "user.id", "mlflow.trace.session": "session.id"}


class Event(msgspec.Struct):
    name: str
    time_unix_nano: otlp.Nanoseconds = 0
    timestamp: otlp.Nanoseconds = 0  # version 2
    attributes: dict[str, Any] | None = None


class Status(msgspec.Struct):
    code: str = ""
    message: str | None = None


class Span(msgspec.Struct):
    trace_id: str
    span_id: str
    name: str
    start_time_unix_nano: otlp.Nanoseconds
    end_time_unix_nano: otlp.Nanoseconds | None
    attributes: dict[str, Any]
    status: Status
    parent_span_id: str | None = None
    kind: str = "INTERNAL"
    trace_state: str = ""
    events: list[Event] | None = None
    links: Any = None


class Info(msgspec.Struct):
    tags: dict[str, Any] = {}
    trace_metadata: dict[str, Any] = {}
    request_metadata: dict[str, Any] = {}  # version 2
    assessments: list[Any] | None = None


class Data(msgspec.Struct):
    spans: list[dict[str, Any]] | None = None
    request: Any = None  # version 2's copies of the root's input and output
    response: Any = None


class Trace(msgspec.Struct):
    info: Info
    data: dict[str, Any] | None


def is_trace(members: dict[str, Any]) -> bool:
    info = members.get("info")
    return "data" in members and isinstance(info, dict) and bool(info.keys() & {"trace_id", "request_id"})


def is_span(members: dict[str, Any]) -> bool:
    """As in `traces.json` among a trace's artifacts, which holds only the spans."""
    attributes = members.get("attributes")
    return isinstance(attributes, dict) and "mlflow.traceRequestId" in attributes


def trace_to_otlp(members: dict[str, Any], skipped: Counter[str]) -> otlp.Request:
    trace = plain.checked(members, Trace, skipped)
    spans = [_span(span, skipped) for span in plain.checked(trace.data or {}, Data, skipped).spans or ()]
    if not spans:
        skipped["MLflow traces left out because they were saved without their spans"] += 1
    for span in spans:
        if not span.parent_span_id:
            span.attributes += plain.pairs(_trace_attributes(trace.info))
            skipped["MLflow assessments left out"] += len(trace.info.assessments or ())
    return plain.request(*spans)


def span_to_otlp(members: dict[str, Any], skipped: Counter[str]) -> otlp.Request:
    return plain.request(_span(members, skipped))


def _trace_attributes(info: Info) -> dict[str, Any]:
    metadata = info.request_metadata | info.trace_metadata
    tags = {TAG_PREFIX + key: tag for key, tag in info.tags.items() if not key.startswith(OWN_PREFIX)}
    return tags | {key: metadata[name] for name, key in METADATA_KEYS.items() if name in metadata}


def _span(members: dict[str, Any], skipped: Counter[str]) -> otlp.Span:
    span = plain.checked(_as_version_3(members) if "context" in members else members, Span, skipped)
    return otlp.Span(
        trace_id=_ID_PREFIX.sub("", span.trace_id),
        span_id=span.span_id,
        parent_span_id=span.parent_span_id or "",
        name=span.name,
        kind=span.kind,
        start_time_unix_nano=span.start_time_unix_nano,
        end_time_unix_nano=span.end_time_unix_nano or 0,
        attributes=plain.pairs({key: _as_set(key, value) for key, value in span.attributes.items()}),
        status=otlp.Status(span.status.code, span.status.message or ""),
        events=tuple(
            otlp.Event(event.time_unix_nano or event.timestamp, event.name, plain.pairs(event.attributes))
            for event in span.events or ()
        ),
        trace_state=span.trace_state,
    )


def _as_version_3(members: dict[str, Any]) -> dict[str, Any]:
    names = {
        "parent_id": "parent_span_id",
        "start_time": "start_time_unix_nano",
        "end_time": "end_time_unix_nano",
    }
    span = {names.get(name, name): value for name, value in members.items()}
    span["status"] = {"code": span.pop("status_code", None), "message": span.pop("status_message", None)}
    ids = msgspec.convert(span.pop("context"), dict[str, str])
    return span | ids


def _as_set(key: str, value: Any) -> Any:
    """MLflow stores every value as JSON. Its own keys stay so, as its dialect expects."""
    if isinstance(value, str) and not key.startswith(OWN_PREFIX):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(value, type=str | bool | int | float | None)
    return value
