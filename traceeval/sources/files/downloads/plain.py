"""Plain JSON values as OTLP's typed ones."""

import re
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from traceeval.sources.files import otlp

Record = TypeVar("Record", bound=msgspec.Struct)

UNKNOWN_FIELDS = "Fields left out because their format does not define them"
_SPAN_KEYS = re.compile(rb'"(?:span_?id|traceid|resource_?spans)"\s*:', re.IGNORECASE)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def holds_spans(value: Any) -> bool:
    return bool(_SPAN_KEYS.search(msgspec.json.encode(value)))


def skip_field(value: Any, skipped: Counter[str]) -> None:
    if holds_spans(value):
        raise otlp.Unreadable(
            "there are spans in a field that the format does not define. Export them as OTLP"
        )
    skipped[UNKNOWN_FIELDS] += 1


def checked(members: Any, kind: type[Record], skipped: Counter[str]) -> Record:
    """An object as a record, with a count of the members that the record has no field for."""
    record = msgspec.convert(members, kind, strict=False)
    for name in members.keys() - kind.__struct_encode_fields__:
        skip_field(members[name], skipped)
    return record


def nanoseconds(time: datetime | None) -> int:
    """Since 1970, or 0 for none, as in OTLP. A time with no offset is UTC."""
    if time is None:
        return 0
    return max((time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000, 0)


def pairs(values: Mapping[str, Any] | None) -> tuple[otlp.KeyValue, ...]:
    return tuple([otlp.KeyValue(key, any_value(value)) for key, value in (values or {}).items()])


def any_value(value: Any) -> otlp.AnyValue:
    match value:
        case str():
            return otlp.AnyValue(string_value=value)
        case bool():
            return otlp.AnyValue(bool_value=value)
        case int():
            return otlp.AnyValue(int_value=value)
        case float() | Decimal():
            return otlp.AnyValue(double_value=float(value))
        case list():
            return otlp.AnyValue(array_value=otlp.ArrayValue(tuple(map(any_value, value))))
        case dict():
            return otlp.AnyValue(kvlist_value=otlp.KeyValueList(pairs(value)))
    return otlp.AnyValue()


def request(*spans: otlp.Span, resource: Mapping[str, Any] | None = None) -> otlp.Request:
    group = otlp.ResourceSpans(otlp.Resource(pairs(resource)), (otlp.ScopeSpans(spans=spans),))
    return otlp.Request((group,))
