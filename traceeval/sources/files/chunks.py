"""A file as chunks of whole messages, whatever its compression and framing."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from traceeval.errors import TraceevalError
from traceeval.sources.files.otlp import Unreadable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_MESSAGE_BYTES = 512 * 2**20
# Small, because fetching a trace again decodes every chunk that holds one of its spans.
CHUNK_BYTES = 2**16
HEAD_BYTES = 1024
CHUNK_ROWS = 64

BOM = b"\xef\xbb\xbf"
PARQUET = b"PAR1"
GZIP = b"\x1f\x8b"
ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame, or a skippable one
DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError)
CUT = "If it is still being written, read a finished copy; otherwise copy or export it again"

# Inside a JSON value a comma would stand here, so this is always the gap between two values.
BETWEEN_VALUES = re.compile(rb"[}\]][ \t\r]*+\n\s*+(?=(?:\xef\xbb\xbf)?[{\[])")
GAP_BYTES = 8  # how much of such a gap may lie on each side of its newline


class Chunk(NamedTuple):
    """Whole JSON values, or one length-prefixed message. `offset` counts after decompression.

    A Parquet file's rows are JSON lines, and its `offset` counts rows.
    """

    offset: int
    data: bytes


def is_protobuf(data: bytes) -> bool:
    # Field 1's tag is a newline, which JSON may start with too; field 2's tag is never in JSON.
    return data[:1] == b"\n" and b"\x12" in data[:HEAD_BYTES]


def is_framed(head: bytes) -> bool:
    """Whether this starts as the file exporter's messages do, with their length in four bytes."""
    return head[:1] < b"\t" and (head[4:5] in (b"\n", b"{") or bool(ZSTD.match(head, 4)))


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """The file's bytes, decompressed if need be. The content decides, as names are often wrong."""
    try:
        with io.BufferedReader(io.FileIO(path), CHUNK_BYTES) as file:
            magic = file.peek(4)
            decompress: Any = (
                gzip.open if magic.startswith(GZIP) else zstd.open if ZSTD.match(magic) else None
            )
            yield decompress(file) if decompress else file
    except DAMAGED:
        raise TraceevalError(f"{path}: the compressed file is cut short or damaged. {CUT}.") from None
    except OSError as error:
        raise TraceevalError(f"{path} cannot be read: {error.strerror}. Check the path and rights.") from None


def read_chunks(path: Path) -> Iterator[Chunk]:
    with opened(path) as stream:
        head = stream.peek(HEAD_BYTES)
        if head.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise TraceevalError(f"{path} is UTF-16 text. Save it as UTF-8.")
        if head.startswith(PARQUET):
            yield from (_lines(*batch) for batch in _batches(path, stream))
        else:
            yield from _frames(path, stream) if is_framed(head) else _values(path, stream, is_protobuf(head))


def reread_chunks(path: Path, places: Iterable[tuple[int, int]]) -> Iterator[Chunk]:
    """The chunks at these rising offsets, with these sizes."""
    with opened(path) as stream:
        if stream.peek(HEAD_BYTES).startswith(PARQUET):
            wanted = dict(places)
            yield from (_lines(offset, rows) for offset, rows in _batches(path, stream) if offset in wanted)
            return
        for offset, size in places:
            stream.seek(offset)
            yield Chunk(offset, stream.read(size))


def unpacked(data: bytes) -> bytes:
    """A chunk without the compression that the file exporter puts on each message."""
    if not ZSTD.match(data):
        return data
    try:
        data = zstd.open(io.BytesIO(data)).read(MAX_MESSAGE_BYTES + 1)
    except DAMAGED:
        raise Unreadable(f"the compressed message is damaged. {CUT}") from None
    if len(data) > MAX_MESSAGE_BYTES:
        raise Unreadable(_too_large())
    return data


def refusal(path: Path, offset: int, problem: object, lines_further: int = 0) -> TraceevalError:
    """The error for the chunk at `offset`. Lines are counted only now, which keeps reading quick."""
    with opened(path) as stream:
        head = stream.peek(HEAD_BYTES)
        if is_protobuf(head):
            return TraceevalError(f"{path}: {problem}.")
        if head.startswith(PARQUET):
            return TraceevalError(f"{path}, row {offset + lines_further + 1}: {problem}.")
        number = 1
        if is_framed(head):
            while stream.tell() + 4 < offset:
                stream.seek(int.from_bytes(stream.read(4)), io.SEEK_CUR)
                number += 1
            return TraceevalError(f"{path}, message {number}: {problem}.")
        for start in range(0, offset, CHUNK_BYTES):
            number += stream.read(min(CHUNK_BYTES, offset - start)).count(b"\n")
    return TraceevalError(f"{path}, line {number + lines_further}: {problem}.")


def _values(path: Path, stream: Any, binary: bool) -> Iterator[Chunk]:
    offset = 0
    buffer: Any = bytearray()
    while block := stream.read(CHUNK_BYTES):
        start = max(len(buffer) - GAP_BYTES, 0)
        buffer += block
        gap = None
        if not binary and (newline := buffer.rfind(b"\n", start, -GAP_BYTES)) >= 0:
            gap = BETWEEN_VALUES.search(buffer, newline - GAP_BYTES) or BETWEEN_VALUES.search(buffer, start)
        if not gap and len(buffer) > MAX_MESSAGE_BYTES:
            raise refusal(path, offset, _too_large())
        if gap:
            end = gap.end()
            rest = buffer[end:]
            del buffer[end:]
            yield Chunk(offset, buffer)
            offset, buffer = offset + end, rest
    if buffer:
        yield Chunk(offset, buffer)


def _frames(path: Path, stream: Any) -> Iterator[Chunk]:
    while prefix := stream.read(4):
        offset, size = stream.tell(), int.from_bytes(prefix)
        if size > MAX_MESSAGE_BYTES:
            raise refusal(path, offset, _too_large())
        data = stream.read(size)
        if len(prefix) < 4 or len(data) < size:
            raise refusal(path, offset, f"the file is cut short. {CUT}")
        yield Chunk(offset, data)


def _batches(path: Path, stream: Any) -> Iterator[tuple[int, pa.RecordBatch]]:
    offset = 0
    try:
        for rows in pq.ParquetFile(stream).iter_batches(CHUNK_ROWS):
            rows.validate(full=True)
            yield offset, rows
            offset += len(rows)
    except (OSError, pa.ArrowException):
        raise refusal(path, offset, "the Parquet file is cut short or damaged. Export it again") from None


def _lines(offset: int, rows: pa.RecordBatch) -> Chunk:
    # pandas' timestamps are no type that JSON's encoder knows.
    return Chunk(offset, msgspec.json.Encoder(enc_hook=str).encode_lines(rows.to_pylist()))


def _too_large() -> str:
    return (
        f"one line, JSON document or message is over the limit of {MAX_MESSAGE_BYTES // 2**20} MiB. "
        "Write the traces as JSON lines, with fewer spans on each"
    )
