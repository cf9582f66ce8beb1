"""Trace files staged as Parquet without their content, and the content of chosen traces read back."""

import hashlib
import heapq
import json
import os
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock

from traceeval.common import disk
from traceeval.common.progress import progress
from traceeval.common.wording import listed
from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError
from traceeval.sources import log_events
from traceeval.sources.files import decoding, logs
from traceeval.sources.files.columns import SCHEMA, Content
from traceeval.sources.files.erasing import Eraser
from traceeval.sources.files.finding import in_order, left_out
from traceeval.sources.files.reading import CHANGED, PLACE, STAGED_SCHEMA, Found, Reader

LARGE_FILE_BYTES = 8 * 2**20  # staged alone
PART_BYTES = 32 * 2**20  # of smaller files staged together, on average
FILE_OVERHEAD_BYTES = 2**14
SORT_BYTES = 16 * 2**20
ROW_GROUP_ROWS = 2**15
HELD_BYTES = 128 * 2**20  # of traces whose last span is still to be read
ROW_OVERHEAD_BYTES = 2**10  # ids and resource attributes, which SpanBytes leaves out
YIELD_BYTES = 16 * 2**20

# Parquet columns that are worth a dictionary.
REPETITIVE = ["SpanName", "SpanKind", "ServiceName", "ScopeName", "StatusCode", *PLACE] + [
    f"{name}.key_value.key" for name in ("SpanAttributes", "ResourceAttributes", "AttributeTypes")
]


class Staged(NamedTuple):
    parquet: list[Path]
    notes: list[str]


class Receipt(msgspec.Struct):
    """Kept beside a part: its own metadata when it was written, and what its files held."""

    written: list[int]
    found: Found


class Part(NamedTuple):
    """One Parquet file and the trace files in it."""

    parquet: Path
    files: list[Path]
    found: Found


class Plan(msgspec.Struct):
    """Kept for a set of parts among which are log records."""

    copies: dict[str, str]
    """For each part with spans, the file that has them with their records."""
    unmatched: int


class TraceFiles:
    def __init__(self, paths: Iterable[Path], eraser: Eraser | None = None) -> None:
        self.eraser = eraser or Eraser()
        self.paths = in_order(path.absolute() for path in paths)

    def stage(self, keep: frozenset[str], blanks: frozenset[str]) -> Staged:
        """The files as Parquet, with only the values that `keep` names. Unchanged files are not read."""
        parts = self._parts(keep, blanks)
        without_spans = [part.files[at] for part in parts for at in part.found.without_spans]
        skipped = sum((Counter(part.found.skipped) for part in parts), Counter())
        parquet = [part.parquet for part in parts if len(part.found.without_spans) < len(part.files)]
        if any(part.found.has_log_records for part in parts):
            with _using_cache():
                parquet, unmatched = _with_log_events(parts)
            skipped[logs.WITHOUT_SPAN] += unmatched
        notes = [f"{what}: {count:,}." for what, count in sorted(skipped.items()) if count]
        if not parquet:
            names = listed(self.paths, 5)
            raise TraceevalError(" ".join([f"No spans in {names}.", *notes, f"Give {decoding.FORMATS}."]))
        return Staged(parquet, notes + left_out(without_spans, "no spans"))

    def read_traces(
        self, trace_ids: Collection[str], keep: frozenset[str], blanks: frozenset[str]
    ) -> Iterator[pa.Table]:
        """Every delivered span of these traces with its content. No trace is split between tables."""
        parts = self._parts(keep, blanks)
        files = [file for part in parts for file in part.files]
        index = _index(parts, pa.array(list(trace_ids), pa.string()))
        for spans in _passes(index):
            expected = dict(zip(*_span_counts(spans), strict=True))
            places = spans.group_by(PLACE).aggregate([]).sort_by([(name, "ascending") for name in PLACE])
            rows = zip(*(places[name].to_pylist() for name in PLACE), strict=True)
            tables = Reader(files, Content.of(keep, blanks, full=True), only=expected).at(rows)
            yield from _whole_traces((table.select(SCHEMA.names) for table in tables), expected)

    def _parts(self, keep: frozenset[str], blanks: frozenset[str]) -> list[Part]:
        with _using_cache():
            groups = _groups(self.paths)
            folder = HERE.cache / "files"
            folder.mkdir(exist_ok=True)
            rules = _digest([_reader_code(), sorted(keep), sorted(blanks), self.eraser])
            parts = []
            for group in progress(groups, "Reading trace files", "part"):
                name = _digest([rules, [(str(file), metadata) for file, metadata in group]])
                parquet, files = folder / f"{name}.parquet", [file for file, _ in group]
                reader = Reader(files, Content.of(keep, blanks, full=False))
                tables = map(self.eraser.erased, reader.everything())
                parts.append(Part(parquet, files, _kept(parquet, tables, reader.found)))
        return parts


@contextmanager
def _using_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TraceevalError(
            f"{error.filename or 'The cache'} cannot be used: {error.strerror or error}. "
            "Check the path, its rights and the free space; TRACEEVAL_CACHE moves the cache."
        ) from None


def _metadata(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


@cache
def _reader_code() -> str:
    paths = [*sorted(Path(__file__).parent.rglob("*.py")), Path(log_events.__file__)]
    return _digest([path.read_text(encoding="utf-8") for path in paths])


def _groups(paths: list[Path]) -> list[list[tuple[Path, list[int]]]]:
    """The files of each part, with their metadata.

    A file's own name and size decide whether a part ends with it, so a new or changed file
    leaves all other parts as they are.
    """
    large = []
    small: list[list[tuple[Path, list[int]]]] = [[]]
    for path in paths:
        metadata = size, *_ = _metadata(path)
        if size >= LARGE_FILE_BYTES:
            large.append([(path, metadata)])
            continue
        small[-1].append((path, metadata))
        if zlib.crc32(os.fsencode(path)) % PART_BYTES < size + FILE_OVERHEAD_BYTES:
            small.append([])
    return sorted(filter(None, large + small))


def _kept(parquet: Path, tables: Iterator[pa.Table], found: Found) -> Found:
    """Writes the tables unless the file is there. `found` is complete once they have been read."""
    receipt_path = parquet.with_suffix(".json")
    with FileLock(parquet.with_suffix(".lock")):
        with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            receipt = msgspec.json.decode(receipt_path.read_bytes(), type=Receipt)
            if receipt.written == _metadata(parquet):
                os.utime(receipt_path)  # pruning goes by last use
                return receipt.found
        with disk.replacing(parquet) as partial:
            _write(partial, tables)
        disk.write_text(receipt_path, msgspec.json.encode(Receipt(_metadata(parquet), found)).decode())
    return found


def _with_log_events(parts: list[Part]) -> tuple[list[Path], int]:
    """Parquet with only spans, each with its log records as events; and how many records have no span."""
    folder = parts[0].parquet.parent
    records = logs.Records([part.parquet for part in parts if part.found.has_log_records])
    plan_path = folder / f"{_digest([part.parquet.name for part in parts])}.json"
    try:
        plan = msgspec.json.decode(plan_path.read_bytes(), type=Plan)
        os.utime(plan_path)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        plan = _plan(parts, records)
        disk.write_text(plan_path, msgspec.json.encode(plan).decode())
    for name, copy in plan.copies.items():
        if copy != name:
            _kept(folder / copy, map(records.added_to, logs.spans_in(folder / name)), Found())
    return [folder / copy for copy in plan.copies.values()], plan.unmatched


def _plan(parts: list[Part], records: logs.Records) -> Plan:
    """A copy is named after its part and its records, so other files' changes leave it as it is."""
    copies = {}
    is_matched = np.zeros(len(records), bool)
    for part in parts:
        name = part.parquet.name
        added = hashlib.sha256()
        has_spans, differs = False, part.found.has_log_records
        for spans in logs.spans_in(part.parquet, ["ScopeName", *logs.IDS]):
            _, numbers = records.of(spans)
            is_matched[numbers] = True
            added.update(records.content_of(numbers))
            has_spans, differs = has_spans or len(spans) > 0, differs or len(numbers) > 0
        if has_spans:
            copies[name] = f"{_digest([name, added.hexdigest()])}.parquet" if differs else name
    return Plan(copies, int((~is_matched).sum()))


def _write(path: Path, tables: Iterable[pa.Table]) -> None:
    with (
        pq.ParquetWriter(
            path,
            STAGED_SCHEMA,
            use_dictionary=REPETITIVE,
            write_statistics=["Timestamp"],
            write_page_checksum=True,
        ) as writer,
        ThreadPoolExecutor(1) as background,
    ):

        def write(table: pa.Table) -> None:
            # In order of time, so that a query for one day skips the other days' row groups.
            writer.write_table(table.sort_by("Timestamp"), ROW_GROUP_ROWS)

        writing = background.submit(lambda: None)
        for table in _joined(tables, SORT_BYTES):
            writing.result()
            writing = background.submit(write, table)
        writing.result()


def _joined(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """The same rows in tables of about `size` bytes."""
    held, held_bytes = [], 0
    for table in tables:
        held.append(table)
        held_bytes += table.nbytes
        if held_bytes >= size:
            yield pa.concat_tables(held)
            held, held_bytes = [], 0
    if held:
        yield pa.concat_tables(held)


def _index(parts: list[Part], trace_ids: pa.Array) -> pa.Table:
    """For these traces, the number and bytes of their spans in each chunk, in the order of reading."""
    keys = ["TraceId", *PLACE]
    found = []
    files_before = 0
    for part in parts:
        with part.parquet.open("rb") as file:
            # Each look-up hashes all the ids anew, so it takes at least as many rows.
            rows = max(2**18, len(trace_ids))
            for batch in pq.ParquetFile(file).iter_batches(rows, columns=[*keys, "SpanBytes"]):
                spans = pa.table(batch.filter(pc.is_in(batch["TraceId"], trace_ids)))
                spans = spans.set_column(1, "ChunkFile", pc.add(spans["ChunkFile"], files_before))
                spans = spans.set_column(4, "SpanBytes", pc.add(spans["SpanBytes"], ROW_OVERHEAD_BYTES))
                found.append(spans.group_by(keys).aggregate([("SpanBytes", "sum"), ([], "count_all")]))
        files_before += len(part.files)
    return pa.concat_tables(found).sort_by([(name, "ascending") for name in PLACE]) if found else pa.table({})


def _passes(index: pa.Table) -> Iterator[pa.Table]:
    """The index in shares, each of which can be read in one pass with at most HELD_BYTES waiting.

    One pass is enough unless many traces begin in one file and end in another.
    """
    while len(index):
        numbered = index.append_column("row", pa.array(np.arange(len(index))))
        extents = numbered.group_by("TraceId").aggregate(
            [("row", "min"), ("row", "max"), ("SpanBytes_sum", "sum")]
        )
        extents = extents.sort_by("row_min")
        waiting: list[tuple[int, int]] = []
        held, taken = 0, []
        for first, last, size in zip(*(column.to_numpy() for column in extents.columns[1:]), strict=True):
            while waiting and waiting[0][0] < first:
                held -= heapq.heappop(waiting)[1]
            taken.append(not waiting or bool(held + size <= HELD_BYTES))
            if taken[-1]:
                heapq.heappush(waiting, (last, size))
                held += size
        now = pc.is_in(index["TraceId"], extents["TraceId"].filter(taken).combine_chunks())
        yield index.filter(now)
        index = index.filter(pc.invert(now))


def _span_counts(index: pa.Table) -> tuple[list[str], list[int]]:
    counts = index.group_by("TraceId").aggregate([("count_all", "sum")])
    return counts["TraceId"].to_pylist(), counts["count_all_sum"].to_pylist()


def _whole_traces(tables: Iterable[pa.Table], expected: dict[str, int]) -> Iterator[pa.Table]:
    """Rows regrouped so that a trace leaves only when all its `expected` spans have come."""
    missing = dict(expected)
    held = SCHEMA.empty_table()
    for table in _joined(tables, YIELD_BYTES):
        whole = []
        for trace_id, count in Counter(table["TraceId"].to_pylist()).items():
            missing[trace_id] -= count
            if not missing[trace_id]:
                whole.append(trace_id)
        held = pa.concat_tables([held, table])
        if whole:
            is_whole = pc.is_in(held["TraceId"], pa.array(whole))
            yield held.filter(is_whole)
            held = held.filter(pc.invert(is_whole))
    if any(missing.values()):
        raise TraceevalError(CHANGED)
