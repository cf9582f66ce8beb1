"""Where queries run: the embedded chDB or a ClickHouse server, behind one ibis backend."""

import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias, TypeVar

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import ibis.expr.types as ir
import pandas as pd
import pyarrow as pa
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError
from ibis.backends.clickhouse import Backend

from traceeval.clickhouse.compiler import Compiler, TableExpression
from traceeval.errors import TraceevalError

Query: TypeAlias = ir.Table | str
Parameters: TypeAlias = Mapping[str, int | str] | None
Reply = TypeVar("Reply")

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

    def table_at(self, text: str, schema: Any, name: str = "rows") -> ir.Table:
        """A lazy table over SQL that may follow FROM."""
        return TableExpression(name=name, schema=ibis.schema(schema), source=self, text=text).to_expr()

    def view(self, table: ir.Table, name: str) -> ir.Table:
        """The same rows, compiled now, so that the queries on them need not do it again."""
        return self.table_at(f"({self.to_sql(table)})", table.schema(), name)

    def to_sql(self, query: Query) -> str:
        if isinstance(query, str):
            return query
        # Merging selects would write each shared expression out again wherever it is used.
        fusing, ibis.options.sql.fuse_selects = ibis.options.sql.fuse_selects, False
        try:
            return self.compiler.to_sqlglot(query).sql(self.dialect, copy=False, normalize_functions=False)
        finally:
            ibis.options.sql.fuse_selects = fusing

    def send(self, request: Callable[[], Reply]) -> Reply:
        """Every query goes through here."""
        try:
            return request()
        except ClickHouseError as error:
            raise self.explain(str(error)) from error

    def raw(self, query: Query, form: str, parameters: Parameters = None) -> bytes:
        """The whole result in a ClickHouse output format. A statement has none, and no format."""
        sql = self.to_sql(query)
        # With parameters that the query lacks, the driver would take each % in it for one.
        used = {name: value for name, value in (parameters or {}).items() if f"{{{name}:" in sql}
        return self._request(sql, used, form or None)

    def _request(self, sql: str, parameters: dict[str, int | str], form: str | None) -> bytes:
        return self.send(lambda: self.client.raw_query(sql, parameters, fmt=form))

    def arrow(self, query: Query, parameters: Parameters = None) -> pa.Table:
        rows = self._arrow(query, parameters)
        return rows if isinstance(query, str) else rows.cast(query.schema().to_pyarrow())

    def _arrow(self, query: Query, parameters: Parameters) -> pa.Table:
        return read_arrow(self.raw(query, "Arrow", parameters))

    def rows(self, query: Query, parameters: Parameters = None) -> list[dict[str, Any]]:
        return self.arrow(query, parameters).to_pylist()

    def command(self, statement: str, parameters: Parameters = None) -> None:
        """Run a statement that is safe to send twice."""
        self.raw(statement, "", parameters)

    def execute(self, expr: ir.Expr, /, **options: Any) -> Any:
        """Amounts come as Arrow decimals: they stay exact, and pandas cannot take quantiles of objects."""
        found = self.send(partial(super().execute, expr, **options))
        if isinstance(expr, ir.Table):
            amounts = {name: dtype for name, dtype in expr.schema().items() if dtype.is_decimal()}
            return found.astype({name: _in_pandas(dtype) for name, dtype in amounts.items()})
        is_amounts = isinstance(expr, ir.DecimalColumn)
        return found.astype(_in_pandas(expr.type())) if is_amounts else found

    def to_pyarrow_batches(
        self, expr: ir.Expr, /, *, limit: Any = None, params: Any = None, chunk_size: int = 2**20, **_: Any
    ) -> pa.RecordBatchReader:
        """ibis's own goes through Python's values, and fails on a test, which ClickHouse gives as 0 or 1."""
        table = expr.as_table()
        sql = self.compile(table, limit=limit, params=params)
        frames = self._normalize_external_tables(self._collect_in_memory_tables(table))
        reply = self.send(lambda: self.client.raw_query(sql, fmt="Arrow", external_data=frames))
        return read_arrow(reply).cast(table.schema().to_pyarrow()).to_reader(chunk_size)

    @contextmanager
    def session(self) -> Iterator[None]:
        """Marks a run of queries, after which a source is let go."""
        yield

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
        if name == "FILE_DOESNT_EXIST" and "/snapshots/" in message:
            return QueryError("The cache was emptied, as `forget` does. Take the snapshot again.", name)
        # What follows a quote is data or SQL, and may be a payload.
        detail = re.split(r"['\n]", message.split("Exception: ", 1)[-1])[0][:200].strip()
        return QueryError(f"{self.label} refused a query ({name}): {detail}", name)


def _in_pandas(decimal: dt.Decimal) -> pd.ArrowDtype:
    """256 bits wide, as Arrow refuses arithmetic whose result might not fit."""
    return pd.ArrowDtype(pa.decimal256(decimal.precision or 38, decimal.scale or 0))


def read_arrow(reply: bytes) -> pa.Table:
    return pa.ipc.open_file(pa.py_buffer(reply)).read_all()


def engine_of(table: ir.Table) -> Engine:
    return table.get_backend()


def lasts_as_long_as(table: ir.Table, cleanup: Callable[[], object]) -> None:
    """Call `cleanup` once neither the table nor any expression on it is left."""
    weakref.finalize(table.op(), cleanup)


def moved(value: ir.Value, origin: ir.Table, target: ir.Table) -> ir.Value | None:
    """The same expression over `target`'s columns of those names. None if it reads another table too."""
    shared = (name for name in origin.columns if name in target.columns)
    fields = {ops.Field(origin.op(), name): target[name].op() for name in shared}
    found = value.op().replace(fields, filter=ops.Value)
    return None if found.relations - {target.op()} else found.to_expr()
