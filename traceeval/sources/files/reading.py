"""Chunks as tables of spans, or a refusal that names the file and line."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from traceeval.errors import TraceevalError
from traceeval.sources.files import chunks, decoding
from traceeval.sources.files.chunks import Chunk
from traceeval.sources.files.columns import Content, to_table
from traceeval.sources.files.otlp import Request, Unreadable

BATCH_BYTES = 4 * 2**20


class Reader:
    """Reads chunks, and counts for each file what it holds besides spans."""

    def __init__(self, content: Content, only: Container[str] | None = None) -> None:
        self.content = content
        self.only = only
        self.skipped: defaultdict[Path, Counter[str]] = defaultdict(Counter)
        self.with_spans: set[Path] = set()

    def tables(self, source: Iterable[Chunk]) -> Iterator[tuple[pa.Table, list[Chunk], np.ndarray]]:
        """Batches of spans, each with its chunks and every row's position among these."""
        batch: list[tuple[Chunk, list[Request]]] = []
        size = 0
        for chunk in source:
            for requests, weight in self._decoded(chunk):
                batch.append((chunk, requests))
                size += weight
                if size >= BATCH_BYTES:
                    yield self._table(batch)
                    batch, size = [], 0
        if batch:
            yield self._table(batch)

    def _decoded(self, chunk: Chunk) -> Iterator[tuple[list[Request], int]]:
        skipped = self.skipped[chunk.path]
        try:
            data = chunks.unpacked(chunk.data)
            requests: list[Request] = []
            for piece in decoding.decode(data, skipped):
                if len(data) > decoding.PIECE_BYTES:
                    yield piece, decoding.PIECE_BYTES
                else:
                    requests += piece
            yield requests, len(data)
        except Unreadable as problem:
            raise self._refusal(chunk) or chunks.refusal(chunk.path, chunk.offset, problem) from None

    def _table(self, batch: list[tuple[Chunk, list[Request]]]) -> tuple[pa.Table, list[Chunk], np.ndarray]:
        sources = [chunk for chunk, _ in batch]
        try:
            table, request_of = to_table([r for _, some in batch for r in some], self.content, self.only)
        except Unreadable:
            raise next(filter(None, map(self._refusal, sources))) from None
        chunk_of = np.repeat(np.arange(len(batch)), [len(some) for _, some in batch])[request_of]
        self.with_spans.update(sources[at].path for at in np.unique(chunk_of))
        return table, sources, chunk_of

    def foreign_line(self, path: Path) -> TraceevalError:
        """The refusal of a file's first JSON value that is no telemetry."""
        refusals = (self._refusal(chunk, refuse_foreign=True) for chunk in chunks.read_chunks(path))
        return next(filter(None, refusals), TraceevalError(f"{path}: {decoding.NOT_TRACES}."))

    def _refusal(self, chunk: Chunk, *, refuse_foreign: bool = False) -> TraceevalError | None:
        """What is wrong with a chunk, if anything, traced to its line by trying ever smaller pieces."""

        def fault(data: bytes) -> Unreadable | None:
            skipped: Counter[str] = Counter()
            try:
                for requests in decoding.decode(chunks.unpacked(data), skipped):
                    to_table(requests, self.content)
            except Unreadable as problem:
                return problem
            return Unreadable(decoding.NOT_TRACES) if refuse_foreign and skipped[decoding.FOREIGN] else None

        if (problem := fault(chunk.data)) is None:
            return None
        if isinstance(problem, decoding.Malformed):
            return chunks.refusal(chunk.path, chunk.offset, problem, problem.lines_before)
        lines = decoding.lines_before_fault(
            chunk.data, lambda piece: str(fault(bytes(piece))) == str(problem)
        )
        return chunks.refusal(chunk.path, chunk.offset, problem, lines)
