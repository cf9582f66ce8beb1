"""Chunks as OTLP messages. Standard OTLP JSON is decoded directly; the rest is respelled first."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from traceeval.sources.files import chunks, logs, otlp
from traceeval.sources.files.downloads import jaeger, langfuse, mlflow, others, phoenix, plain, python_sdk
from traceeval.sources.files.otlp import Request, Unreadable

# Decoded JSON takes several times its size, so a larger document is decoded piece by piece.
PIECE_BYTES = 2**20
MAX_PIECE_BYTES = 128 * 2**20

FORMATS = "OTLP, the Python SDK's JSON, or a download from Tempo, Jaeger, Langfuse, MLflow or Phoenix"
NOT_TRACES = f"this is not trace data in a known format. Give {FORMATS}"
# What a file holds besides spans is counted under the words of its note; other JSON under this name.
FOREIGN = "foreign"

FIELDS = [field for kind in otlp.Message.__subclasses__() for field in msgspec.structs.fields(kind)]
SPELLINGS = {field.encode_name.lower(): field.encode_name for field in FIELDS} | {
    "batches": "resourceSpans",
    "instrumentationlibraryspans": "scopeSpans",
    "instrumentationlibrary": "scope",
}
UNREAD = {field.encode_name for field in FIELDS if field.type is Any} - {"attributes"}
REQUEST_FIELDS = {field.encode_name for field in msgspec.structs.fields(Request)}
# The answers of Jaeger's API, of its version 3 and of version 2 of Tempo's; MLflow's search and artifact.
ENVELOPES = ("data", "result", "trace", "traces", "spans")
SPAN_HOLDERS = {"resourceSpans", "scopeSpans", "resourceLogs", "scopeLogs", "logRecords", *ENVELOPES}

# Half a surrogate pair is what JavaScript leaves when it cuts a string; Python writes a bare NaN.
SURROGATES = re.compile(rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F]..))")
BARE_NAN = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"?|(NaN|-?Infinity)')

_standard = msgspec.json.Decoder(Request | list[Request], strict=False)
_untyped = msgspec.json.Decoder(float_hook=Decimal)
_raw = msgspec.json.Decoder(Raw)


class Malformed(Unreadable):
    def __init__(self, problem: str, lines_before: int) -> None:
        super().__init__(problem)
        self.lines_before = lines_before


class TooLarge(Unreadable):
    def __init__(self, value: Any) -> None:
        super().__init__(
            f"one span, protobuf message or other value is over the limit of {MAX_PIECE_BYTES // 2**20} MiB. "
            "Shorten it, or export smaller batches"
        )
        self.opening = bytes(memoryview(value)[:PIECE_BYTES])


def decode(data: Any, skipped: Counter[str]) -> Iterator[tuple[list[Request], int]]:
    """A chunk's requests, about a megabyte at a time, and their size. `skipped` counts all but spans."""
    with explained(data):
        for requests, size in _decode(chunks.unpacked(data), skipped):
            for request in requests:
                if request.resource_logs:
                    request.resource_spans += (logs.as_rows(request, skipped),)
                if request.resource_metrics:
                    skipped["OTLP metric messages left out"] += 1
                if request.resource_profiles:
                    skipped["OTLP profile messages left out"] += 1
            yield requests, size


def documents(data: Any) -> Iterator[Any]:
    """A chunk's JSON values as plain objects, a large one in pieces."""
    for value in json_values(data):
        for piece, _ in split(value, PIECE_BYTES):
            yield _untyped.decode(_within_limit(piece))


def holds_telemetry(data: Any) -> bool:
    return any(requests for requests, _ in decode(data, Counter()))


@contextmanager
def explained(data: Any) -> Iterator[None]:
    """Turns the errors of decoding this chunk into words for its owner."""
    try:
        yield
    except msgspec.ValidationError as error:
        problem = re.sub(r"\[\d+\]|\$\.?", "", str(error))[:300]
        raise Unreadable(f"this is not valid trace data ({problem}). Correct it or export it again") from None
    except (UnicodeDecodeError, msgspec.DecodeError):  # the syntax has passed, which leaves the strings
        raise Unreadable("the text is not UTF-8. Save the file as UTF-8") from None
    except TooLarge as problem:  # its line is found here, as trying smaller pieces would copy it many times
        raise Malformed(str(problem), data.count(b"\n", 0, max(data.find(problem.opening), 0))) from None
    except RecursionError:
        raise Unreadable(otlp.TOO_DEEP) from None


