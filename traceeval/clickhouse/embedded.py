"""The ClickHouse that we pin, which runs inside this process."""

import atexit
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, ClassVar
from weakref import WeakKeyDictionary

import clickhouse_connect
import ibis
import ibis.expr.operations as ops
import ibis.expr.types as ir
import pyarrow.parquet as pq
import sqlglot.expressions as sge
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from traceeval.clickhouse.compiler import Compiler
from traceeval.clickhouse.engine import Engine, Parameters, Query, Reply
from traceeval.clickhouse.sql import quote, structure
from traceeval.errors import TraceevalError

FOLDER_WAIT_SECONDS = 120
# What the steps and people's own joins rely on. A server that holds a scratch database gets them too.
STEP_SETTINGS = {
    "join_use_nulls": 1,  # an unmatched row is NULL, not 0
    "allow_suspicious_low_cardinality_types": 1,  # as a test on a span's name has
}
_SETTINGS = STEP_SETTINGS | {
    "session_timezone": "UTC",
    # Compiling many small expressions costs more than it saves.
    "compile_expressions": 0,
    "compile_aggregate_expressions": 0,
    "use_hive_partitioning": 0,
    "max_query_size": 2**28,
    "max_ast_elements": 10**7,
    "max_expanded_ast_elements": 10**8,
    "max_bytes_before_external_group_by": 2**29,
    "max_bytes_before_external_sort": 2**29,
    "output_format_arrow_compression_method": "none",
    "output_format_parquet_compression_method": "lz4",
    "output_format_parquet_row_group_size": 2**17,  # a row group is held in memory until it is full
    "output_format_parquet_max_dictionary_size": 2**15,  # so that it is soon given up for a column of ids
    "output_format_parquet_write_page_index": 0,
    "output_format_parquet_write_bloom_filter": 0,
}


class _Compiler(Compiler):
    """chDB's client takes no external data, so a DataFrame is read from a file that lasts as long as it."""

    _files: ClassVar[WeakKeyDictionary[ops.InMemoryTable, IO[bytes]]] = WeakKeyDictionary()

    def visit_InMemoryTable(self, op: ops.InMemoryTable, **_: Any) -> sge.Expression:
        if op not in self._files:
            self._files[op] = tempfile.TemporaryFile()  # noqa: SIM115
            pq.write_table(op.data.to_pyarrow(op.schema), self._files[op])
        text = f"file({open_file(self._files[op])}, Parquet, {quote(structure(op.schema))})"
        return sge.Table(this=sge.Var(this=text))


class Embedded(Engine):
    """chDB, in memory or on a folder.

    chDB holds one path per process and locks a folder against other processes. So the one connection
    moves to whichever path is asked for, and a folder is closed when its session ends.
    """

    compiler = _Compiler()
    _open: "tuple[Embedded, Client] | None" = None
    _lock = threading.RLock()

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        self.folder = folder
        self._sessions = 0
        if folder:
            self.label = f"The chDB folder {folder}"

    @property
    def client(self) -> Client:
        # Parquet can be read from any path, so an open folder serves the in-memory engine too.
        if Embedded._open is None or self.folder not in (None, Embedded._open[0].folder):
            self.close()
            Embedded._open = (self, self._connect())
        return Embedded._open[1]

    @classmethod
    def close(cls) -> None:
        with cls._lock:
            if Embedded._open:
                Embedded._open[1].close()
            Embedded._open = None

    @contextmanager
    def session(self) -> Iterator[None]:
        """Other threads wait meanwhile, as moving the connection would drop its temporary tables."""
        with self._lock:
            self._sessions += 1
            try:
                yield
            finally:
                self._sessions -= 1
                is_open = Embedded._open and Embedded._open[0].folder == self.folder
                if self.folder and is_open and not self._sessions:
                    self.close()

    def send(self, request: Callable[[], Reply]) -> Reply:
        """On another thread, as Python cannot see Ctrl-C while it is inside the engine."""
        with self.session(), ThreadPoolExecutor(1) as thread:
            self.client  # noqa: B018  Connect on this thread, which holds the lock.
            running = thread.submit(super().send, request)
            try:
                return running.result()
            except KeyboardInterrupt:
                assert Embedded._open
                with closing(Embedded._open[0]._connect()) as other:
                    while wait([running], timeout=0.05).not_done:
                        other.raw_query("KILL QUERY WHERE 1")
                raise

    def _collect_in_memory_tables(self, *_: Any) -> dict[str, Any]:
        return {}  # the compiler has seen to them

    def parquet(self, paths: Sequence[Path], schema: Any = None, name: str = "rows") -> ir.Table:
        """A lazy table over Parquet files."""
        schema = ibis.schema(schema or ibis.Schema.from_pyarrow(pq.read_schema(paths[0])))
        columns = quote(structure(schema))
        text = f"file({path_pattern(paths)}, Parquet, {columns})" if paths else f"null({columns})"
        return self.table_at(text, schema, name)

    def write_parquet(self, query: Query, path: Path, parameters: Parameters = None) -> None:
        self.raw(f"{self.to_sql(query)} INTO OUTFILE {quote(str(path))} TRUNCATE", "Parquet", parameters)

    def _connect(self) -> Client:
        place: dict[str, Any] = (
            {"path": str(self.folder), "chdb_options": {"mode": "ro"}} if self.folder else {}
        )
        deadline = time.monotonic() + FOLDER_WAIT_SECONDS
        while True:
            try:
                return clickhouse_connect.get_client(interface="chdb", settings=_SETTINGS, **place)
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


def open_file(file: IO[bytes]) -> str:
    """The first argument of `file()` for a file with no name, which a killed process cannot leave behind."""
    file.flush()
    file.seek(0)
    return quote(f"/dev/fd/{file.fileno()}")


@contextmanager
def received(reply: bytes, schema: Any = None) -> Iterator[str]:
    """SQL for the rows of a server's reply in the Native format, which is empty when there are none."""
    with tempfile.TemporaryFile() as file:
        file.write(reply)
        yield f"file({open_file(file)}, Native)" if reply else f"null({quote(structure(schema))})"


@cache
def local() -> Embedded:
    """The in-memory engine, which reads Parquet and other local files."""
    return Embedded()


atexit.register(Embedded.close)
