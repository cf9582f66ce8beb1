"""Where rolled-up tables are kept: as Parquet in the local cache, or in a scratch database."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TypeVar

import ibis.expr.types as ir
import msgspec

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import STEP_SETTINGS, local
from traceeval.clickhouse.engine import Engine, Parameters
from traceeval.clickhouse.server import Server
from traceeval.clickhouse.sql import default_of, identifier, quote, structure
from traceeval.clickhouse.steps import TABLE_PREFIX, Steps
from traceeval.common import disk
from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError
from traceeval.sources.base import Layout

Record = TypeVar("Record", bound=msgspec.Struct)
Schema = Mapping[str, str]


class Store(ABC):
    """Tables that never change once written. Small local records say which belong together."""

    engine: Engine
    batch_spans: int
    """How many spans are rolled up at once."""

    def __init__(self) -> None:
        self.folder = HERE.cache / "snapshots"
        self.folder.mkdir(exist_ok=True)

    @abstractmethod
    def steps(self) -> Steps: ...

    @abstractmethod
    def _write(self, name: str, sql: str, schema: Schema, parameters: Parameters) -> None: ...

    @abstractmethod
    def read(self, names: Sequence[str], schema: Schema) -> ir.Table: ...

    @abstractmethod
    def receipts(self, names: Sequence[str]) -> dict[str, str]:
        """For each table that is there, a text that changes if the table is damaged."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    def write(self, name: str, rows: ir.Table, schema: Schema, steps: Steps) -> str:
        """Keep these columns of a step's result."""
        query, parameters = steps.compiled(_typed, rows, tuple(schema.items()))
        self._write(name, query.sql, schema, parameters)
        return name

    def remember(self, name: str, record: msgspec.Struct) -> None:
        disk.write_text(self.folder / f"{name}.json", msgspec.json.encode(record).decode())

    def recall(self, pattern: str, kind: type[Record]) -> Iterator[Record]:
        """The records whose names match, but for damaged ones."""
        for path in sorted(self.folder.glob(f"{pattern}.json")):
            try:
                yield msgspec.json.decode(path.read_bytes(), type=kind)
            except (OSError, ValueError):
                continue

    def forget(self, name: str) -> None:
        (self.folder / f"{name}.json").unlink(missing_ok=True)

    def touch(self, name: str) -> None:
        """Pruning goes by a record's last use."""
        with suppress(FileNotFoundError):
            os.utime(self.folder / f"{name}.json")


def _typed(rows: ir.Table, schema: tuple[tuple[str, str], ...]) -> ir.Table:
    """Text is left as it is: a cast would copy it, and undo a dictionary encoding."""

    def typed(name: str, dtype: str) -> ir.Value:
        if name not in rows.columns:
            return ch.empty(dtype)
        return rows[name] if dtype.endswith("string") else ch.cast(rows[name], dtype)

    return rows.select(**{name: typed(name, dtype) for name, dtype in schema})


class ParquetStore(Store):
    engine = local()
    batch_spans = 1_500_000

    def steps(self) -> Steps:
        return Steps(self.engine)

    def _write(self, name: str, sql: str, schema: Schema, parameters: Parameters) -> None:
        with disk.replacing(self.folder / f"{name}.parquet") as partial:
            local().write_parquet(sql, partial, parameters)

    def read(self, names: Sequence[str], schema: Schema) -> ir.Table:
        return local().parquet([self.folder / f"{name}.parquet" for name in names], schema)

    def receipts(self, names: Sequence[str]) -> dict[str, str]:
        # Damage that leaves these as they were is caught by the checksum of each page that is read.
        paths = {name: self.folder / f"{name}.parquet" for name in names}
        found = {name: path.stat() for name, path in paths.items() if path.exists()}
        return {name: f"{status.st_size} {status.st_mtime_ns}" for name, status in found.items()}

    def remove(self, name: str) -> None:
        (self.folder / f"{name}.parquet").unlink(missing_ok=True)


class ScratchStore(Store):
    batch_spans = 20_000_000  # a batch that meets the account's memory limit is split

    def __init__(self, server: Server, database: str) -> None:
        super().__init__()
        self.engine = server
        self.database = database
        server.use_settings(STEP_SETTINGS)

    def steps(self) -> Steps:
        return Steps(self.engine, self.database)

    def _table(self, name: str) -> str:
        return TABLE_PREFIX + name.replace(".", "_")

    def _path(self, name: str) -> str:
        return f"{identifier(self.database)}.{self._table(name)}"

    def _write(self, name: str, sql: str, schema: Schema, parameters: Parameters) -> None:
        definition = f"({structure(schema)}) ENGINE = MergeTree ORDER BY tuple() AS {sql}"
        self.engine.command(f"CREATE OR REPLACE TABLE {self._path(name)} {definition}", parameters)

    def read(self, names: Sequence[str], schema: Schema) -> ir.Table:
        # Named one by one, so that a dropped table is an error and not fewer rows.
        selects = " UNION ALL ".join(f"SELECT * FROM {self._path(name)}" for name in names)
        nothing = ", ".join(f"{default_of(dtype)} AS {identifier(name)}" for name, dtype in schema.items())
        return self.engine.table_at(f"({selects or f'SELECT {nothing} WHERE 0'})", schema)

    def _tables(self, test: str = "true") -> dict[str, int]:
        query = (
            f"SELECT name, total_rows FROM system.tables WHERE database = {quote(self.database)} AND {test}"
        )
        return {row["name"]: row["total_rows"] for row in self.engine.rows(query)}

    def receipts(self, names: Sequence[str]) -> dict[str, str]:
        rows = self._tables()
        return {name: str(rows[self._table(name)]) for name in names if self._table(name) in rows}

    def remove(self, name: str) -> None:
        self.engine.command(f"DROP TABLE IF EXISTS {self._path(name)}")

    def prune(self, older_than: timedelta) -> int:
        """Drop the tables that were made longer ago than this, by anyone."""
        old = self._tables(
            f"match(name, '^{TABLE_PREFIX}(step_|roots_|[0-9a-f]{{32}}_)[a-z0-9_]+$') "
            f"AND metadata_modification_time <= now() - {int(older_than.total_seconds())}"
        )
        for table in old:
            self.remove(table.removeprefix(TABLE_PREFIX))
        return len(old)


def store_for(layout: Layout) -> Store:
    if not layout.settings.scratch:
        return ParquetStore()
    if not isinstance(layout.engine, Server):
        raise TraceevalError("`scratch` in traceeval.yml needs a server as the source. Remove it.")
    return ScratchStore(layout.engine, layout.settings.scratch)


def prune_scratch(layout: Layout, older_than: timedelta) -> int:
    store = store_for(layout)
    if not isinstance(store, ScratchStore):
        raise TraceevalError("traceeval.yml names no `scratch` database, so there is none to prune.")
    return store.prune(older_than)
