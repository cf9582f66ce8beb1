"""Running a flow of small queries, each stored before the next reads it."""

import json
import secrets
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse.embedded import Embedded, received
from traceeval.clickhouse.engine import Engine, QueryError, engine_of
from traceeval.clickhouse.sql import identifier, structure

Step = Callable[..., ir.Table]
TABLE_PREFIX = "traceeval_"


@dataclass(frozen=True)
class Compiled:
    engine: Engine
    sql: str
    schema: ibis.Schema


class Steps:
    """Results are Memory tables: temporary ones, or on a server those of its scratch `database`.

    A step is a function from tables to a table. It is called and compiled once for the same inputs, and then
    runs again for each batch with that batch's query parameters.
    """

    def __init__(self, engine: Engine, database: str | None = None) -> None:
        self.engine = engine
        self.parameters: Mapping[str, int] = {}
        self._kind = "TABLE" if database else "TEMPORARY TABLE"
        self._prefix = f"{identifier(database)}." if database else ""
        self._prefix += f"{TABLE_PREFIX}step_{secrets.token_hex(6)}_"
        self._compiled: dict[Hashable, Compiled] = {}
        self._paths: dict[Hashable, str] = {}
        self._views: dict[Hashable, ir.Table] = {}
        self._stored: dict[str, None] = {}

    @contextmanager
    def batch(self, **parameters: int) -> Iterator[None]:
        """Results last until the end of this block."""
        self.parameters = parameters
        with self.engine.session():
            try:
                yield
            finally:
                with suppress(QueryError):  # if the server is gone, the first error says so
                    while self._stored:
                        self.engine.command(f"DROP {self._kind} IF EXISTS {self._stored.popitem()[0]}")

    def compiled(self, step: Step, *inputs: Hashable) -> Compiled:
        if (step, inputs) not in self._compiled:
            query = step(*inputs)
            engine = engine_of(query)
            self._compiled[step, inputs] = Compiled(engine, engine.to_sql(query), query.schema())
        return self._compiled[step, inputs]

    def run(self, step: Step, *inputs: Hashable) -> ir.Table:
        """Store `step(*inputs)`. If it reads a source on another server, its rows are fetched."""
        return self._store(self.compiled(step, *inputs), step.__name__, (step, inputs))

    def load(self, step: Step, *inputs: Hashable) -> ir.Table:
        """As `run`, into one table whatever the inputs, so that the steps after it are compiled once."""
        query = self.compiled(step, *inputs)
        return self._store(query, step.__name__, (step, query.schema))

    def _store(self, query: Compiled, name: str, slot: Hashable) -> ir.Table:
        path = self._paths.setdefault(slot, f"{self._prefix}{len(self._paths)}_{name.strip('_')}")
        if query.engine is self.engine or isinstance(query.engine, Embedded):
            with query.engine.session():
                self._create(path, f"ENGINE = Memory AS {query.sql}")
        else:
            with received(query.engine.raw(query.sql, "Native", self.parameters), query.schema) as rows:
                self._create(path, f"ENGINE = Memory AS SELECT * FROM {rows}")
        if path not in self._views:
            self._views[path] = self.engine.table_at(path, query.schema, name)
        return self._views[path]

    def view(self, step: Step, *inputs: Hashable) -> ir.Table:
        """`step(*inputs)` as a lazy table that is not stored, and is the same object for every batch."""
        if (step, inputs) not in self._views:
            self._views[step, inputs] = step(*inputs)
        return self._views[step, inputs]

    def rows(self, step: Step, *inputs: Hashable) -> list[dict[str, Any]]:
        """The few rows of `step(*inputs)`, for Python to decide on."""
        query = self.compiled(step, *inputs)
        return query.engine.rows(query.sql, self.parameters)

    def count(self, table: ir.Table, where: Callable[[ir.Table], ir.BooleanValue] | None = None) -> int:
        return self.rows(_count, table, where)[0]["rows"]

    def upload(self, name: str, rows: Sequence[Mapping[str, Any]], schema: Mapping[str, str]) -> ir.Table:
        """A small table from Python. Its rows must be distinct."""
        path = self._prefix + name
        self._create(path, f"({structure(schema)}) ENGINE = Memory")
        if rows:
            lines = "\n".join(json.dumps(row, default=lambda number: f"{number:f}") for row in rows)
            self.engine.command(f"INSERT INTO {path} FORMAT JSONEachRow\n{lines}")
        # An INSERT whose reply was lost is sent again.
        return self._views.setdefault(path, self.engine.table_at(f"(SELECT DISTINCT * FROM {path})", schema))

    def _create(self, path: str, definition: str) -> None:
        self._stored[path] = None
        self.engine.command(f"CREATE OR REPLACE {self._kind} {path} {definition}", self.parameters)


def as_it_is(table: ir.Table) -> ir.Table:
    """The step that only stores a table."""
    return table


def _count(table: ir.Table, where: Callable[[ir.Table], ir.BooleanValue] | None) -> ir.Table:
    return table.aggregate(rows=table.count(where=where(table) if where else None))
