"""A table of a ClickHouse database, and how to tell that it changed."""

from dataclasses import dataclass
from typing import NamedTuple

import ibis.expr.types as ir

from traceeval.clickhouse.engine import Engine, QueryError
from traceeval.clickhouse.sql import identifier, quote
from traceeval.errors import TraceevalError
from traceeval.sources.batches import EARLIEST_NS, LATEST_NS


class Part(NamedTuple):
    """A piece of a source whose name changes whenever its rows do, and the times that it covers."""

    name: str
    first_ns: int = EARLIEST_NS
    last_ns: int = LATEST_NS


@dataclass(frozen=True)
class StoredTable:
    """A table of a ClickHouse database."""

    engine: Engine
    database: str
    name: str

    def beside(self, name: str) -> "StoredTable":
        return StoredTable(self.engine, self.database, name)

    @property
    def path(self) -> str:
        return f"{identifier(self.database)}.{identifier(self.name)}"

    def columns(self) -> dict[str, str]:
        """ClickHouse's type of each column; none if there is no such table."""
        try:
            return {row["name"]: row["type"] for row in self.engine.rows(f"DESCRIBE TABLE {self.path}")}
        except QueryError as error:
            if error.name == "UNKNOWN_TABLE":
                return {}
            if error.name == "UNKNOWN_DATABASE":
                message = f"{self.engine.label} has no database {self.database!r}. Check the source's URL."
                raise TraceevalError(message) from None
            raise

    def rows(self, schema: dict[str, str]) -> ir.Table:
        return self.engine.table_at(self.path, schema, self.name)

    def parts(self) -> list[Part] | None:
        """Known only for the MergeTree family, where any insert, merge, update or delete renames a part."""
        query = f"""
            SELECT concat(name, ' ', hash_of_all_files, ' ', toString(rows)) AS part,
                toInt64(min_time) AS first, toInt64(max_time) AS last
            FROM system.parts
            WHERE active AND database = {quote(self.database)} AND table = {quote(self.name)}
            ORDER BY part"""
        try:
            found = self.engine.rows(query)
        except QueryError as error:
            if error.name == "ACCESS_DENIED":
                return None
            raise
        # Times are whole seconds, and zero when the partition key has no time column.
        return [
            Part(f"{self.path} {row['part']}", row["first"] * 10**9, (row["last"] + 1) * 10**9)
            if 0 < row["first"] <= row["last"]
            else Part(f"{self.path} {row['part']}")
            for row in found
        ] or None
