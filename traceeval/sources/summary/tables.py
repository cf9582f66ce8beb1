"""Parquet and CSV files as tables of the embedded engine."""

import csv
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import IO, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from traceeval.clickhouse.embedded import local, open_file, path_pattern
from traceeval.clickhouse.engine import Engine
from traceeval.clickhouse.sql import identifier, quote
from traceeval.common import disk
from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError
from traceeval.sources.files.downloads import others
from traceeval.sources.stored import Part, StoredTable

SEPARATORS = ",;\t|"
TITLE_LINES = 50
MAX_CELL_BYTES = 256 * 2**20
BATCH_ROWS = 10_000

Staging = Callable[[], IO[bytes]]
"""Gives a new private file, which lasts while the source is open."""


@dataclass(frozen=True)
class Table:
    """Rows in ClickHouse, or in files of one shape."""

    name: str
    engine: Engine
    columns: dict[str, str]
    """ClickHouse's type of each."""
    sql: Callable[[], str]
    parts: Callable[[], list[Part] | None]
    separator: str = ""

    @staticmethod
    def stored(table: StoredTable) -> "Table":
        about = (
            f"database = {quote(table.database)} AND name = {quote(table.name)} AND engine LIKE '%Replacing%'"
        )
        # Until a merge, such a table holds a row's older versions too.
        replaces = table.engine.rows(f"SELECT 1 FROM system.tables WHERE {about}")
        columns = table.columns()
        text = (
            f"(SELECT {', '.join(map(identifier, columns))} FROM {table.path}{' FINAL' if replaces else ''})"
        )
        return Table(f"The table {table.name}", table.engine, columns, lambda: text, table.parts)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def parquet_schema(path: Path) -> pa.Schema:
    try:
        with path.open("rb") as file:
            return pq.read_schema(file).remove_metadata()
    except (OSError, pa.ArrowException):
        raise TraceevalError(f"{path} is not a whole, readable Parquet file. Export it again.") from None


def file_part(path: Path) -> Part:
    status = path.stat()
    return Part(
        ascii([str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino])
    )


def read_parquet(paths: Sequence[Path], columns: dict[str, str] | None = None) -> str:
    """SQL for exactly these files."""
    return f"file({path_pattern(list(map(_plainly_named, paths)))}, Parquet, {_structure(columns or {})})"


def read_staged(file: IO[bytes], columns: dict[str, str]) -> str:
    return f"file({open_file(file)}, Parquet, {_structure(columns)})"


def _structure(columns: dict[str, str]) -> str:
    return quote(", ".join(f"{identifier(name)} {dtype}" for name, dtype in columns.items()) or "auto")


def refuse_other_format(name: object, columns: Iterable[str]) -> None:
    """For a table that failed as a summary: it may be another tool's spans."""
    if problem := others.named_by_keys(columns):
        raise TraceevalError(f"{name}: {problem}.")


def _plainly_named(path: Path) -> Path:
    """ClickHouse takes `*`, `?`, `{}` or `::` in a name for a pattern, so such a file is read by a link."""
    path = path.resolve()
    if not re.search(r"[*?{}\ud800-\udfff]|::", str(path)):
        return path
    link = HERE.cache / "links" / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
    with disk.replacing(link) as partial:
        partial.symlink_to(path)
    return link


def file_tables(
    paths: Sequence[Path], is_header: Callable[[list[str]], bool], staging: Staging
) -> list[Table]:
    """One table for the files of each shape. CSV is copied to Parquet in `staging` when it is first read."""
    groups: dict[object, list[Path]] = {}
    for path in paths:
        shape = (
            parquet_schema(path).to_string(truncate_metadata=False)
            if is_parquet(path)
            else _header(path, is_header)
        )
        groups.setdefault(shape, []).append(path)
    return [
        _csv_table(group, shape, staging) if isinstance(shape, _Header) else _parquet_table(group)
        for shape, group in groups.items()
    ]


def _name(paths: list[Path]) -> str:
    return f"{paths[0]}{' or a file like it' if paths[1:] else ''}"


def _parquet_table(paths: list[Path]) -> Table:
    described = local().rows(f"DESCRIBE TABLE {read_parquet(paths[:1])}")
    columns = {row["name"]: row["type"] for row in described}
    text = read_parquet(paths, columns)
    return Table(_name(paths), local(), columns, lambda: text, lambda: list(map(file_part, paths)))


@dataclass(frozen=True)
class _Header:
    names: tuple[str, ...]
    separator: str
    lines_above: int


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    csv.field_size_limit(MAX_CELL_BYTES)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise TraceevalError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise TraceevalError(f"{path} cannot be read: {error.strerror}. Check the path and rights.") from None


def _header(path: Path, is_header: Callable[[list[str]], bool]) -> _Header:
    with _opened(path) as file:
        lines = [line[: 2**16] for line in islice(file, TITLE_LINES)]
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            names = [
                name.strip()
                for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            if len(names) > 1 and is_header(names):
                return _Header(tuple(names), separator, number)
    refuse_other_format(path, next(csv.reader(lines[:1]), []))
    raise TraceevalError(
        f"{path} has no header with a `trace_id` column. If the column has another name, give it under "
        "`summary` in traceeval.yml, as docs/sources.md shows."
    )


def _csv_table(paths: list[Path], header: _Header, staging: Staging) -> Table:
    named = {name: at for at, name in enumerate(header.names) if name}
    if repeated := [name for name in named if header.names.count(name) > 1]:
        raise TraceevalError(f"{paths[0]} has two columns named `{repeated[0]}`. Remove or rename one.")
    columns = dict.fromkeys(named, "String")

    @cache
    def staged() -> str:
        target = staging()
        rows = (row for path in paths for row in _rows(path, header))
        with pq.ParquetWriter(target, pa.schema(dict.fromkeys(named, pa.large_string()))) as writer:
            while batch := list(islice(rows, BATCH_ROWS)):
                cells = list(zip(*batch, strict=False))
                writer.write_table(pa.table([cells[at] for at in named.values()], schema=writer.schema))
        return read_staged(target, columns)

    return Table(
        _name(paths), local(), columns, staged, lambda: list(map(file_part, paths)), header.separator
    )


def _rows(path: Path, header: _Header) -> Iterator[list[str]]:
    width = max(at for at, name in enumerate(header.names, 1) if name)
    with _opened(path) as file:
        lines = islice(file, header.lines_above + 1, None)
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if not any(map(str.strip, row)) or tuple(row) == header.names:
                    continue
                if len(row) < width or any(row[len(header.names) :]):
                    raise csv.Error(f"{len(row)} cells under {width} columns")
                yield row
        except csv.Error as error:
            raise TraceevalError(
                f"{path}, line {header.lines_above + 1 + reader.line_num}: {error}. "
                "Give each row a cell for each column, and quote a cell that holds the separator."
            ) from None
