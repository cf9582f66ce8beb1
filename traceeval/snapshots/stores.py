"""Where rolled-up days are kept: Parquet in the local cache, or tables in a scratch database."""

import json
import os
import secrets
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import ibis.expr.types as ir

from traceeval.clickhouse import identifier, quote, table_expression
from traceeval.clickhouse.engine import Engine, Query, local
from traceeval.clickhouse.server import Server
from traceeval.common import disk
from traceeval.errors import TraceevalError
from traceeval.schema.columns import snapshot_columns
from traceeval.sources.base import Layout

SCRATCH_PREFIX = "traceeval_roots_"


class Store(ABC):
    """Immutable parts, each the result of one query. A small local record says which belong together."""

    engine: Engine

    def __init__(self, schema: dict[str, str]) -> None:
        self.schema = schema
        self.folder = disk.cache_folder() / "snapshots"

    @abstractmethod
    def write(self, label: str, engine: Engine, query: Query) -> str:
        """Run the query and keep its rows; returns the part's name."""

    @abstractmethod
    def intact(self, parts: Sequence[str]) -> bool: ...

    @abstractmethod
    def table(self, parts: Sequence[str]) -> ir.Table: ...

    @abstractmethod
    def remove(self, part: str) -> None: ...

    @contextmanager
    def temporary(self, engine: Engine, query: Query) -> Iterator[ir.Table]:
        part = self.write("temporary", engine, query)
        try:
            yield self.table([part])
        finally:
            self.remove(part)

    def remember(self, key: str, record: dict[str, Any]) -> None:
        disk.write_text(self.folder / f"{key}.json", json.dumps(record))

    def recall(self, key: str) -> dict[str, Any] | None:
        """The record under the key, if it and all its `parts` are whole."""
        path = self.folder / f"{key}.json"
        try:
            record = json.loads(path.read_bytes())
            if not self.intact(record["parts"]):
                return None
            os.utime(path)
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return record


class ParquetStore(Store):
    engine = local()

    def write(self, label: str, engine: Engine, query: Query) -> str:
        # Small blocks stay in the processor's cache through a roll-up's many steps. A server is sent none.
        rows = engine.raw(query, "Parquet", {"max_block_size": 4096})
        name = f"{label}-{secrets.token_hex(6)}-{zlib.crc32(rows):08x}.parquet"
        with disk.replacing(self.folder / name) as partial:
            partial.write_bytes(rows)
        return name

    def intact(self, parts: Sequence[str]) -> bool:
        for name in parts:
            if not name.endswith(f"-{_checksum(self.folder / name):08x}.parquet"):
                return False
            os.utime(self.folder / name)  # pruning goes by last use
        return True

    def table(self, parts: Sequence[str]) -> ir.Table:
        return local().parquet([self.folder / name for name in parts], self.schema, "roots")

    def remove(self, part: str) -> None:
        (self.folder / part).unlink()


class ScratchStore(Store):
    def __init__(self, schema: dict[str, str], engine: Engine, database: str) -> None:
        super().__init__(schema)
        self.engine = engine
        self.database = database

    def write(self, label: str, engine: Engine, query: Query) -> str:
        name = f"{SCRATCH_PREFIX}{label.replace('-', '')}_{secrets.token_hex(6)}"
        engine.command(
            f"CREATE OR REPLACE TABLE {identifier(self.database)}.{name} ENGINE = MergeTree ORDER BY tuple() "
            f"AS {engine.to_sql(query)}"
        )
        return name

    def intact(self, parts: Sequence[str]) -> bool:
        present = self.engine.rows(f"SELECT name FROM system.tables WHERE database = {quote(self.database)}")
        return set(parts) <= {row["name"] for row in present}

    def table(self, parts: Sequence[str]) -> ir.Table:
        if not parts:
            return local().parquet([], self.schema, "roots")
        # Named one by one, so that a dropped table is an error and not fewer rows.
        selects = " UNION ALL ".join(f"SELECT * FROM {identifier(self.database)}.{name}" for name in parts)
        return table_expression(f"({selects})", self.schema, self.engine, "roots")

    def remove(self, part: str) -> None:
        self.engine.command(f"DROP TABLE IF EXISTS {identifier(self.database)}.{part}")


def store_for(layout: Layout) -> Store:
    settings = layout.settings
    schema = snapshot_columns(list(settings.labels))
    if not settings.scratch:
        return ParquetStore(schema)
    if not isinstance(layout.engine, Server):
        raise TraceevalError("`scratch` in traceeval.yml needs a server as the source. Remove it.")
    return ScratchStore(schema, layout.engine, settings.scratch)


def prune_scratch(layout: Layout, older_than: timedelta) -> int:
    """Drop the snapshot tables that were made longer ago than this, by anyone."""
    store = store_for(layout)
    if not isinstance(store, ScratchStore):
        raise TraceevalError("traceeval.yml names no `scratch` database, so there is none to prune.")
    old = store.engine.rows(
        f"SELECT name FROM system.tables WHERE database = {quote(store.database)} "
        f"AND match(name, '^{SCRATCH_PREFIX}[a-z0-9_]+$') "
        f"AND metadata_modification_time <= now() - {int(older_than.total_seconds())}"
    )
    for row in old:
        store.remove(row["name"])
    return len(old)


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum
