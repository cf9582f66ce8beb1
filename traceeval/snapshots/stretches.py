"""A stretch: some hours of traces that were rolled up together, and kept."""

import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

import ibis.expr.types as ir
import msgspec

from traceeval.clickhouse.limits import within_limits
from traceeval.clickhouse.steps import as_it_is
from traceeval.common.window import HOUR_NS, nanoseconds
from traceeval.pricing import PriceTable
from traceeval.rollup import flow
from traceeval.rollup.prices import needs_price
from traceeval.rollup.roots import from_summaries
from traceeval.schema.columns import EXTENTS, KEPT_CALLS, KEPT_SPANS, kept_roots
from traceeval.schema.settings import Settings
from traceeval.schema.spans import KeysInUse
from traceeval.snapshots.erasing import without_forgotten_labels
from traceeval.snapshots.stores import Schema, Store
from traceeval.sources import fields
from traceeval.sources.base import Layout, SpanLayout
from traceeval.sources.batches import Batch, Scan
from traceeval.sources.census import Census, by_hour, census_of
from traceeval.sources.summary.layout import SummaryLayout


class Shard(msgspec.Struct):
    """What one batch gave."""

    tables: dict[str, str]
    """Where each of its tables is kept."""
    parameters: dict[str, int]
    has_estimates: bool = False
    """Whether a price table has any say in it."""
    deliveries: dict[str, str] = {}
    """The columns of its deliveries, which are kept only if other exchange rates would need them."""


class Stretch(msgspec.Struct):
    name: str
    prices: str
    """The key of its price table."""
    fingerprints: dict[int, str]
    """By the start of each hour: what the source was like around it, or "" if that changed during the read.

    One that was read by id has only the key 0.
    """
    shards: list[Shard]
    receipts: dict[str, str]

    @property
    def record(self) -> str:
        return f"{self.name}.{self.prices}"

    def tables(self, kind: str) -> list[str]:
        return [shard.tables[kind] for shard in self.shards if kind in shard.tables]


def schemas(settings: Settings) -> dict[str, Schema]:
    return {
        "spans": KEPT_SPANS,
        "calls": KEPT_CALLS,
        "roots": kept_roots(settings.labels),
        "extents": EXTENTS,
    }


def price_key(prices: PriceTable | None) -> str:
    return prices.cache_key if prices else "none"


