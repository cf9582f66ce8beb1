"""Bringing a window up to date, reusing each hour that is known to be unchanged."""

import hashlib
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial, reduce
from itertools import groupby
from pathlib import Path

import ibis
import ibis.expr.types as ir
import msgspec

import traceeval
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.limits import within_limits
from traceeval.clickhouse.server import Server
from traceeval.common import forgotten
from traceeval.common.documents import content_sha256
from traceeval.common.progress import progress
from traceeval.common.window import HOUR_NS, nanoseconds
from traceeval.pricing import PriceTable
from traceeval.schema.spans import KeysInUse
from traceeval.snapshots.cache import prune
from traceeval.snapshots.facts import Facts, facts_of
from traceeval.snapshots.holding import discard
from traceeval.snapshots.hours import Planner, fingerprints
from traceeval.snapshots.stores import Schema, Store
from traceeval.snapshots.stretches import Builder, Stretch, intact, price_key, schemas
from traceeval.snapshots.torn import outreaching_traces, torn_traces
from traceeval.sources.base import Layout, SpanLayout, keys_in_use
from traceeval.sources.batches import Batch, Scan, by_id
from traceeval.sources.census import Census

# Every stretch slows each question a little. Past this many more than it needs, a window is rolled up afresh.
SPARE_STRETCHES = 12


class Use(msgspec.Struct):
    """A stretch, and the starts for which a window relies on it."""

    stretch: Stretch
    runs: list[Scan]
    is_whole: bool


class Kept(msgspec.Struct):
    """Where the rows of a window of whole days are."""

    window: Scan
    uses: list[Use]
    reread: Stretch | None
    """The traces that were read by id. Their rows take the place of those in `uses`."""
    batches: list[Batch]
    """For those who read the source again."""
    notes: list[str]
    facts: Facts = msgspec.field(default_factory=Facts)

    @property
    def stretches(self) -> list[Stretch]:
        return [use.stretch for use in self.uses] + ([self.reread] if self.reread else [])

    def table(self, store: Store, kind: str, all_schemas: Mapping[str, Schema]) -> ir.Table:
        def read(stretches: Sequence[Stretch], runs: Sequence[Scan] = (), of: str = kind) -> ir.Table:
            rows = store.read([name for stretch in stretches for name in stretch.tables(of)], all_schemas[of])
            return rows.filter(ch.any_of(run.holds(rows.trace_start_ns) for run in runs)) if runs else rows

        whole = read([use.stretch for use in self.uses if use.is_whole])
        rows = ibis.union(whole, *(read([use.stretch], use.runs) for use in self.uses if not use.is_whole))
        if self.reread:
            rows = rows.filter(~rows.trace_key.isin(read([self.reread], of="extents").trace_key))
            rows = rows.union(read([self.reread], [self.window]))
        return rows


@cache
def rules_digest() -> str:
    """Of the whole package, so that no rule can change unseen, wherever its file lies."""
    package = Path(traceeval.__file__).parent
    digest = hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *package.rglob("*.yml")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def refresh(layout: Layout, name: str, window: Scan, prices: PriceTable | None, store: Store) -> Kept:
    """`name` is the source's, and the window is of whole days."""
    settings = layout.settings
    # Read before the rows: a span that arrives meanwhile then makes the next snapshot look again.
    parts = layout.parts()
    census = cache(partial(_census, layout, window.widened(layout.reach_ns).whole_hours()))
    rules = [
        rules_digest(),
        name,
        settings.mapping_sha256,
        settings.scratch,
        nanoseconds(settings.span_margin),
        forgotten.unlabelled(),
    ]
    if isinstance(layout, SpanLayout):
        rules.append(layout.samplers.digest)
    else:
        prices = None  # a summary's tokens are not priced
    # Replicas behind one address may differ, so a server's parts do not speak for its rows.
    counts = sorted(census().checks.items()) if isinstance(layout.engine, Server) else None
    key = content_sha256([rules, window, parts, counts, price_key(prices)])
    kept = next(store.recall(key, Kept), None)
    is_kept = kept and len(intact(store, kept.stretches)) == len(kept.stretches)
    if not (kept and is_kept):
        kept = _Refresh(Builder(layout, store, prices, content_sha256(rules)[:16]), window, census()).run()
        kept.facts = facts_of(kept.table(store, "roots", schemas(settings)), list(settings.labels))
        if parts is not None and all(all(each.fingerprints.values()) for each in kept.stretches):
            store.remember(key, kept)
    for record in (key, *(stretch.record for stretch in kept.stretches)):
        store.touch(record)
    if not is_kept:
        prune()
    return kept


def _census(layout: Layout, scan: Scan) -> Census:
    pieces = list(within_limits(layout.census, [scan], Scan.halves))
    return Census(
        {hour: rows for piece in pieces for hour, rows in piece.rows.items()},
        {hour: check for piece in pieces for hour, check in piece.checks.items()},
        # Each piece names the table's parts, of which two may be alike.
        list(reduce(operator.or_, (Counter(piece.parts) for piece in pieces)).elements()),
    )


