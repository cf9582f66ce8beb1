"""A snapshot's data: the three tables of a window."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Self

import ibis.expr.types as ir
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import Engine, engine_of, lasts_as_long_as
from traceeval.common.window import DAY_NS, Window, nanoseconds, parse_time
from traceeval.errors import TraceevalError
from traceeval.pricing import PriceTable
from traceeval.schema.columns import CALLS, LATENCY, REPLACEABLE, ROOTS, SPANS, label_column, root_columns
from traceeval.schema.values import is_possible, whole_ms
from traceeval.snapshots.dates import Bound, own_dates, window_ends
from traceeval.snapshots.facts import Facts, facts_of
from traceeval.snapshots.holding import hold
from traceeval.snapshots.refresh import refresh
from traceeval.snapshots.stores import store_for
from traceeval.snapshots.stretches import schemas
from traceeval.sources.batches import EARLIEST_NS, LATEST_NS, Batch, Scan
from traceeval.sources.source import TraceSource

IDS_PER_QUERY = 5000  # under a server's default limit of 256 KiB a query


@dataclass(eq=False, repr=False)
class SnapshotData:
    source: TraceSource
    window: Window
    prices: PriceTable | None
    rows: ir.Table
    """The roots as kept, with the columns of `columns.DETAILS`."""
    span_rows: ir.Table
    call_rows: ir.Table
    facts: Facts
    notes: list[str]
    batches: list[Batch]
    """The window in pieces that fit in memory."""
    joined: dict[str, str] = field(default_factory=dict)
    """The type of each column that `with_columns` added."""

    @classmethod
    def take(cls, source: TraceSource, since: Bound, until: Bound, prices: PriceTable | None) -> Self:
        """An end that is None is the source's own."""
        name = source.location.name
        with source.open() as layout:
            start, end = window_ends(layout, name, since, until)
            if start and end:
                Window(start, end)  # refuses an empty one
            scan = Scan(nanoseconds(start) if start else EARLIEST_NS, nanoseconds(end) if end else LATEST_NS)
            store = store_for(layout)
            kept = refresh(layout, name, scan.whole_days(), prices, store)
        cuts_a_day = any(bound and nanoseconds(bound) % DAY_NS for bound in (start, end))

        def as_kept(kind: str) -> ir.Table:
            rows = kept.table(store, kind, schemas(source.settings))
            return rows.filter(scan.holds(rows.trace_start_ns)) if cuts_a_day else rows

        def table(kind: str) -> ir.Table:
            rows = as_kept(kind)
            if kind == "roots":
                labels = {name: label_column(name) for name in source.settings.labels}
                rows = rows.drop(*labels.keys() & set(REPLACEABLE)).rename(labels)
            view = store.engine.view(rows, kind)
            lasts_as_long_as(view, hold(store, kept.stretches))
            return view

        roots, notes = table("roots"), layout.notes + kept.notes
        facts = facts_of(as_kept("roots"), list(source.settings.labels)) if cuts_a_day else kept.facts
        if not facts.tallies:
            if not (start or end):
                raise TraceevalError(f"The source {name} has no traces.")
            with source.open() as layout:
                notes.insert(0, f"The source {name} has no traces in that window. {own_dates(layout)}")
            if not (start and end):
                raise TraceevalError(notes[0])
        if not (start and end):
            (found,) = store.engine.rows(
                roots.aggregate(first=roots.started_at.min(), last=roots.started_at.max())
            )
            start = start or found["first"].replace(hour=0, minute=0, second=0, microsecond=0)
            # Just past the last trace, so that a contract on a live source does not take in later ones.
            end = end or found["last"].replace(microsecond=0) + timedelta(seconds=1)
        window = Window(parse_time(start), parse_time(end))
        return cls(source, window, prices, roots, table("spans"), table("calls"), facts, notes, kept.batches)

    @property
    def engine(self) -> Engine:
        return engine_of(self.rows)

    @property
    def labels(self) -> list[str]:
        """The team's own columns: the labels of traceeval.yml, and those that were joined."""
        return list(self.label_types)

    @property
    def label_types(self) -> dict[str, str]:
        return dict.fromkeys(self.source.settings.labels, "string") | self.joined

    @property
    def ranges(self) -> list[Scan]:
        """The batches' starts, in order."""
        return list(dict.fromkeys(batch.starts for batch in self.batches))

    @property
    def scan(self) -> Scan:
        """All that the batches read."""
        return Scan(self.batches[0].scan.since_ns, self.batches[-1].scan.until_ns)

    @cached_property
    def roots(self) -> ir.Table:
        """One row per trace, as a lazy ibis table."""
        return self.rows.select(list(root_columns(self.labels)))

    @cached_property
    def spans(self) -> ir.Table:
        """One row per distinct span of those traces, as a lazy ibis table."""
        return public_spans(self.with_trace_ids(self.span_rows)).select(SPANS)

    @cached_property
    def calls(self) -> ir.Table:
        """One row per counted call of those traces, as a lazy ibis table."""
        return public_calls(self.with_trace_ids(self.counted_calls)).select(CALLS)

    @cached_property
    def counted_calls(self) -> ir.Table:
        """The calls as kept, without the rows that are only money."""
        return self.call_rows.filter(~self.call_rows.is_rest, ~self.call_rows.out_of_reach)

    def with_trace_ids(self, rows: ir.Table) -> ir.Table:
        """Kept spans and calls have only their trace's key."""
        joined = rows.inner_join(self.rows.select("trace_key", "trace_id"), "trace_key")
        return joined.select(*rows.columns, "trace_id")

    @cached_property
    def fingerprint(self) -> str:
        """Names the traces with their latencies and costs, wherever and in whatever order they are stored."""
        rows = self.rows
        known = (
            ch.to_text(rows[name]).fill_null("")
            for name in (LATENCY, "billed_cost_usd", "estimated_cost_usd")
        )
        query = rows.aggregate(digest=ch.to_integer(ch.sip_hash(rows.trace_id, *known).sum()))
        return f"{self.engine.rows(query)[0]['digest'] % 2**64:016x}"


