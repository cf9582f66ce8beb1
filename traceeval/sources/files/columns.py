"""OTLP messages as rows of `otel_traces`. Every format passes through here, a column at a time."""

import base64
import re
from collections.abc import Container, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.sources.files import otlp
from traceeval.sources.files.otlp import Unreadable

TEXT = pa.string()
TIME = pa.timestamp("ns", "UTC")
MAP = pa.map_(TEXT, TEXT)
COLUMNS = {
    "Timestamp": TIME,
    "TraceId": TEXT,
    "SpanId": TEXT,
    "ParentSpanId": TEXT,
    "TraceState": TEXT,
    "SpanName": TEXT,
    "SpanKind": TEXT,
    "ServiceName": TEXT,
    "ResourceAttributes": MAP,
    "ScopeName": TEXT,
    "SpanAttributes": MAP,
    "Duration": pa.int64(),
    "StatusCode": TEXT,
    "StatusMessage": TEXT,
    "Events.Timestamp": pa.list_(TIME),
    "Events.Name": pa.list_(TEXT),
    "Events.Attributes": pa.list_(MAP),
    "AttributeTypes": MAP,
    "SpanBytes": pa.int64(),
}
SCHEMA = pa.schema([pa.field(name, kind, nullable=False) for name, kind in COLUMNS.items()])

# In the order of their numbers in OTLP.
KINDS = ("Unspecified", "Internal", "Server", "Client", "Producer", "Consumer")
STATUSES = ("Unset", "Ok", "Error")


class Content(NamedTuple):
    """Which values rows hold: those of the keys in `keep` and those in `blanks`, or with `full` all."""

    keep: pa.Array
    blanks: pa.Array
    full: bool

    @classmethod
    def of(cls, keep: Iterable[str], blanks: Iterable[str], *, full: bool) -> "Content":
        return cls(pa.array(sorted(keep), TEXT), pa.array(sorted(blanks), TEXT), full)


def to_table(
    requests: Sequence[otlp.Request], content: Content, only: Container[str] | None = None
) -> tuple[pa.Table, np.ndarray]:
    """The spans of all traces, or of `only` these, and for each the number of its request."""
    groups = [group for request in requests for group in request.resource_spans]
    scopes = [scope for group in groups for scope in group.scope_spans]
    spans = [span for scope in scopes for span in scope.spans]
    scope_of = _owners([len(scope.spans) for scope in scopes])
    trace_ids = _ids([span.trace_id for span in spans], "traceId", 32)
    if only is not None:
        rows = [row for row, trace_id in enumerate(trace_ids) if trace_id in only]
        spans, trace_ids, scope_of = [spans[r] for r in rows], [trace_ids[r] for r in rows], scope_of[rows]
    group_of = _owners([len(group.scope_spans) for group in groups])[scope_of]
    request_of = _owners([len(request.resource_spans) for request in requests])[group_of]

    events = [event for span in spans for event in span.events]
    event_offsets = _offsets([len(span.events) for span in spans])
    starts = _times([span.start_time_unix_nano for span in spans])
    if not starts.all():
        raise Unreadable("a span has no start time. Correct or remove it")
    names = pa.array([span.name for span in spans], TEXT)
    event_names = pa.array([event.name for event in events], TEXT)
    messages = pa.array([span.status.message for span in spans], TEXT)
    of_span = _attributes([span.attributes for span in spans], content)
    of_event = _attributes([event.attributes for event in events], content)
    of_resource = _attributes([group.resource.attributes for group in groups], content)
    event_bytes = _sums(_sizes(event_names) + of_event.sizes, event_offsets)
    columns = {
        "Timestamp": pa.array(starts, TIME),
        "TraceId": trace_ids,
        "SpanId": _ids([span.span_id for span in spans], "spanId", 16),
        "ParentSpanId": _ids([span.parent_span_id for span in spans], "parentSpanId", 16, optional=True),
        "TraceState": [span.trace_state for span in spans],
        "SpanName": names,
        "SpanKind": _enum([span.kind for span in spans], KINDS, "kind", "SPAN_KIND_"),
        "ServiceName": of_resource.service_names().take(group_of),
        "ResourceAttributes": of_resource.stored.take(group_of),
        "ScopeName": pa.array([scope.scope.name for scope in scopes], TEXT).take(scope_of),
        "SpanAttributes": of_span.stored,
        "Duration": _times([span.end_time_unix_nano for span in spans]) - starts,
        "StatusCode": _enum([span.status.code for span in spans], STATUSES, "status code", "STATUS_CODE_"),
        "StatusMessage": messages if content.full else pa.repeat("", len(spans)),
        "Events.Timestamp": pa.ListArray.from_arrays(
            event_offsets, pa.array(_times([event.time_unix_nano for event in events]), TIME)
        ),
        "Events.Name": pa.ListArray.from_arrays(event_offsets, event_names),
        "Events.Attributes": pa.ListArray.from_arrays(event_offsets, of_event.stored),
        "AttributeTypes": _types(of_span, of_resource, group_of),
        "SpanBytes": _sizes(names) + _sizes(messages) + of_span.sizes + event_bytes,
    }
    return pa.table(columns, SCHEMA), request_of


class _Attributes(NamedTuple):
    """The attributes of some spans, events or resources, one row each."""

    whole: pa.MapArray
    stored: pa.MapArray
    types: pa.MapArray
    sizes: np.ndarray

    def service_names(self) -> pa.Array:
        return pc.map_lookup(self.whole, "service.name", "first").fill_null("")


