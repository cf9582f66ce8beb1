"""What the rest of the package needs from a source, whatever its layout."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import ibis.expr.types as ir

from traceeval.clickhouse import fn, identifier, quote, sql, table_expression
from traceeval.engine import Engine, QueryError
from traceeval.errors import TraceevalError
from traceeval.pricing import PriceTable
from traceeval.settings import Settings

EARLIEST_NS, LATEST_NS = -(2**61), 7 * 10**18


class Part(NamedTuple):
    """A piece of a source whose name changes whenever its rows do, and the times that it covers."""

    name: str
    first_ns: int = EARLIEST_NS
    last_ns: int = LATEST_NS


class Scan(NamedTuple):
    """A half-open range of span starts. Either end may be a slot that is filled in later."""

    since_ns: int | ir.IntegerValue = EARLIEST_NS
    until_ns: int | ir.IntegerValue = LATEST_NS

    def covers(self, time: ir.TimestampValue) -> ir.BooleanValue:
        since, until = (
            fn("fromUnixTimestamp64Nano", fn("toInt64", bound), "UTC", type=time.type()) for bound in self
        )
        return (time >= since) & (time < until)


class Day(NamedTuple):
    """A UTC day, and the range in which the spans of its traces lie."""

    start_ns: int
    since_ns: int
    until_ns: int

    @property
    def scan(self) -> Scan:
        return Scan(self.since_ns, self.until_ns)


@dataclass
class Span:
    """One span with its content, unmasked."""

    span_id: str
    parent_id: str
    name: str
    status: str
    status_message: str
    start_ns: int
    duration_ns: int
    role: str  # one of spans.ROLES
    call_like: bool
    attributes: dict[str, str]
    events: list[tuple[str, dict[str, str]]] = field(default_factory=list)


class Slots:
    """Numbers left open in a query, so that it is compiled once and run for each day and shard."""

    NAMES = ("since", "until", "day", "shard", "shards")

    def __init__(self) -> None:
        # No literal can hold these marks: `quote` writes a NUL as an escape.
        self.since, self.until, self.day, self.shard, self.shards = (
            sql(f"\0{name}\0", "int64") for name in self.NAMES
        )
        self.scan = Scan(self.since, self.until)

    def in_shard(self, trace_id: ir.StringValue) -> ir.BooleanValue:
        shard = fn("modulo", fn("cityHash64", trace_id), self.shards, type="int64")
        return (self.shards == 1) | (shard == self.shard)

    @classmethod
    def fill(cls, query: str, day: Day, shard: int = 0, shards: int = 1) -> str:
        for name, value in zip(
            cls.NAMES, (day.since_ns, day.until_ns, day.start_ns, shard, shards), strict=True
        ):
            query = query.replace(f"\0{name}\0", str(value))
        return query


class Layout(ABC):
    """A source as it stands at one moment."""

    def __init__(self, engine: Engine, settings: Settings, parts: Callable[[], list[Part] | None]) -> None:
        self.engine = engine
        self.settings = settings
        self.mapping = settings.mapping()
        # None when changes cannot be seen from metadata, so that nothing may be reused.
        self.parts = parts
        self.notes: list[str] = []

    @abstractmethod
    def days(self, window: Scan) -> list[Day]:
        """The days of the window on which a trace may start."""

    @abstractmethod
    def roots(self, days: Sequence[Day], slots: Slots, prices: PriceTable | None) -> ir.Table:
        """The snapshot columns of the traces in the slots' scan and shard. It will run for these days."""

    @abstractmethod
    def content(self, wanted: dict[Day, list[str]]) -> Iterator[tuple[str, list[Span]]]:
        """The spans of each wanted trace id that is still there, in any order."""

    def left_out(self, window: Scan) -> list[str]:
        """Notes that count the rows which belong to no trace."""
        return []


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
        return table_expression(self.path, schema, self.engine, self.name)

    def parts(self) -> list[Part] | None:
        """Known only for the MergeTree family, where any insert, merge, update or delete renames a part."""
        query = f"""
            SELECT concat(name, ' ', hash_of_all_files, ' ', toString(rows)) AS part,
                toInt64(min_time) AS first, toInt64(max_time) AS last
            FROM system.parts WHERE active AND database = {quote(self.database)} AND table = {quote(self.name)}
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