def _decode(data: Any, skipped: Counter[str]) -> Iterator[tuple[list[Request], int]]:
    if chunks.is_protobuf(data):
        from traceeval.sources.files import protobuf  # slow to import, and seldom needed

        yield from protobuf.decode(bytes(_within_limit(data)))
    elif len(data) <= PIECE_BYTES and (requests := _decode_standard(data)) is not None:
        yield requests, len(data)
    else:
        for value in json_values(data):
            for piece, _ in split(value, PIECE_BYTES):
                requests = _decode_standard(_within_limit(piece))
                yield requests or list(_recognise(_untyped.decode(piece), skipped)), len(piece)


def _within_limit(piece: Any) -> Any:
    if len(piece) > MAX_PIECE_BYTES:
        raise TooLarge(piece)
    return piece


def _decode_standard(data: Any) -> list[Request] | None:
    try:
        values = _standard.decode_lines(data)
    except msgspec.DecodeError:
        return None
    return [request for value in values for request in (value if isinstance(value, list) else [value])]


def _recognise(document: Any, skipped: Counter[str]) -> Iterator[Request]:
    members = document if isinstance(document, dict) else {}
    if isinstance(document, list):
        for item in document:
            yield from _recognise(item, skipped)
    elif document == {} or REQUEST_FIELDS.intersection(map(_spelling, members)):
        yield msgspec.convert(_respelled(document, skipped), Request, strict=False)
    elif jaeger.is_trace(members):
        yield msgspec.convert(jaeger.to_otlp(members), Request, strict=False)
    elif python_sdk.is_span(members):
        yield python_sdk.span_to_otlp(members, skipped)
    elif python_sdk.is_log_record(members):
        yield python_sdk.log_record_to_otlp(members)
    elif mlflow.is_trace(members):
        yield mlflow.trace_to_otlp(members, skipped)
    elif mlflow.is_span(members):
        yield mlflow.span_to_otlp(members, skipped)
    elif phoenix.is_row(members):
        yield phoenix.to_otlp(members, skipped)
    elif langfuse.is_langfuse(members):
        raise langfuse.IsLangfuse("Langfuse's JSON cannot be read together with other trace files.")
    elif isinstance(document, str) and document.startswith("{") and _is_json(document.encode()):
        yield from _recognise(_untyped.decode(document), skipped)  # `to_json` gives text, which was dumped
    elif len(inside := [members[name] for name in ENVELOPES if members.get(name)]) == 1 and (
        not plain.holds_spans({**members, **dict.fromkeys(ENVELOPES)})
    ):
        if (members.get("errors") or members.get("status") == "PARTIAL") and plain.holds_spans(inside):
            raise Unreadable("the server marked this download as incomplete. Download it again")
        yield from _recognise(inside[0], skipped)
    elif (named := others.named(msgspec.json.encode(document))) or plain.holds_spans(document):
        raise Unreadable(named or NOT_TRACES)
    else:
        skipped[FOREIGN] += 1


@lru_cache(maxsize=1024)
def _spelling(name: str) -> str | None:
    return SPELLINGS.get(name.replace("_", "").lower())


def _respelled(members: dict[str, Any], skipped: Counter[str]) -> dict[str, Any]:
    """An object with OTLP's standard field names, and without nulls and unknown fields."""
    standard: dict[str, Any] = {}
    for name, value in members.items():
        field = _spelling(name)
        if value is None or value == []:
            continue
        if field is None:
            plain.skip_field(value, skipped)
            continue
        if field in standard:
            raise Unreadable(f"{field} is given twice, in two spellings. Keep one")
        kind = type(value)
        if kind is dict and field not in UNREAD:
            value = _respelled(value, skipped) if field != "attributes" else value
        elif kind is list and field not in UNREAD:
            value = [_respelled(item, skipped) if type(item) is dict else item for item in value]
        elif kind is Decimal:
            # A time written as 1.7e18 must not pass through a float.
            value = int(value) if field.endswith("UnixNano") and 0 <= value < 2**64 else float(value)
        standard[field] = value
    return standard


