"""Bringing a window's rolled-up days up to date, reusing each day that is known to be unchanged."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import ibis.expr.types as ir

import traceeval
from traceeval.analyses import metrics
from traceeval.clickhouse import agg, fn, is_in, struct, table_expression, when
from traceeval.clickhouse.engine import LimitError
from traceeval.common.documents import content_sha256
from traceeval.common.progress import progress
from traceeval.common.window import DAY_NS, HOUR_NS, from_nanoseconds, nanoseconds
from traceeval.pricing import PriceTable
from traceeval.schema.columns import fault_bit
from traceeval.snapshots.cache import prune
from traceeval.snapshots.stores import Store
from traceeval.sources.base import Day, Layout, Part, Scan, Slots
from traceeval.tail_policy.weights import Samplers

MAX_SHARDS = 64
BATCH_SPANS = 1_000_000
BATCH_DAYS = 31
PATCH_NS = 4 * HOUR_NS


class Facts(NamedTuple):
    """What holds for all the kept days, so that questions need not read columns that cannot matter."""

    weighted: bool
    environments: int
    partial_costs: bool
    largest_cost_usd: float


@dataclass(frozen=True)
class Refreshed:
    days: list[Day]
    parts: list[str]
    notes: list[str]
    facts: Facts


@cache
def rules_digest() -> str:
    """Of the whole package, so that no rule can change unseen, wherever its file lies."""
    package = Path(traceeval.__file__).parent
    digest = hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.yml")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def refresh(layout: Layout, name: str, window: Scan, prices: PriceTable | None, store: Store) -> Refreshed:
    settings = layout.settings
    # Read before the rows: a span that arrives meanwhile then makes the next snapshot look again.
    source_parts = layout.parts()
    if source_parts is None:
        source_parts = [Part(secrets.token_hex())]
    rules = [
        *(rules_digest(), name, settings.mapping_sha256, settings.scratch, nanoseconds(settings.span_margin)),
        *(prices and prices.sha256, Samplers(settings).digest),
    ]
    whole_days = (window.since_ns // DAY_NS, -(-window.until_ns // DAY_NS))
    key = content_sha256([rules, whole_days, source_parts])
    if record := store.recall(key):
        return Refreshed(
            [Day(*day) for day in record["days"]], record["parts"], record["notes"], Facts(*record["facts"])
        )

    days = layout.days(window)
    kept = _Days(layout, store, rules, source_parts).brought_up_to_date(days, prices)
    parts = _one_row_per_trace(store, {day: kept[day] for day in days})
    notes = layout.left_out(Scan(*(bound * DAY_NS for bound in whole_days)))
    facts = _facts(store.table(parts))
    store.remember(key, {"days": days, "parts": parts, "notes": notes, "facts": facts})
    prune()
    return Refreshed(days, parts, notes, facts)


def _facts(rows: ir.Table) -> Facts:
    amounts = [fn("ifNull", amount, Decimal(0)) for amount in (metrics.cost_usd(rows), rows.total_cost_usd)]
    query = rows.aggregate(
        weighted=agg("max", fn("ifNull", rows.sample_weight > 1, False)),
        environments=agg("uniqExact", fn("ifNull", rows.environment, ""), type="int64"),
        partial_costs=agg("max", metrics.is_partial(rows)),
        largest_cost_usd=fn("toFloat64", agg("max", fn("greatest", *amounts)), type="float64"),
    )
    return Facts(**rows.get_backend().rows(query)[0])


def _label(day: Day) -> str:
    return from_nanoseconds(day.start_ns).date().isoformat()


class _Days:
    """The kept days of one source under one set of rules."""

    def __init__(self, layout: Layout, store: Store, rules: list[Any], source_parts: list[Part]) -> None:
        self.layout = layout
        self.store = store
        self.rules = rules
        self.source_parts = source_parts
        self.shards = 1

    def brought_up_to_date(self, days: list[Day], prices: PriceTable | None) -> dict[Day, list[str]]:
        records = {day: self.store.recall(self._key(day)) for day in days}
        kept = {
            day: record["parts"]
            for day, record in records.items()
            if record and record["from"] == self._names(day)
        }
        stale = [day for day in days if day not in kept]
        if not stale:
            return kept
        batches = self._batches(stale)
        slots = Slots(several_days=len(batches) < len(stale))
        query = self.layout.engine.to_sql(self.layout.roots(stale, slots, prices))
        for batch in progress(batches, "Rolling up", "day"):
            # Only a query for one day gives a row for every trace that it reads, which patching relies on.
            patched = slots.days is None and self._patched(query, batch[0], records[batch[0]])
            for day, parts in [(batch[0], patched)] if patched else self._rolled_up(query, batch):
                kept[day] = parts
                self.store.remember(self._key(day), {"parts": parts, "from": self._names(day)})
        return kept

    def _key(self, day: Day) -> str:
        return content_sha256([self.rules, day])

    def _read_by(self, day: Day) -> list[Part]:
        return [
            part
            for part in self.source_parts
            if part.first_ns < day.until_ns and part.last_ns >= day.since_ns
        ]

    def _names(self, day: Day) -> list[str]:
        return sorted(part.name for part in self._read_by(day))

    def _batches(self, days: list[Day]) -> list[list[Day]]:
        """Small days go together, as planning the query takes longer than running it on one of them."""
        batches: list[list[Day]] = []
        spans = BATCH_SPANS
        for day in days:
            size = self.layout.span_counts.get(day.start_ns, BATCH_SPANS)
            # A gap between the days would be scanned too, so it must be empty.
            skipped = batches and any(
                batches[-1][-1].start_ns < at < day.start_ns for at in self.layout.span_counts
            )
            if spans + size > BATCH_SPANS or skipped or len(batches[-1]) == BATCH_DAYS:
                batches.append([])
                spans = 0
            batches[-1].append(day)
            spans += size
        return batches

    def _rolled_up(self, query: str, batch: list[Day]) -> Iterator[tuple[Day, list[str]]]:
        if len(batch) > 1:
            with (
                suppress(LimitError),
                self.store.temporary(self.layout.engine, Slots.fill(query, batch)) as rows,
            ):
                yield from [
                    (day, [self.store.write(_label(day), self.store.engine, _of_day(rows, day))])
                    for day in batch
                ]
                return
        for day in batch:
            yield day, self._in_shards(query, day)

    def _in_shards(self, query: str, day: Day) -> list[str]:
        """The day in one part, or split by trace id into as many as the engine's limits ask for."""
        engine = self.layout.engine
        while True:
            shards = (f"({Slots.fill(query, day, n, self.shards)})" for n in range(self.shards))
            try:
                tables = (table_expression(shard, self.store.schema, engine) for shard in shards)
                return [self.store.write(_label(day), engine, _of_day(rows, day)) for rows in tables]
            except LimitError:
                if self.shards >= MAX_SHARDS:
                    raise
                self.shards *= 2

    def _patched(self, query: str, day: Day, record: dict[str, Any] | None) -> list[str] | None:
        """When spans were only added, in a short stretch, only that stretch's traces are rolled up again.

        So a new day does not cost the day before it too, whose last traces reach into it.
        """
        if not record or not set(record["from"]) < set(self._names(day)):
            return None
        added = [part for part in self._read_by(day) if part.name not in record["from"]]
        since = max(day.since_ns, min(part.first_ns for part in added))
        until = min(day.until_ns, max(part.last_ns for part in added) + 1)
        ids = self.layout.trace_ids(Scan(since, until)) if until - since <= PATCH_NS else None
        if ids is None:
            return None
        engine = self.layout.engine
        with (
            suppress(LimitError),
            self.store.temporary(engine, Slots.fill(query, day, ids=engine.to_sql(ids))) as again,
        ):
            before = self.store.table(record["parts"])
            rows = before.filter(~is_in(before.trace_id, again.trace_id)).union(_of_day(again, day))
            return [self.store.write(_label(day), self.store.engine, rows)]
        return None


