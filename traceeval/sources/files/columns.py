"""Flat arrays as rows of `otel_traces`, with or without their content."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.sources.files.flattening import KINDS, STATUSES, TEXT, Flat
from traceeval.sources.files.otlp import TYPES

TIME = pa.timestamp("ns", "UTC")
MAP = pa.map_(TEXT, pa.field("value", TEXT, nullable=False))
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
    "Events.Timestamp": pa.list_(pa.field("element", TIME, nullable=False)),
    "Events.Name": pa.list_(pa.field("element", TEXT, nullable=False)),
    "Events.Attributes": pa.list_(pa.field("element", MAP, nullable=False)),
    "AttributeTypes": MAP,
    "SpanBytes": pa.int64(),
}
SCHEMA = pa.schema([pa.field(name, kind, nullable=False) for name, kind in COLUMNS.items()])


_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
Members = dict[str, Any]
"""The names to keep in a JSON object. Each has None, or the Members to keep in its own value."""


class Content(NamedTuple):
    """Which values rows hold: those of the keys in `keep` and those in `blanks`, or with `full` all."""

    keep: pa.Array
    members: dict[str, Members]
    blanks: pa.Array
    full: bool

    @classmethod
    def of(cls, keep: Iterable[str], blanks: Iterable[str], *, full: bool) -> "Content":
        """`name#a.b` keeps that member of a JSON attribute."""
        keep = sorted(keep)
        paths = (key.partition("#") for key in keep)
        members = _members([name, *path.split(".")] for name, _, path in paths if path)
        parted = {name: own for name, own in members.items() if name not in keep}
        return cls(pa.array([*keep, *parted], TEXT), parted, pa.array(sorted(blanks), TEXT), full)


def _members(paths: Iterable[list[str]]) -> Members:
    rests: dict[str, list[list[str]]] = {}
    for first, *rest in paths:
        rests.setdefault(first, []).append(rest)
    return {name: _members(own) if all(own) else None for name, own in rests.items()}


def _only(document: str | msgspec.Raw, members: Members) -> dict[str, Any]:
    try:
        found = _decode_object(document)
    except (msgspec.DecodeError, RecursionError):
        return {}
    return {
        name: _only(found[name], own) if own else found[name]
        for name, own in members.items()
        if name in found
    }


def _with_only_members(keys: pa.Array, values: pa.Array, members: dict[str, Members]) -> pa.Array:
    is_document = pc.is_in(keys, pa.array(members, TEXT))
    if not is_document.true_count:
        return values
    documents = zip(keys.filter(is_document).to_pylist(), values.filter(is_document).to_pylist(), strict=True)
    texts = [msgspec.json.encode(_only(text, members[key])) for key, text in documents]
    return pc.replace_with_mask(values, is_document, pa.array(texts, TEXT))


def to_table(flats: Sequence[Flat], content: Content) -> tuple[pa.Table, np.ndarray]:
    """A row per span, and for each row the number of its chunk."""
    flat = {name: _joined([some[name] for some in flats]) for name in flats[0]}
    scope_of = _owners(flat["scope.spans"])
    resource_of = _owners(flat["resource.scopes"])[scope_of]
    of_resource, of_span, of_event = (_attributes(flat, o, content) for o in ("resource", "span", "event"))
    events = _offsets(flat["span.events"])
    event_bytes = _sums(_sizes(flat["event.name"]) + of_event.sizes, events)
    columns = {
        "Timestamp": pa.array(flat["span.start"], TIME),
        "TraceId": flat["span.trace_id"],
        "SpanId": flat["span.id"],
        "ParentSpanId": flat["span.parent"],
        "TraceState": flat["span.trace_state"],
        "SpanName": flat["span.name"],
        "SpanKind": pa.array(KINDS).take(flat["span.kind"]),
        "ServiceName": of_resource.service_names().take(resource_of),
        "ResourceAttributes": of_resource.stored.take(resource_of),
        "ScopeName": flat["scope.name"].take(scope_of),
        "SpanAttributes": of_span.stored,
        "Duration": flat["span.end"] - flat["span.start"],
        "StatusCode": pa.array(STATUSES).take(flat["span.status"]),
        "StatusMessage": flat["span.message"] if content.full else pa.repeat("", len(scope_of)),
        "Events.Timestamp": pa.ListArray.from_arrays(events, pa.array(flat["event.time"], TIME)),
        "Events.Name": pa.ListArray.from_arrays(events, flat["event.name"]),
        "Events.Attributes": pa.ListArray.from_arrays(events, of_event.stored),
        "AttributeTypes": _types(of_span, of_resource, resource_of),
        "SpanBytes": _sizes(flat["span.name"]) + _sizes(flat["span.message"]) + of_span.sizes + event_bytes,
    }
    return pa.table(columns, SCHEMA), _owners(flat["chunk.resources"])[resource_of]


class _Attributes(NamedTuple):
    """The attributes of some spans, events or resources, one row each."""

    whole: pa.MapArray
    stored: pa.MapArray
    types: pa.MapArray
    sizes: np.ndarray

    def service_names(self) -> pa.Array:
        return pc.map_lookup(self.whole, "service.name", "first").fill_null("")


def _attributes(flat: Flat, owner: str, content: Content) -> _Attributes:
    counts = flat[f"{owner}.attributes"]
    owners = _owners(counts)
    keys, values, types = (flat[f"{owner}_attribute.{field}"] for field in ("key", "value", "type"))
    if (firsts := _first_of_each_key(owners, keys)) is not None:
        owners, keys, values, types = (
            owners[firsts],
            keys.take(firsts),
            values.take(firsts),
            types.take(firsts),
        )
    kept = pc.is_in(keys, content.keep)
    typed = np.flatnonzero(np.asarray(kept) & (types > 0))
    stored = whole = _map(owners, keys, values, len(counts))
    if not content.full:
        # A value longer than every blank is none of them, and need not be hashed.
        short = pc.if_else(_sizes(values) <= _sizes(content.blanks).max(initial=0), values, "1")
        blanked = pc.if_else(pc.is_in(short, content.blanks), short, "1")
        texts = pc.if_else(kept, _with_only_members(keys, values, content.members), blanked)
        stored = pa.MapArray.from_arrays(whole.offsets, keys, texts)
    return _Attributes(
        whole,
        stored,
        types=_map(owners[typed], keys.take(typed), pa.array(TYPES).take(types[typed]), len(counts)),
        sizes=_sums(_sizes(keys) + _sizes(values), whole.offsets.to_numpy()),
    )


def _first_of_each_key(owners: np.ndarray, keys: pa.Array) -> np.ndarray | None:
    """The entries to keep if an owner repeats a key: the first, which a ClickHouse map also gives."""
    codes = owners * len(keys) + keys.dictionary_encode().indices.to_numpy()
    if np.diff(np.sort(codes)).all():
        return None
    return np.sort(np.unique(codes, return_index=True)[1])


def _types(of_span: _Attributes, of_resource: _Attributes, resource_of: np.ndarray) -> pa.MapArray:
    """One map of types per span. Where both it and its resource type a key, the span's type stands."""
    if not len(of_resource.types.keys):
        return of_span.types
    both = (of_span.types, of_resource.types.take(resource_of))
    owners = np.concatenate([_owners(np.diff(types.offsets)) for types in both])
    keys = pa.concat_arrays([types.keys for types in both])
    kinds = pa.concat_arrays([types.items for types in both])
    order = np.argsort(owners, kind="stable")
    if (firsts := _first_of_each_key(owners[order], keys.take(order))) is not None:
        order = order[firsts]
    return _map(owners[order], keys.take(order), kinds.take(order), len(resource_of))


def _joined(arrays: list[Any]) -> Any:
    return np.concatenate(arrays) if isinstance(arrays[0], np.ndarray) else pa.concat_arrays(arrays)


def _map(owners: np.ndarray, keys: pa.Array, values: pa.Array, rows: int) -> pa.MapArray:
    return pa.MapArray.from_arrays(_offsets(np.bincount(owners, minlength=rows)), keys, values)


def _owners(counts: np.ndarray) -> np.ndarray:
    """For lists of these lengths laid end to end, the list that each item belongs to."""
    return np.repeat(np.arange(len(counts)), counts)


def _offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)


def _sizes(texts: pa.Array) -> np.ndarray:
    return pc.binary_length(texts).to_numpy().astype(np.int64)


def _sums(numbers: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([[0], np.cumsum(numbers)])[offsets])