class Builder:
    """Makes stretches of one source. Their names begin with `prefix`, which stands for the rules."""

    def __init__(self, layout: Layout, store: Store, prices: PriceTable | None, prefix: str) -> None:
        self.layout = layout
        self.store = store
        self.prices = prices
        self.prefix = prefix
        self.steps = store.steps()
        self.schemas = schemas(layout.settings)
        if isinstance(layout, SpanLayout):
            self.rules = flow.Rules(layout.mapping, nanoseconds(layout.settings.span_margin), layout.samplers)

    def build(
        self,
        batches: Sequence[Batch],
        keys: KeysInUse,
        fingerprints: Mapping[int, str],
        checks: Mapping[int, int],
    ) -> Iterator[Stretch]:
        """A stretch for each range of starts. A batch that meets one of the source's limits is split."""
        names: dict[object, str] = {}

        def read(batch: Batch) -> tuple[Batch, Shard, Census]:
            name = names.setdefault(batch.starts, self.prefix + secrets.token_hex(8))
            with self.steps.batch(**batch.parameters):
                return batch, *self._read(batch, keys, f"{name}.{secrets.token_hex(4)}")

        for starts, done in groupby(within_limits(read, batches, Batch.halves), lambda each: each[0].starts):
            (batch, *_), shards, seen = zip(*done, strict=True)
            # Rows that differ from the census came later, or from another replica.
            unsure = [] if batch.trace_ids else _differing(batch.scan, checks, seen)
            reach = self.layout.reach_ns + HOUR_NS
            own = {
                hour: "" if any(abs(hour - other) < reach for other in unsure) else mark
                for hour, mark in fingerprints.items()
                if starts.since_ns <= hour < starts.until_ns
            }
            yield self._kept(names[starts], own, list(shards))

    def repriced(self, stretch: Stretch) -> Stretch:
        """The same hours under this builder's prices, from what is kept alone."""
        if stretch.prices == price_key(self.prices):
            return stretch
        shards = []
        for shard in stretch.shards:
            with self.steps.batch(**shard.parameters):
                shards.append(self._repriced(shard, f"{stretch.name}.{secrets.token_hex(4)}"))
        return self._kept(stretch.name, stretch.fingerprints, shards)

    def _read(self, batch: Batch, keys: KeysInUse, name: str) -> tuple[Shard, Census]:
        layout, steps = self.layout, self.steps
        if isinstance(layout, SummaryLayout):
            roots = steps.run(from_summaries, steps.run(layout.summaries), layout.mapping)
            roots = without_forgotten_labels(steps, roots)
            seen = census_of(steps.rows(_by_start, roots))
            return Shard(self._write(name, roots=roots), batch.parameters), seen
        assert isinstance(layout, SpanLayout)
        deliveries, seen = layout.read(steps, keys, batch.trace_ids)
        deliveries = without_forgotten_labels(steps, deliveries)
        steps.keep_only(deliveries)
        return self._rolled_up(batch, deliveries, name) if seen.rows else Shard({}, batch.parameters), seen

    def _rolled_up(self, batch: Batch, deliveries: ir.Table, name: str) -> Shard:
        steps = self.steps
        rolled = flow.roll_up(steps, deliveries, self.rules, self.prices)
        tables = self._write(
            name, spans=rolled.spans, calls=rolled.calls, roots=rolled.roots, extents=rolled.extents
        )
        if not rolled.has_foreign_amounts:
            return Shard(tables, batch.parameters, steps.count(rolled.calls, needs_price) > 0)
        schema = fields.column_types(deliveries)
        tables["deliveries"] = self.store.write(f"{name}.deliveries", deliveries, schema, steps)
        return Shard(tables, batch.parameters, True, schema)

    def _repriced(self, shard: Shard, name: str) -> Shard:
        if not shard.has_estimates:
            return shard
        if shard.deliveries:
            deliveries = self._load("deliveries", shard, shard.deliveries)
            rolled = flow.roll_up(self.steps, deliveries, self.rules, self.prices)
            calls, roots = rolled.calls, rolled.roots
        else:
            kept = (self._load(kind, shard, self.schemas[kind]) for kind in ("calls", "roots"))
            calls, roots = flow.price(self.steps, next(kept), next(kept), self.prices)
        return msgspec.structs.replace(
            shard, tables=shard.tables | self._write(name, calls=calls, roots=roots)
        )

    def _load(self, kind: str, shard: Shard, schema: Schema) -> ir.Table:
        return self.steps.run(as_it_is, self.store.read([shard.tables[kind]], schema))

    def _write(self, name: str, **tables: ir.Table) -> dict[str, str]:
        return {
            kind: self.store.write(f"{name}.{kind}", rows, self.schemas[kind], self.steps)
            for kind, rows in tables.items()
        }

    def _kept(self, name: str, fingerprints: dict[int, str], shards: list[Shard]) -> Stretch:
        receipts = self.store.receipts([table for shard in shards for table in shard.tables.values()])
        stretch = Stretch(name, price_key(self.prices), fingerprints, shards, receipts)
        self.store.remember(stretch.record, stretch)
        return stretch


def _by_start(roots: ir.Table) -> ir.Table:
    return by_hour(roots.select(start_ns="trace_start_ns"))


def _differing(scan: Scan, checks: Mapping[int, int], seen: Iterable[Census]) -> list[int]:
    """Of the hours that lie wholly in the scan."""
    read = sum((Counter(census.checks) for census in seen), Counter[int]())
    hours = (hour for hour in {*checks, *read} if scan.since_ns <= hour <= scan.until_ns - HOUR_NS)
    return [hour for hour in hours if read[hour] != checks.get(hour, 0)]


def intact(store: Store, stretches: Iterable[Stretch]) -> list[Stretch]:
    """Those whose tables are all still as they were written."""
    stretches = list(stretches)
    found = store.receipts([name for stretch in stretches for name in stretch.receipts])
    return [stretch for stretch in stretches if stretch.receipts.items() <= found.items()]