def public_spans(rows: ir.Table) -> ir.Table:
    duration = is_possible(rows.duration_ns).ifelse(rows.duration_ns, None)
    return _public(rows, duration, "span_id", "parent_span_id", "name", "service", "kind", "tool")


def public_calls(rows: ir.Table) -> ir.Table:
    waited = rows.first_token_ns - rows.start_ns
    rows = rows.mutate(time_to_first_token_ms=(waited >= 0).ifelse(whole_ms(waited), None))
    return _public(rows, rows.duration_ns, "span_id", "provider", "model")


def _public(rows: ir.Table, duration_ns: ir.IntegerValue, *texts: str) -> ir.Table:
    return rows.mutate(
        **{name: ch.valid_utf8(rows[name]).nullif("") for name in texts},
        started_at=ch.cast(ch.from_nanoseconds(rows.start_ns), ROOTS["started_at"]),
        duration_ms=whole_ms(duration_ns),
    )


def of_traces(rows: ir.Table, trace_ids: Sequence[str]) -> pa.Table:
    """The rows that have one of these ids, in any order."""
    chunks = (trace_ids[at : at + IDS_PER_QUERY] for at in range(0, len(trace_ids) or 1, IDS_PER_QUERY))
    found = (engine_of(rows).arrow(rows.filter(ch.is_in(rows.trace_id, chunk))) for chunk in chunks)
    return pa.concat_tables(found).combine_chunks()


def rows_by_id(rows: ir.Table, trace_ids: Sequence[str], *columns: str, **values: ir.Value) -> pa.Table:
    """One row for each id, in their order. It is all NULL for an id that the table lacks."""
    named = [value.name(name) for name, value in values.items()]
    found = of_traces(rows.select("trace_id", *columns, *named), trace_ids)
    return found.take(pc.index_in(pa.array(trace_ids, pa.string()), found["trace_id"].combine_chunks()))
