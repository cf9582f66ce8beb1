"""Where queries run: the embedded chDB or a ClickHouse server, behind one ibis backend."""

import atexit
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import clickhouse_connect
import ibis
import ibis.expr.types as ir
import pyarrow as pa
import pyarrow.parquet as pq
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from ibis.backends.clickhouse import Backend

from traceeval.clickhouse import Compiler, identifier, quote, table_expression, type_name
from traceeval.errors import TraceevalError

Query: TypeAlias = ir.Table | str
Settings = Mapping[str, Any] | None

# Errors that a smaller batch can cure, by their names in ClickHouse's ErrorCodes.cpp.
LIMIT_ERRORS = {
    "MEMORY_LIMIT_EXCEEDED",
    "TIMEOUT_EXCEEDED",
    "TOO_SLOW",
    "TOO_MANY_ROWS",
    "TOO_MANY_BYTES",
    "TOO_MANY_ROWS_OR_BYTES",
    "SET_SIZE_LIMIT_EXCEEDED",
    "TOO_BIG_AST",
}
FOLDER_WAIT_SECONDS = 120


class QueryError(TraceevalError):
    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class LimitError(QueryError):
    """The query met a limit on memory, time, rows or its own size."""


class Engine(Backend):
    """An ibis backend that returns exact Arrow tables and raises plain errors."""

    compiler = Compiler()
    label = "The embedded ClickHouse"

    @property
    def client(self) -> Client:
        raise NotImplementedError

    @property
    def con(self) -> Client:
        return self.client

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"<{self.label}>"

    def to_sql(self, query: Query) -> str:
        if isinstance(query, str):
            return query
        # Merging selects would write each shared expression out again wherever it is used.
        fusing, ibis.options.sql.fuse_selects = ibis.options.sql.fuse_selects, False
        try:
            return self.compiler.to_sqlglot(query).sql(self.dialect, copy=False, normalize_functions=False)
        finally:
            ibis.options.sql.fuse_selects = fusing

    def raw(self, query: Query, form: str, settings: Settings = None) -> bytes:
        """The whole result in a ClickHouse output format."""
        with self.plain_errors():
            return self.client.raw_query(self.to_sql(query), settings=dict(settings or {}), fmt=form)

    def arrow(self, query: Query, settings: Settings = None) -> pa.Table:
        rows = pa.ipc.open_file(pa.py_buffer(self.raw(query, "Arrow", settings))).read_all()
        return rows if isinstance(query, str) else rows.cast(query.schema().to_pyarrow())

    def rows(self, query: Query) -> list[dict[str, Any]]:
        return self.arrow(query).to_pylist()

    def command(self, statement: str, settings: Settings = None) -> None:
        with self.plain_errors():
            self.client.command(statement, settings=dict(settings or {}))

    @staticmethod
    def row_count(reply: bytes, form: str) -> int:
        if form == "Parquet":
            return pq.read_metadata(pa.BufferReader(reply)).num_rows
        return pa.ipc.open_file(pa.py_buffer(reply)).read_all().num_rows

    @contextmanager
    def session(self) -> Iterator[None]:
        """Marks a run of queries, after which a source is let go."""
        yield

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except ClickHouseError as error:
            raise self.explain(str(error)) from error

    def explain(self, message: str) -> QueryError:
        names = re.findall(r"\(([A-Z][A-Z_]{4,})\)", message)
        name = names[-1] if names else "error"
        if name in LIMIT_ERRORS or "Max query size exceeded" in message:
            return LimitError(
                f"{self.label} stopped a query at one of its limits ({name}). Ask for a shorter window, "
                "or have the limit raised for this account.",
                name,
            )
        if "No space left" in message or name == "NOT_ENOUGH_SPACE":
            return QueryError(f"{self.label} ran out of disk space. Free some and run it again.", name)
        # What follows a quote is data or SQL, and may be a payload.
        detail = re.split(r"['\n]", message.split("Exception: ", 1)[-1])[0][:200].strip()
        return QueryError(f"{self.label} refused a query ({name}): {detail}", name)