class _Refresh:
    def __init__(self, builder: Builder, window: Scan, census: Census) -> None:
        self.builder, self.layout, self.store = builder, builder.layout, builder.store
        self.window = window
        self.census = census
        self.on_disk = list(self.store.recall(f"{builder.prefix}*.*", Stretch))

    def run(self) -> Kept:
        layout, window = self.layout, self.window
        counts = self.census.rows
        hours = sorted(hour for hour in counts if window.since_ns <= hour < window.until_ns)
        planner = Planner(counts, layout.reach_ns, self.store.batch_spans)
        batches = list(planner.batches(hours))
        marks = fingerprints(hours, self.census.parts, layout.reach_ns)

        chosen = self._reusable(marks)
        if len({stretch.record for stretch in chosen.values()}) > len(batches) + SPARE_STRETCHES:
            chosen = {}
        chosen = self._repriced(chosen)
        if stale := [hour for hour in hours if hour not in chosen]:
            keys = self._keys(Scan(stale[0], stale[-1] + HOUR_NS).widened(layout.reach_ns))
            for shards in progress(list(planner.batches(stale)), "Rolling up", "batch"):
                for stretch in self.builder.build(shards, keys, marks, self.census.checks):
                    chosen |= dict.fromkeys(stretch.fingerprints, stretch)
        discard(self.store, [each for each in self.on_disk if self._is_outdated(each, marks)])
        uses = _uses(hours, chosen)
        every_batch = [batch for shards in batches for batch in shards]
        return Kept(window, uses, self._reread(uses), every_batch, layout.left_out(window))

    def _reusable(self, marks: Mapping[int, str]) -> dict[int, Stretch]:
        """For each hour that is kept as it stands, the best stretch: under these prices, and long."""
        prices = price_key(self.builder.prices)
        fitting = (each for each in self.on_disk if not each.fingerprints.items().isdisjoint(marks.items()))
        ranked = sorted(
            intact(self.store, fitting), key=lambda each: (each.prices == prices, len(each.fingerprints))
        )
        return {
            hour: stretch
            for stretch in ranked
            for hour, mark in stretch.fingerprints.items()
            if marks.get(hour) == mark
        }

    def _is_outdated(self, stretch: Stretch, marks: Mapping[int, str]) -> bool:
        """Whether it can serve no window any more."""
        since, until = self.window
        hours = stretch.fingerprints
        return all(hour and since <= hour < until and marks.get(hour) != mark for hour, mark in hours.items())

    def _repriced(self, chosen: dict[int, Stretch]) -> dict[int, Stretch]:
        distinct = {stretch.record: stretch for stretch in chosen.values()}
        repriced = {
            record: self.builder.repriced(distinct[record])
            for record in progress(distinct, "Pricing", "batch")
        }
        return {hour: repriced[stretch.record] for hour, stretch in chosen.items()}

    def _keys(self, scan: Scan) -> KeysInUse:
        if not isinstance(self.layout, SpanLayout):
            return KeysInUse()
        since, until = scan = scan.whole_hours()
        found, wanted = keys_in_use(self.layout, scan), self.layout.wanted_keys
        # A lagging replica may lack the only rows that have some key.
        is_short = found.rows < sum(rows for hour, rows in self.census.rows.items() if since <= hour < until)
        return KeysInUse(wanted, wanted, wanted) if is_short else found.within(wanted)

    def _reread(self, uses: list[Use]) -> Stretch | None:
        layout = self.layout
        if not (uses and layout.reach_ns and isinstance(layout, SpanLayout)):
            return None
        extents = self.builder.schemas["extents"]
        runs = [
            (run, self.store.read(use.stretch.tables("extents"), extents)) for use in uses for run in use.runs
        ]
        outreaching = outreaching_traces(layout, self.window)
        torn = torn_traces(runs, self.window, layout.reach_ns)
        batches = by_id(outreaching) + by_id(
            {key: scan for key, scan in torn.items() if key not in outreaching}
        )
        if not batches:
            return None
        scan = Scan(min(each.scan.since_ns for each in batches), max(each.scan.until_ns for each in batches))
        since, until = self.window.widened(layout.reach_ns).whole_hours()
        beyond = (Scan(scan.since_ns, since), Scan(until, scan.until_ns))
        parts = self.census.parts + [
            part
            for piece in beyond
            if piece.since_ns < piece.until_ns
            for part in _census(layout, piece.whole_hours()).parts
        ]
        near = [part for part in parts if part.first_ns < scan.until_ns and part.last_ns >= scan.since_ns]
        marks = {0: content_sha256([[[each.scan, each.trace_ids] for each in batches], near])}
        if found := self._repriced(self._reusable(marks)):
            return found[0]
        (stretch,) = self.builder.build(batches, self._keys(scan), marks, {})
        return stretch


def _uses(hours: list[int], chosen: Mapping[int, Stretch]) -> list[Use]:
    """Hours that follow one another, in the window and in their stretch, make one run."""
    stretches = {stretch.record: stretch for stretch in chosen.values()}
    places = {
        record: {hour: n for n, hour in enumerate(sorted(each.fingerprints))}
        for record, each in stretches.items()
    }
    uses = {record: Use(stretch, [], is_whole=False) for record, stretch in stretches.items()}

    def run_of(numbered: tuple[int, int]) -> tuple[str, int]:
        record = chosen[numbered[1]].record
        return record, places[record][numbered[1]] - numbered[0]

    for (record, _), numbered in groupby(enumerate(hours), run_of):
        run = [hour for _, hour in numbered]
        uses[record].runs.append(Scan(run[0], run[-1] + HOUR_NS))
        uses[record].is_whole = len(run) == len(places[record])
    return list(uses.values())