def _of_day(rows: ir.Table, day: Day) -> ir.Table:
    return rows.filter(Scan(day.start_ns, day.start_ns + DAY_NS).covers(rows.started_at))


def _one_row_per_trace(store: Store, days: dict[Day, list[str]]) -> list[str]:
    """Spans far from their root can make a second row on another day. The first completed row stays."""
    parts = [part for day_parts in days.values() for part in day_parts]
    if len(days) < 2:
        return parts
    rows = store.table(parts)
    hashes = rows.group_by(key=_id_hash(rows)).aggregate(rows=rows.count())
    repeated = hashes.filter(hashes.rows > 1)
    if not store.engine.rows(repeated.limit(1)):
        return parts

    suspects = rows.filter(is_in(_id_hash(rows), repeated.key))
    traces = suspects.group_by("trace_id").aggregate(
        rows=suspects.count(),
        started_at=agg(
            "argMin", suspects.started_at, struct(open=~suspects.completed, at=suspects.started_at)
        ),
    )
    traces = traces.filter(traces.rows > 1)
    winners = traces.select(row=_row_key(traces))
    day_starts = suspects.select(
        day=fn("intDiv", fn("toUnixTimestamp64Nano", suspects.started_at), DAY_NS, type="int64")
    )
    touched = {row["day"] * DAY_NS for row in store.engine.rows(day_starts.distinct())}

    def mended(part: str) -> Any:
        table = store.table([part])
        table = table.filter(~is_in(table.trace_id, traces.trace_id) | is_in(_row_key(table), winners.row))
        mark = when(is_in(table.trace_id, traces.trace_id), fault_bit("spans_out_of_reach"), 0)
        return table.mutate(faults=fn("bitOr", table.faults, mark))

    return [
        store.write(_label(day), store.engine, mended(part)) if day.start_ns in touched else part
        for day, day_parts in days.items()
        for part in day_parts
    ]


def _id_hash(rows: ir.Table) -> ir.IntegerValue:
    return fn("cityHash64", rows.trace_id, type="uint64")


def _row_key(rows: ir.Table) -> ir.StringValue:
    return fn("concat", rows.trace_id, " ", fn("toString", rows.started_at))