def _attributes(lists: list[tuple[otlp.KeyValue, ...]], content: Content) -> _Attributes:
    pairs = list(chain.from_iterable(lists))
    owners = _owners(list(map(len, lists)))
    keys = pa.array([pair.key for pair in pairs], TEXT)
    if (firsts := _first_of_each_key(owners, keys)) is not None:
        pairs, owners, keys = [pairs[at] for at in firsts], owners[firsts], keys.take(firsts)
    values = pa.array([pair.value.string_value for pair in pairs], TEXT)
    is_other = values.is_null()
    others = pc.indices_nonzero(is_other).to_numpy()
    described = [otlp.as_text(pairs[at].value) for at in others.tolist()]
    if described:
        values = pc.replace_with_mask(values, is_other, pa.array([text for _, text in described], TEXT))
    kept = pc.is_in(keys, content.keep)
    kinds = pa.array([kind for kind, _ in described], TEXT)
    typed = np.flatnonzero(kept.to_numpy(zero_copy_only=False)[others] & (_sizes(kinds) > 0))
    types = _map(owners[others[typed]], keys.take(others[typed]), kinds.take(typed), len(lists))
    stored = whole = _map(owners, keys, values, len(lists))
    if not content.full:
        # A value longer than every blank is none of them, and need not be hashed.
        short = pc.if_else(_sizes(values) <= _sizes(content.blanks).max(initial=0), values, "1")
        blanked = pc.if_else(pc.is_in(short, content.blanks), short, "1")
        stored = pa.MapArray.from_arrays(whole.offsets, keys, pc.if_else(kept, values, blanked))
    return _Attributes(whole, stored, types, _sums(_sizes(keys) + _sizes(values), whole.offsets.to_numpy()))


def _first_of_each_key(owners: np.ndarray, keys: pa.Array) -> np.ndarray | None:
    """The entries to keep if an owner repeats a key: the first, which a ClickHouse map also gives."""
    codes = owners * len(keys) + keys.dictionary_encode().indices.to_numpy()
    if np.diff(np.sort(codes)).all():
        return None
    return np.sort(np.unique(codes, return_index=True)[1])


def _types(of_span: _Attributes, of_resource: _Attributes, group_of: np.ndarray) -> pa.MapArray:
    """One map of types per span. Where both it and its resource type a key, the span's type stands."""
    if not len(of_resource.types.keys):
        return of_span.types
    both = (of_span.types, of_resource.types.take(group_of))
    owners = np.concatenate([_owners(np.diff(types.offsets)) for types in both])
    keys = pa.concat_arrays([types.keys for types in both])
    kinds = pa.concat_arrays([types.items for types in both])
    order = np.argsort(owners, kind="stable")
    if (firsts := _first_of_each_key(owners[order], keys.take(order))) is not None:
        order = order[firsts]
    return _map(owners[order], keys.take(order), kinds.take(order), len(group_of))


def _ids(ids: list[str], field: str, digits: int, *, optional: bool = False) -> list[str]:
    """Ids as lower-case hex. Most files have them so already, which is checked for all at once."""
    lengths = {digits, 0} if optional else {digits}
    is_hex = not "".join(ids).encode().translate(None, b"0123456789abcdef")
    if is_hex and set(map(len, ids)) <= lengths and "0" * digits not in ids:
        return ids
    standard = {spelled: _hex_id(spelled, field, digits) for spelled in set(ids)}
    if not optional and "" in standard.values():
        raise Unreadable(f"a span's {field} is missing or all zeros. Correct or remove the span")
    return [standard[spelled] for spelled in ids]


_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]{32}|[0-9a-fA-F]{16}|0*)")
_BASE64 = {32: re.compile(r"[\w+/-]{22}==", re.ASCII), 16: re.compile(r"[\w+/-]{11}=", re.ASCII)}


def _hex_id(spelled: str, field: str, digits: int) -> str:
    if _BASE64[digits].fullmatch(spelled):
        text = base64.urlsafe_b64decode(spelled).hex()
    elif (found := _HEX.fullmatch(spelled)) and len(found[1].lstrip("0")) <= digits:
        text = found[1].lower().lstrip("0").zfill(digits)
    else:
        raise Unreadable(
            f"a span's {field} is neither {digits} hex digits nor their base64, as OTLP requires. "
            "Write the ids in hex"
        )
    return text if text.strip("0") else ""


def _enum(values: list[int | str], names: tuple[str, ...], field: str, prefix: str) -> pa.Array:
    known = {"": 0} | {key: at for at, name in enumerate(names) for key in (str(at), name.upper())}
    try:
        numbers = {value: known[str(value).upper().removeprefix(prefix)] for value in set(values)}
    except KeyError:
        raise Unreadable(
            f"a span's {field} is none of {', '.join(names)} or their numbers. Correct it"
        ) from None
    return pa.array(names).take(np.fromiter(map(numbers.__getitem__, values), np.int8, len(values)))


def _times(nanoseconds: list[int]) -> np.ndarray:
    try:
        return np.array(nanoseconds, np.int64)
    except OverflowError:
        raise Unreadable("a time lies after the year 2262. Correct or remove the span") from None


def _map(owners: np.ndarray, keys: pa.Array, values: pa.Array, rows: int) -> pa.MapArray:
    return pa.MapArray.from_arrays(_offsets(np.bincount(owners, minlength=rows)), keys, values)


def _owners(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """For lists of these lengths laid end to end, the list that each item belongs to."""
    return np.repeat(np.arange(len(counts)), np.asarray(counts, np.int64))


def _offsets(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)


def _sizes(texts: pa.Array) -> np.ndarray:
    return pc.binary_length(texts).to_numpy().astype(np.int64)


def _sums(numbers: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([[0], np.cumsum(numbers)])[offsets])
