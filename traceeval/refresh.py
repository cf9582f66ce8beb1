"""Bringing a window's rolled-up days up to date, reusing each day that is known to be unchanged."""

import hashlib
import secrets
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import ibis.expr.types as ir

from traceeval import metrics
from traceeval.clickhouse import agg, fn, is_in, struct, when
from traceeval.columns import fault_bit
from traceeval.documents import content_sha256
from traceeval.engine import LimitError
from traceeval.pricing import PriceTable
from traceeval.progress import progress
from traceeval.sampler.weights import Samplers
from traceeval.sources.base import Day, Layout, Part, Scan, Slots
from traceeval.stores import Store
from traceeval.window import DAY_NS, from_nanoseconds, nanoseconds

MAX_SHARDS = 64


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
    """Any change to the package may be a change to the roll-up."""
    package = Path(__file__).parent
    digest = hashlib.sha256()
    for pattern in ("*.py", "*.yml", "sources/*.py", "pricing/*.py", "sampler/*.py"):
        for path in sorted(package.glob(pattern)):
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

    def day_key(day: Day) -> str:
        touched = [
            part for part in source_parts if part.first_ns < day.until_ns and part.last_ns >= day.since_ns
        ]
        return content_sha256([rules, day, touched])

    days = layout.days(window)
    kept = {day: record["parts"] for day in days if (record := store.recall(day_key(day)))}
    if stale := [day for day in days if day not in kept]:
        slots = Slots()
        roots = layout.roots(stale, slots, prices)
        query = layout.engine.to_sql(
            roots.filter(Scan(slots.day, slots.day + DAY_NS).covers(roots.started_at))
        )
        shards = 1
        for day in progress(stale, "Rolling up", "day"):
            kept[day] = _write_day(layout, store, query, day, shards)
            shards = len(kept[day])
            store.remember(day_key(day), {"parts": kept[day]})
    parts = _one_row_per_trace(store, {day: kept[day] for day in days})
    notes = layout.left_out(Scan(*(bound * DAY_NS for bound in whole_days)))
    facts = _facts(store.table(parts))
    store.remember(key, {"days": days, "parts": parts, "notes": notes, "facts": facts})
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


def _write_day(layout: Layout, store: Store, query: str, day: Day, shards: int) -> list[str]:
    """The day in one part, or split by trace id into as many as the engine's limits ask for."""
    while True:
        try:
            return [
                store.write(_label(day), layout.engine, Slots.fill(query, day, n, shards))
                for n in range(shards)
            ]
        except LimitError:
            if shards >= MAX_SHARDS:
                raise
            shards *= 2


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
    winners = traces.select(row=struct(trace_id=traces.trace_id, started_at=traces.started_at))
    day_starts = suspects.select(
        day=fn("intDiv", fn("toUnixTimestamp64Nano", suspects.started_at), DAY_NS, type="int64")
    )
    touched = {row["day"] * DAY_NS for row in store.engine.rows(day_starts.distinct())}

    def mended(part: str) -> Any:
        table = store.table([part])
        table = table.filter(
            ~is_in(table.trace_id, traces.trace_id)
            | is_in(struct(a=table.trace_id, b=table.started_at), winners.row)
        )
        mark = when(is_in(table.trace_id, traces.trace_id), fault_bit("spans_out_of_reach"), 0)
        return table.mutate(faults=fn("bitOr", table.faults, mark))

    return [
        store.write(_label(day), store.engine, mended(part)) if day.start_ns in touched else part
        for day, day_parts in days.items()
        for part in day_parts
    ]


def _id_hash(rows: ir.Table) -> ir.IntegerValue:
    return fn("cityHash64", rows.trace_id, type="uint64")