class Embedded(Engine):
    """chDB, in memory or on a folder.

    chDB holds one path per process and locks a folder against other processes. So the one connection
    moves to whichever path is asked for, and a folder is closed when its session ends.
    """

    _open: "tuple[Path | None, Client] | None" = None
    _lock = threading.RLock()

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self.folder = folder
        self._sessions = 0
        if folder:
            self.label = f"The chDB folder {folder}"

    @property
    def client(self) -> Client:
        with self._lock:
            # Parquet can be read from any path, so an open folder serves the in-memory engine too.
            if Embedded._open is None or self.folder not in (None, Embedded._open[0]):
                self.close()
                Embedded._open = (self.folder, self._connect())
            return Embedded._open[1]

    @classmethod
    def close(cls) -> None:
        with cls._lock:
            if Embedded._open:
                Embedded._open[1].close()
            Embedded._open = None

    @contextmanager
    def session(self) -> Iterator[None]:
        self._sessions += 1
        try:
            yield
        finally:
            self._sessions -= 1
            if self.folder and not self._sessions and Embedded._open and Embedded._open[0] == self.folder:
                self.close()

    def raw(self, query: Query, form: str, settings: Settings = None) -> bytes:
        with self._lock, self.session():
            return super().raw(query, form, settings)

    def parquet(self, paths: Sequence[Path], schema: Any = None, name: str = "rows") -> ir.Table:
        """A lazy table over Parquet files."""
        schema = ibis.schema(schema or ibis.Schema.from_pyarrow(pq.read_schema(paths[0])))
        structure = quote(", ".join(f"{identifier(key)} {type_name(dtype)}" for key, dtype in schema.items()))
        text = f"file({path_pattern(paths)}, Parquet, {structure})" if paths else f"null({structure})"
        return table_expression(text, schema, self, name)

    def _connect(self) -> Client:
        settings = {
            "session_timezone": "UTC",
            # For people's own joins on the roots: an unmatched row is NULL, not 0.
            "join_use_nulls": 1,
            # Compiling a roll-up's hundreds of small expressions costs more than it saves.
            "compile_expressions": 0,
            "compile_aggregate_expressions": 0,
            "output_format_parquet_row_group_size": 2**17,  # a row group is held in memory until it is full
            "output_format_parquet_write_checksums": 0,  # a kept file's name has the checksum of it all
            "output_format_parquet_write_page_index": 0,
            "use_hive_partitioning": 0,
            "max_query_size": 2**28,
            "max_ast_elements": 10**7,
            "max_expanded_ast_elements": 10**8,
            "max_bytes_before_external_group_by": 2**29,
            "max_bytes_before_external_sort": 2**29,
            "output_format_arrow_compression_method": "none",
            "output_format_parquet_compression_method": "lz4",
            "output_format_parquet_write_bloom_filter": 0,
        }
        place: dict[str, Any] = (
            {"path": str(self.folder), "chdb_options": {"mode": "ro"}} if self.folder else {}
        )
        deadline = time.monotonic() + FOLDER_WAIT_SECONDS
        while True:
            try:
                return clickhouse_connect.get_client(interface="chdb", settings=settings, **place)
            except ClickHouseError as error:
                if "lock" not in str(error).lower() or time.monotonic() > deadline:
                    raise TraceevalError(
                        f"{self.label} cannot be opened: chDB allows one folder per process and one "
                        "process per folder. Close the other chDB connection and try again."
                    ) from error
            time.sleep(0.2)


def path_pattern(paths: Sequence[Path]) -> str:
    """The first argument of `file()`. Its glob characters have no escape, but `?` matches them."""
    return f"[{', '.join(quote(re.sub(r'[*{}]', '?', str(path))) for path in paths)}]"


@cache
def local() -> Embedded:
    """The in-memory engine, which reads Parquet and other local files."""
    return Embedded()


atexit.register(Embedded.close)
