"""OTLP's trace and log messages, which every file format is turned into, and their values as text."""

import base64
import math
from decimal import Decimal
from typing import Annotated, Any

import msgspec

MAX_NESTING = 64
TOO_DEEP = f"values are nested more than {MAX_NESTING} levels deep. Flatten them or store them as a string"

TYPES = ("string", "int", "double", "bool", "array", "map", "bytes")
STRING, INT, DOUBLE, BOOL, ARRAY, MAP, BYTES = range(len(TYPES))

Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_encode = msgspec.json.Encoder().encode


class Unreadable(Exception):
    """What is wrong and the remedy. The reader adds the file and line."""


class Message(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """Unknown fields fail, so that another spelling is never taken for a missing field.

    Fields typed `Any` are part of OTLP but have no column.
    """


class AnyValue(Message):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: bytes | None = None
    array_value: "ArrayValue | None" = None
    kvlist_value: "KeyValueList | None" = None


class KeyValue(Message):
    key: str = ""
    value: AnyValue = msgspec.field(default_factory=AnyValue)


class ArrayValue(Message):
    values: tuple[AnyValue, ...] = ()


class KeyValueList(Message):
    values: tuple[KeyValue, ...] = ()


class Event(Message):
    time_unix_nano: Nanoseconds = 0
    name: str = ""
    attributes: tuple[KeyValue, ...] = ()
    dropped_attributes_count: Any = None


class Status(Message):
    code: int | str = 0
    message: str = ""


class Span(Message):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str = ""
    name: str = ""
    kind: int | str = 0
    start_time_unix_nano: Nanoseconds = 0
    end_time_unix_nano: Nanoseconds = 0
    attributes: tuple[KeyValue, ...] = ()
    status: Status = msgspec.field(default_factory=Status)
    events: tuple[Event, ...] = ()
    trace_state: str = ""
    flags: Any = None
    links: Any = None
    dropped_attributes_count: Any = None
    dropped_events_count: Any = None
    dropped_links_count: Any = None


class Scope(Message):
    name: str = ""
    version: Any = None
    attributes: Any = None
    dropped_attributes_count: Any = None


class ScopeSpans(Message):
    scope: Scope = msgspec.field(default_factory=Scope)
    spans: tuple[Span, ...] = ()
    schema_url: Any = None


class Resource(Message):
    attributes: tuple[KeyValue, ...] = ()
    dropped_attributes_count: Any = None
    entity_refs: Any = None


class ResourceSpans(Message):
    resource: Resource = msgspec.field(default_factory=Resource)
    scope_spans: tuple[ScopeSpans, ...] = ()
    schema_url: Any = None


class LogRecord(Message):
    trace_id: str = ""
    span_id: str = ""
    event_name: str = ""
    time_unix_nano: Nanoseconds = 0
    observed_time_unix_nano: Nanoseconds = 0
    body: AnyValue = msgspec.field(default_factory=AnyValue)
    attributes: tuple[KeyValue, ...] = ()
    severity_number: Any = None
    severity_text: Any = None
    flags: Any = None
    dropped_attributes_count: Any = None


class ScopeLogs(Message):
    log_records: tuple[LogRecord, ...] = ()
    scope: Scope | None = None
    schema_url: Any = None


class ResourceLogs(Message):
    scope_logs: tuple[ScopeLogs, ...] = ()
    resource: Resource | None = None
    schema_url: Any = None


class Request(Message):
    resource_spans: tuple[ResourceSpans, ...] = ()
    resource_logs: tuple[ResourceLogs, ...] = ()
    resource_metrics: Any = None
    resource_profiles: Any = None


def log_request(*records: LogRecord) -> Request:
    return Request(resource_logs=(ResourceLogs((ScopeLogs(records),)),))


def as_text(value: AnyValue, depth: int = 0) -> tuple[int, str]:
    """A value's type and its text as the collector stores it (pcommon.Value.AsString)."""
    if value.int_value is not None:
        return INT, str(value.int_value)
    if value.double_value is not None:
        return DOUBLE, _double_text(value.double_value)
    if value.bool_value is not None:
        return BOOL, "true" if value.bool_value else "false"
    if value.array_value is not None:
        return ARRAY, "[" + ",".join([_json(item, depth + 1) for item in value.array_value.values]) + "]"
    if value.kvlist_value is not None:
        members = {pair.key: _json(pair.value, depth + 1) for pair in value.kvlist_value.values}
        return MAP, "{" + ",".join([f"{_quoted(key)}:{members[key]}" for key in sorted(members)]) + "}"
    if value.bytes_value is not None:
        return BYTES, base64.b64encode(value.bytes_value).decode()
    return STRING, ""


def _json(value: AnyValue, depth: int) -> str:
    if depth > MAX_NESTING:
        raise Unreadable(TOO_DEEP)
    if value.string_value is not None:
        return _quoted(value.string_value)
    kind, text = as_text(value, depth)
    # JSON has no NaN. The collector loses the whole value over one; here it becomes a string.
    return f'"{text}"' if kind == BYTES or text in _NOT_FINITE.values() else text or "null"


def _quoted(text: str) -> str:
    return _encode(text).decode().replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")


def _double_text(number: float) -> str:
    """The shortest digits that read back the same, with an exponent only below 1e-6 and from 1e21."""
    if not math.isfinite(number):
        return _NOT_FINITE[repr(number)]
    text = _encode(number).decode()  # the same digits as repr, but faster
    if "e" not in text:
        return text.removesuffix(".0")
    return f"{Decimal(text):f}" if 1e-6 <= abs(number) < 1e21 else f"{Decimal(text):e}"