def json_values(text: Any) -> list[Raw]:
    """The JSON values in a text, still undecoded."""
    try:
        return _raw.decode_lines(text)
    except msgspec.DecodeError:
        text = repaired(text)
    try:
        return _raw.decode_lines(text)
    except msgspec.DecodeError as error:
        raise _malformed(text, str(error)) from None


def repaired(text: Any) -> Any:
    """The same lines without byte order marks and the two slips that JSON writers commonly make."""
    text = text if isinstance(text, bytearray) else bytearray(text)  # mended in place, as it may be large
    for found in re.finditer(chunks.BOM, text):
        if found.start() == 0 or text[found.start() - 1] == ord("\n"):
            text[found.start() : found.end()] = b"   "
    for found in SURROGATES.finditer(text):
        if found[1]:
            text[found.start() : found.end()] = rb"\ufffd"
    if b"NaN" in text or b"Infinity" in text:
        return BARE_NAN.sub(lambda found: b'"%b"' % found[1] if found[1] else found[0], text)
    return text


def _malformed(text: bytes, error: str) -> Malformed:
    byte = re.search(r"\(byte (\d+)\)", error)
    end = int(byte[1]) if byte else len(text.rstrip())
    # In JSON lines, a cut line may only trip the decoder on a later one.
    for pair in re.finditer(rb'^ {0,3}(\{"[^\n]*+)(?=\n\s*+(\{"[^\n]*+))', text, re.MULTILINE):
        if pair.start() <= end and _is_json(pair[2]) and not _is_json(pair[1]):
            end = pair.start()
            break
    # Other SDKs' console exporters print text that is not JSON from its first key on.
    if not re.match(rb'[\s{\[]*"', text) and (named := others.named(text[:PIECE_BYTES])):
        return Malformed(named, 0)
    if not re.match(rb"\s*[{\[]", text):
        return Malformed(NOT_TRACES, text.count(b"\n", 0, end))
    problem = (
        "the JSON is malformed. Correct or remove the line"
        if byte
        else f"the JSON is cut short. {chunks.CUT}"
    )
    return Malformed(problem, text.count(b"\n", 0, end))


def _is_json(line: bytes) -> bool:
    with suppress(msgspec.DecodeError):
        return bool(_raw.decode_lines(line))
    return False


def split(value: Any, size: int) -> Iterator[tuple[Any, Raw]]:
    """A JSON document as documents of the same shape, each with about `size` bytes of its spans.

    Beside each stands the first of the original text that only it holds.
    """
    opening = bytes(memoryview(value)[:1]) if len(value) > size else b""
    if opening == b"[":
        group: list[Raw] = []
        held = 0
        for item in msgspec.json.decode(value, type=list[Raw]):
            if group and held + len(item) > size:
                yield msgspec.json.encode(group), group[0]
                group, held = [], 0
            if len(item) > size:
                yield from ((b"[%b]" % piece, first) for piece, first in split(item, size))
            else:
                group.append(item)
                held += len(item)
        if group:
            yield msgspec.json.encode(group), group[0]
        return
    members = msgspec.json.decode(value, type=dict[str, Raw]) if opening == b"{" else {}
    holders = [name for name in members if (_spelling(name) or name) in SPAN_HOLDERS]
    if len(holders) != 1:
        yield _within_limit(value), value
        return
    for piece, first in split(members[holders[0]], size):
        yield msgspec.json.encode({**members, holders[0]: Raw(piece)}), first


def lines_before(problem: Unreadable, text: bytes, fault: Callable[[bytes], Unreadable | None]) -> int:
    """How many lines precede the smallest piece of a JSON text in which `fault` finds this problem."""

    def has_fault(piece: Any) -> bool:
        return str(fault(bytes(piece))) == str(problem)

    first: Any = b""
    # Text that is not JSON, or too deep to split, has no smaller piece to blame.
    with suppress(StopIteration, Malformed, RecursionError, UnicodeDecodeError, msgspec.DecodeError):
        text = repaired(text)
        culprit = first = next(filter(has_fault, json_values(text)))
        for size in (PIECE_BYTES, 2**16, 0):
            culprit, first = next(found for found in split(culprit, size) if has_fault(found[0]))
    return text.count(b"\n", 0, max(text.find(first), 0))
