"""OTLP messages as flat arrays of checked, standard values. Every format passes through here."""

import base64
import re
from collections.abc import Container, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
import pyarrow as pa

from traceeval.sources.batches import LAST_YEAR
from traceeval.sources.files import otlp
from traceeval.sources.files.otlp import Unreadable

TEXT = pa.string()
END_NS = int(np.datetime64(str(LAST_YEAR + 1), "ns").astype(np.int64))

# In the order of their numbers in OTLP.
KINDS = ("Unspecified", "Internal", "Server", "Client", "Producer", "Consumer")
STATUSES = ("Unset", "Ok", "Error")

HEX_ID = re.compile(r"(?:0x)?([0-9a-fA-F]{32}|[0-9a-fA-F]{16}|0*)")
BASE64_ID = {32: re.compile(r"[\w+/-]{22}==", re.ASCII), 16: re.compile(r"[\w+/-]{11}=", re.ASCII)}

Flat = dict[str, pa.Array | np.ndarray]  # texts in Arrow; numbers in NumPy, which takes them faster


def flatten(chunks: Sequence[Sequence[otlp.Request]], only: Container[str] | None = None) -> Flat:
    """The spans of all traces, or of `only` these.

    The array `owner.field` has an entry per owner. Where the field is a list, that is its length.
    """
    groups_of = [[group for request in chunk for group in request.resource_spans] for chunk in chunks]
    groups = list(chain.from_iterable(groups_of))
    scopes = [scope for group in groups for scope in group.scope_spans]
    spans_of: list[Sequence[otlp.Span]] = [scope.spans for scope in scopes]
    if only is not None:
        spans_of = [[s for s in spans if _hex_id(s.trace_id, "traceId", 32) in only] for spans in spans_of]
    spans = list(chain.from_iterable(spans_of))
    events_of = [span.events for span in spans]
    events = list(chain.from_iterable(events_of))
    starts = [span.start_time_unix_nano for span in spans]
    if not all(starts):
        raise Unreadable("a span has no start time. Correct or remove it")
    if max(starts, default=0) >= END_NS:
        raise Unreadable(f"a span starts after the year {LAST_YEAR}. Correct or remove it")
    return {
        "chunk.resources": _lengths(groups_of),
        "resource.scopes": _lengths([group.scope_spans for group in groups]),
        "scope.name": pa.array([scope.scope.name for scope in scopes], TEXT),
        "scope.spans": _lengths(spans_of),
        "span.trace_id": _ids([span.trace_id for span in spans], "traceId", 32),
        "span.id": _ids([span.span_id for span in spans], "spanId", 16),
        "span.parent": _ids([span.parent_span_id for span in spans], "parentSpanId", 16, optional=True),
        "span.trace_state": pa.array([span.trace_state for span in spans], TEXT),
        "span.name": pa.array([span.name for span in spans], TEXT),
        "span.kind": _enum([span.kind for span in spans], KINDS, "kind", "SPAN_KIND_"),
        "span.start": _times(starts),
        "span.end": _times([span.end_time_unix_nano for span in spans]),
        "span.status": _enum([span.status.code for span in spans], STATUSES, "status code", "STATUS_CODE_"),
        "span.message": pa.array([span.status.message for span in spans], TEXT),
        "span.events": _lengths(events_of),
        "event.time": _times([event.time_unix_nano for event in events]),
        "event.name": pa.array([event.name for event in events], TEXT),
        **_attributes("resource", [group.resource.attributes for group in groups]),
        **_attributes("span", list(map(_with_dropped_counts, spans))),
        **_attributes("event", [event.attributes for event in events]),
    }


def _with_dropped_counts(span: otlp.Span) -> tuple[otlp.KeyValue, ...]:
    """Under the names that OpenTelemetry gives them in formats that have no field for them."""
    if not (span.dropped_attributes_count or span.dropped_events_count):
        return span.attributes
    counts = {"attributes": span.dropped_attributes_count, "events": span.dropped_events_count}
    return span.attributes + tuple(
        otlp.KeyValue(f"otel.dropped_{what}_count", otlp.AnyValue(str(count)))
        for what, count in counts.items()
        if count and count != "0"
    )


def _attributes(owner: str, lists: list[tuple[otlp.KeyValue, ...]]) -> Flat:
    pairs = list(chain.from_iterable(lists))
    texts = [pair.value.string_value for pair in pairs]
    types = bytearray(len(pairs))
    for at in [at for at, text in enumerate(texts) if text is None]:
        types[at], texts[at] = otlp.as_text(pairs[at].value)
    return {
        f"{owner}.attributes": _lengths(lists),
        f"{owner}_attribute.key": pa.array([pair.key for pair in pairs], TEXT),
        f"{owner}_attribute.value": pa.array(texts, TEXT),
        f"{owner}_attribute.type": np.frombuffer(types, np.uint8),
    }


def _ids(ids: list[str], field: str, digits: int, *, optional: bool = False) -> pa.Array:
    """Ids as lower-case hex. Most files have them so already, which is checked for all at once."""
    is_hex = not "".join(ids).encode().translate(None, b"0123456789abcdef")
    if not is_hex or set(map(len, ids)) - {digits, 0} or "0" * digits in ids:
        ids = [_hex_id(spelled, field, digits) for spelled in ids]
    if not optional and not all(ids):
        raise Unreadable(f"a span's {field} is missing or all zeros. Correct or remove the span")
    return pa.array(ids, TEXT)


@lru_cache(maxsize=256)
def _hex_id(spelled: str, field: str, digits: int) -> str:
    if BASE64_ID[digits].fullmatch(spelled):
        text = base64.urlsafe_b64decode(spelled).hex()
    elif (found := HEX_ID.fullmatch(spelled)) and len(found[1].lstrip("0")) <= digits:
        text = found[1].lower().lstrip("0").zfill(digits)
    else:
        raise Unreadable(
            f"a span's {field} is neither {digits} hex digits nor their base64, as OTLP requires. "
            "Write the ids in hex"
        )
    return text if text.strip("0") else ""


def _enum(values: list[int | str], names: tuple[str, ...], field: str, prefix: str) -> np.ndarray:
    known = {"": 0} | {key: at for at, name in enumerate(names) for key in (str(at), name.upper())}
    standard = {value: known.get(str(value).upper().removeprefix(prefix)) for value in set(values)}
    if None in standard.values():
        raise Unreadable(f"a span's {field} is none of {', '.join(names)} or their numbers. Correct it")
    return np.fromiter(map(standard.get, values), np.uint8, len(values))


def _times(nanoseconds: list[int]) -> np.ndarray:
    try:
        return np.fromiter(nanoseconds, np.int64, len(nanoseconds))
    except OverflowError:
        raise Unreadable("a time lies after the year 2262. Correct or remove the span") from None


def _lengths(lists: Sequence[Sequence[object]]) -> np.ndarray:
    return np.fromiter(map(len, lists), np.int64, len(lists))
