"""What the rest of the package needs from a source, whatever its layout."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import ibis.expr.types as ir

from traceeval.clickhouse import fn, identifier, quote, sql, table_expression
from traceeval.clickhouse.engine import Engine, QueryError
from traceeval.errors import TraceevalError
from traceeval.pricing import PriceTable
from traceeval.schema.settings import Settings

EARLIEST_NS, LATEST_NS = -(2**61), 7 * 10**18
FIRST_KEY_NS, LAST_KEY_NS = 10**14, 42 * 10**17  # 2 January 1970 and 2103
_DAYS = "array<struct<start_ns: int64, since_ns: int64, until_ns: int64>>"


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
        # Servers up to 25.8 at least skip every part when a bound overflows the Date or DateTime of the
        # table's keys. So an end that far out is left open.
        first, last = (fn("toInt64", bound, type="int64") for bound in self)
        keyed = (fn("least", fn("greatest", bound, FIRST_KEY_NS), LAST_KEY_NS) for bound in (first, last))
        since, until = (fn("fromUnixTimestamp64Nano", bound, "UTC", type=time.type()) for bound in keyed)
        return ((first < FIRST_KEY_NS) | (time >= since)) & ((last > LAST_KEY_NS) | (time < until))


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
    """What is left open in a query, so that it is compiled once and run for each day and shard.

    A query with `several_days` takes a run of days at once, and still treats each as if it came alone.
    """

    def __init__(self, several_days: bool = False) -> None:
        self.since, self.until, self.day, self.shard, self.shards = (
            sql(_mark(name), "int64") for name in ("since", "until", "day", "shard", "shards")
        )
        self.scan = Scan(self.since, self.until)
        self.days = sql(_mark("days"), _DAYS) if several_days else None

    def in_shard(self, trace_id: ir.StringValue) -> ir.BooleanValue:
        shard = fn("modulo", fn("cityHash64", trace_id), self.shards, type="int64")
        chosen = fn(_mark("membership"), trace_id, sql(_mark("ids"), "null"), type="boolean")
        return chosen & ((self.shards == 1) | (shard == self.shard))

    @staticmethod
    def fill(
        query: str, day: Day | list[Day], shard: int = 0, shards: int = 1, ids: str | None = None
    ) -> str:
        """`ids` is a query for the only trace ids to read."""
        days = day if isinstance(day, list) else [day]
        values = {
            "since": whole(days).since_ns,
            "until": whole(days).until_ns,
            "day": days[0].start_ns,
            "days": f"CAST({[tuple(each) for each in days]}, 'Array(Tuple(Int64, Int64, Int64))')",
            "shard": shard,
            "shards": shards,
            "membership": "globalIn" if ids else "notEquals",
            "ids": f"({ids})" if ids else "''",
        }
        for name, value in values.items():
            query = query.replace(_mark(name), str(value))
        return query


def _mark(name: str) -> str:
    # No literal can hold one: `quote` writes a NUL as an escape.
    return f"\0{name}\0"


def whole(days: Sequence[Day]) -> Scan:
    return Scan(min(day.since_ns for day in days), max(day.until_ns for day in days))


class Layout(ABC):
    """A source as it stands at one moment."""

    def __init__(self, engine: Engine, settings: Settings, parts: Callable[[], list[Part] | None]) -> None:
        self.engine = engine
        self.settings = settings
        self.mapping = settings.mapping()
        # None when changes cannot be seen from metadata, so that nothing may be reused.
        self.parts = parts
        self.notes: list[str] = []
        self.span_counts: dict[int, int] = {}
        """By the start of each day, once `days` has counted them."""

    @abstractmethod
    def days(self, window: Scan) -> list[Day]:
        """The days of the window on which a trace may start."""

    @abstractmethod
    def roots(self, days: Sequence[Day], slots: Slots, prices: PriceTable | None) -> ir.Table:
        """The snapshot columns of the traces in the slots' scan and shard. It will run for these days."""

    @abstractmethod
    def content(self, wanted: dict[Day, list[str]]) -> Iterator[tuple[str, list[Span]]]:
        """The spans of each wanted trace id that is still there, in any order."""

    def trace_ids(self, scan: Scan) -> ir.Table | None:
        """The id of each span's trace; None for a layout without spans."""
        return None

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
