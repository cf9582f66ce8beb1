"""Files as tables of spans, or a refusal that names the file and line."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.common.progress import progress
from traceeval.errors import TraceevalError
from traceeval.sources.files import chunks, decoding, logs
from traceeval.sources.files.chunks import Chunk
from traceeval.sources.files.columns import SCHEMA, Content, to_table
from traceeval.sources.files.flattening import Flat, flatten
from traceeval.sources.files.otlp import Request, Unreadable

# Decoded objects are flattened while the processor's cache still holds them: twice as fast as later.
FLATTEN_BYTES = 3 * 2**16
TABLE_BYTES = 8 * 2**20

# Where each span came from, so that its content can be read again.
PLACE = ["ChunkFile", "ChunkOffset", "ChunkSize"]
STAGED_SCHEMA = pa.schema([*SCHEMA, *(pa.field(name, pa.int64(), nullable=False) for name in PLACE)])

CHANGED = "The trace files changed while they were being read. Run the step again."

Place = tuple[int, int, int]


class Found(msgspec.Struct):
    """What some files hold besides spans."""

    skipped: dict[str, int] = {}
    without_spans: list[int] = []
    has_log_records: bool = False


class Reader:
    def __init__(self, files: list[Path], content: Content, only: Container[str] | None = None) -> None:
        self.files = files
        self.content = content
        self.only = only
        self.skipped: Counter[str] = Counter()
        self.found = Found(skipped=self.skipped)
        self._foreign: dict[int, Place] = {}

    def everything(self) -> Iterator[pa.Table]:
        source = ((at, chunk) for at, file in enumerate(self.files) for chunk in chunks.read_chunks(file))
        with_spans: set[int] = set()
        for table in self._tables(progress(source, self.files[0].name, " chunks")):
            self.found.has_log_records |= bool(pc.any(logs.is_record(table)).as_py())
            with_spans.update(table["ChunkFile"].unique().to_pylist())
            # A file of other JSON is left out, but among spans such a line may be a damaged one.
            for at in sorted(with_spans & self._foreign.keys()):
                raise self._refusal([self._foreign[at]], refuse_foreign=True)
            yield table
        self.found.without_spans = sorted(set(range(len(self.files))) - with_spans)

    def at(self, places: Iterable[Place]) -> Iterator[pa.Table]:
        """The spans in these chunks, which must be in order."""
        return self._tables(self._reread(places))

    def _reread(self, places: Iterable[Place]) -> Iterator[tuple[int, Chunk]]:
        for at, within in groupby(places, key=lambda place: place[0]):
            for chunk in chunks.reread_chunks(self.files[at], (place[1:] for place in within)):
                yield at, chunk

    def _tables(self, source: Iterable[tuple[int, Chunk]]) -> Iterator[pa.Table]:
        places: list[Place] = []
        flats: list[Flat] = []
        decoded: list[list[Request]] = []
        to_flatten = to_join = 0
        for place, requests, size in self._decoded(source):
            places.append(place)
            decoded.append(requests)
            to_flatten += size
            if to_flatten >= FLATTEN_BYTES:
                flats.append(self._flat(decoded, places))
                decoded, to_flatten, to_join = [], 0, to_join + to_flatten
            if to_join >= TABLE_BYTES:
                yield self._table(flats, places)
                flats, places, to_join = [], [], 0
        yield self._table([*flats, self._flat(decoded, places)], places)

    def _decoded(self, source: Iterable[tuple[int, Chunk]]) -> Iterator[tuple[Place, list[Request], int]]:
        for at, chunk in source:
            place = (at, chunk.offset, len(chunk.data))
            try:
                for requests, size in decoding.decode(chunk.data, self.skipped):
                    if self.skipped.pop(decoding.FOREIGN, 0):
                        self._foreign.setdefault(at, place)
                    yield place, requests, size
            except decoding.Malformed as problem:
                raise chunks.refusal(self.files[at], chunk.offset, problem, problem.lines_before) from None
            except Unreadable:
                raise self._refusal([place]) from None

    def _flat(self, decoded: list[list[Request]], places: list[Place]) -> Flat:
        try:
            return flatten(decoded, self.only)
        except Unreadable:
            raise self._refusal(sorted(set(places[-len(decoded) :]))) from None

    def _table(self, flats: list[Flat], places: list[Place]) -> pa.Table:
        table, chunk_of = to_table(flats, self.content)
        origins = np.array(places, np.int64).reshape(-1, len(PLACE))[chunk_of]
        return pa.table([*table.columns, *origins.T], schema=STAGED_SCHEMA)

    def _refusal(self, places: list[Place], *, refuse_foreign: bool = False) -> TraceevalError:
        """The first fault in these chunks, traced to its line by trying ever smaller pieces."""

        def fault(data: bytes) -> Unreadable | None:
            skipped: Counter[str] = Counter()
            try:
                for requests, _ in decoding.decode(data, skipped):
                    flatten([requests])
            except Unreadable as problem:
                return problem.with_traceback(None)
            return Unreadable(decoding.NOT_TRACES) if refuse_foreign and skipped[decoding.FOREIGN] else None

        for at, chunk in self._reread(places):
            if problem := fault(chunk.data):
                lines = decoding.lines_before(problem, chunk.data, fault)
                return chunks.refusal(self.files[at], chunk.offset, problem, lines)
        return TraceevalError(CHANGED)
