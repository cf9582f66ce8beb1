"""A table of a ClickHouse database, and how to tell from its parts that it changed."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import ibis.expr.types as ir

from traceeval.clickhouse.engine import Engine, QueryError
from traceeval.clickhouse.sql import identifier, quote
from traceeval.common.documents import content_sha256
from traceeval.common.window import SECOND_NS
from traceeval.errors import TraceevalError
from traceeval.sources.batches import EARLIEST_NS, LATEST_NS


class Part(NamedTuple):
    """A piece of a source whose name changes whenever its rows do, and the times that it covers."""

    name: str
    first_ns: int = EARLIEST_NS
    last_ns: int = LATEST_NS


@dataclass(frozen=True)
class StoredTable:
    """A table as it stands when it is first asked about."""

    engine: Engine
    database: str
    name: str

    def beside(self, name: str) -> "StoredTable":
        return StoredTable(self.engine, self.database, name)

    @property
    def path(self) -> str:
        return f"{identifier(self.database)}.{identifier(self.name)}"

    @cached_property
    def _described(self) -> list[dict[str, Any]] | None:
        try:
            return self.engine.rows(f"DESCRIBE TABLE {self.path}")
        except QueryError as error:
            if error.name == "UNKNOWN_DATABASE":
                message = f"{self.engine.label} has no database {self.database!r}. Check the source's URL."
                raise TraceevalError(message) from None
            if error.name not in ("UNKNOWN_TABLE", "ACCESS_DENIED"):
                raise
            return [] if error.name == "UNKNOWN_TABLE" else None

    @property
    def is_denied(self) -> bool:
        """A server does not tell an account whether a table that it may not see is there."""
        return self._described is None

    @property
    def denial(self) -> str:
        return f"Any rows in {self.name} are left out, as this account lacks GRANT SELECT ON {self.path}."

    def columns(self) -> dict[str, str]:
        """ClickHouse's type of each column; none if the account sees no such table."""
        return {row["name"]: row["type"] for row in self._described or ()}

    def rows(self, schema: dict[str, str]) -> ir.Table:
        return self.engine.table_at(self.path, schema, self.name)

    @cached_property
    def about(self) -> dict[str, Any]:
        (row,) = self.engine.rows(f"""
            SELECT engine, partition_key, toString(uuid) AS id,
                (SELECT count() FROM system.settings WHERE name = 'apply_mutations_on_fly' AND value = '1')
                    AS mutates_on_read
            FROM system.tables WHERE database = {quote(self.database)} AND name = {quote(self.name)}""")
        return row

    def parts(self, *time_columns: str) -> list[Part] | None:
        """None when they do not tell what the account reads. They have times if partitioned by these."""
        if self._parts is None:
            return None
        is_timed = not set(time_columns).isdisjoint(re.findall(r"\w+", self.about["partition_key"]))
        # A column's default or alias changes what is read, and no part.
        parts = [Part(f"{self.path} {content_sha256(self._described)}")]
        for row in self._parts:
            # Times are whole seconds, and zero when the partition key has no time column.
            has_times = is_timed and 0 < row["first"] <= row["last"]
            times = (row["first"] * SECOND_NS, (row["last"] + 1) * SECOND_NS - 1) if has_times else ()
            parts.append(Part(f"{self.path} {row['content']} {row['rows']}", *times))
        return parts

    def edits(self) -> str | None:
        """Changes when rows are changed in place, but not when they are added or merged."""
        if self._parts is None:
            return None
        mutations: dict[str, int] = {}
        for row in self._parts:
            if row["data_version"] != row["min_block_number"]:
                mutations[row["partition_id"]] = max(
                    row["data_version"], mutations.get(row["partition_id"], 0)
                )
        unsettled = [
            row["name"]
            for row in self._parts
            if row["data_version"] < mutations.get(row["partition_id"], 0) or row["name"].startswith("patch-")
        ]
        return content_sha256([self.about["id"], self._described, mutations, unsettled])

    @cached_property
    def _parts(self) -> list[dict[str, Any]] | None:
        looks_up = any("dictGet" in row["default_expression"] for row in self._described or ())
        if "MergeTree" not in self.about["engine"] or self.about["mutates_on_read"] or looks_up:
            return None
        query = f"""
            SELECT name, partition_id, data_version, min_block_number, hash_of_all_files AS content, rows,
                toInt64(min_time) AS first, toInt64(max_time) AS last
            FROM system.parts
            WHERE active AND database = {quote(self.database)} AND table = {quote(self.name)} ORDER BY name"""
        try:
            before = self.engine.rows(query)
        except QueryError as error:
            if error.name == "ACCESS_DENIED":
                return None
            raise
        # Fewer rows than the parts hold show a row policy, which can change while the parts do not.
        (seen,) = self.engine.rows(f"SELECT count() AS rows FROM {self.path}")
        if seen["rows"] < _rows_in(before) and seen["rows"] < _rows_in(self.engine.rows(query)):
            return None
        return before


def _rows_in(parts: list[dict[str, Any]]) -> int:
    return sum(part["rows"] for part in parts)


def all_parts(*found: list[Part] | None) -> list[Part] | None:
    """Of several tables, unless one's are not known."""
    return None if None in found else [part for parts in found for part in parts or ()]
