"""Running a flow of small queries, each stored before the next reads it."""

import json
import secrets
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import ibis
import ibis.expr.operations as ops
import ibis.expr.types as ir

from traceeval.clickhouse.embedded import Embedded, received
from traceeval.clickhouse.engine import Engine, QueryError, engine_of
from traceeval.clickhouse.sql import identifier, structure

Step = Callable[..., ir.Table]
TABLE_PREFIX = "traceeval_"
# Working out both sides of a test is quicker than copying the rows of each. So neither side may raise.
_EAGER = "SETTINGS short_circuit_function_evaluation = 'disable'"


@dataclass(frozen=True)
class Compiled:
    engine: Engine
    sql: str
    schema: ibis.Schema


class Steps:
    """Results are Memory tables: temporary ones, or on a server those of its scratch `database`.

    A step is a function from tables to a table. It is called and compiled once for inputs with the same
    columns: the tables' names, like a batch's times, are query parameters.
    """

    def __init__(self, engine: Engine, database: str | None = None) -> None:
        self.engine = engine
        self._parameters: Mapping[str, int] = {}
        self._kind = "TABLE" if database else "TEMPORARY TABLE"
        self._database = f"{identifier(database)}." if database else ""
        self._names: dict[Hashable, str] = {}
        self._compile_for_source = cache(_compile.__wrapped__)  # the shared cache would keep a source open

    @contextmanager
    def batch(self, **parameters: int) -> Iterator[None]:
        """Results last until the end of this block."""
        self._parameters = parameters
        with self.engine.session():
            try:
                yield
            finally:
                with suppress(QueryError):  # if the server is gone, the first error says so
                    self.keep_only()

    def keep_only(self, *tables: ir.Table) -> None:
        """Free the memory of every other result."""
        if names := [self._names.pop(table) for table in set(self._names) - set(tables)]:
            paths = ", ".join(self._database + name for name in names)
            self.engine.command(f"DROP {self._kind} IF EXISTS {paths}")

    def compiled(self, step: Step, *inputs: Hashable) -> tuple[Compiled, Mapping[str, int | str]]:
        """The query of `step(*inputs)`, and its parameters."""
        names = {f"input_{n}": self._names[each] for n, each in enumerate(inputs) if each in self._names}
        general = tuple(self._general(each, f"input_{n}") for n, each in enumerate(inputs))
        reads_source = hasattr(step, "__self__") or not names
        query = (self._compile_for_source if reads_source else _compile)(step, general)
        return query, {**self._parameters, **names}

    def _general(self, given: Hashable, parameter: str) -> Hashable:
        """A table as its node, since two nodes are equal when they are built alike."""
        if not isinstance(given, ir.Table):
            return given
        placeholder = f"{self._database}{{{parameter}:Identifier}}"
        return (self.engine.table_at(placeholder, given.schema()) if given in self._names else given).op()

    def run(self, step: Step, *inputs: Hashable) -> ir.Table:
        """Store `step(*inputs)`. If it reads a source on another server, its rows are fetched."""
        query, parameters = self.compiled(step, *inputs)
        table, create = self._new(step.__name__, query.schema)
        if query.engine is self.engine or isinstance(query.engine, Embedded):
            with query.engine.session():
                self.engine.command(f"{create} ENGINE = Memory AS {query.sql} {_EAGER}", parameters)
        else:
            with received(query.engine.raw(query.sql, "Native", parameters), query.schema) as rows:
                self.engine.command(f"{create} ENGINE = Memory AS SELECT * FROM {rows}")
        return table

    def rows(self, step: Step, *inputs: Hashable) -> list[dict[str, Any]]:
        """The few rows of `step(*inputs)`, for Python to decide on."""
        query, parameters = self.compiled(step, *inputs)
        return query.engine.rows(query.sql, parameters)

    def count(self, table: ir.Table, where: Callable[[ir.Table], ir.BooleanValue] | None = None) -> int:
        return self.rows(_count, table, where)[0]["rows"]

    def upload(self, name: str, rows: Sequence[Mapping[str, Any]], schema: Mapping[str, str]) -> ir.Table:
        """A small table from Python. Its rows must be distinct."""
        table, create = self._new(name, ibis.schema(schema))
        self.engine.command(f"{create} ({structure(schema)}) ENGINE = Memory")
        if not rows:
            return table
        lines = "\n".join(json.dumps(row, default=lambda number: f"{number:f}") for row in rows)
        self.engine.command(f"INSERT INTO {self._database}{self._names[table]} FORMAT JSONEachRow\n{lines}")
        return self.run(_distinct, table)  # an INSERT whose reply was lost is sent again

    def _new(self, label: str, schema: ibis.Schema) -> tuple[ir.Table, str]:
        """A table that is yet to be made, and how the statement that makes it begins."""
        name = f"{TABLE_PREFIX}step_{secrets.token_hex(8)}_{label.strip('_')}"
        table = self.engine.table_at(self._database + name, schema, label)
        self._names[table] = name
        return table, f"CREATE OR REPLACE {self._kind} {self._database}{name}"


@lru_cache(maxsize=512)
def _compile(step: Step, inputs: tuple[Hashable, ...]) -> Compiled:
    query = step(*(each.to_expr() if isinstance(each, ops.Relation) else each for each in inputs))
    engine = engine_of(query)
    return Compiled(engine, engine.to_sql(query), query.schema())


def as_it_is(table: ir.Table) -> ir.Table:
    """The step that only stores a table."""
    return table


def _distinct(table: ir.Table) -> ir.Table:
    return table.distinct()


def _count(table: ir.Table, where: Callable[[ir.Table], ir.BooleanValue] | None) -> ir.Table:
    return table.aggregate(rows=table.count(where=where(table) if where else None))
