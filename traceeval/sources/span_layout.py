"""Everything that follows once a layout has given its rows as the common span table."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import ibis.expr.types as ir
import pyarrow as pa

from traceeval.clickhouse import arrays, fn, table_expression, when
from traceeval.clickhouse.engine import LimitError
from traceeval.clickhouse.layers import project
from traceeval.common.window import DAY_NS, HOUR_NS, SECOND_NS, nanoseconds
from traceeval.pricing import PriceTable
from traceeval.rollup.roots import roll_up
from traceeval.rollup.usage import Prices
from traceeval.sampler.summaries import SUMMARY_KEY
from traceeval.schema.spans import ROLES, SPAN_COLUMNS, KeysInUse, SpanReader, filled, valid_duration
from traceeval.sources.base import Day, Layout, Scan, Slots, Span, whole
from traceeval.tail_policy.weights import Samplers

# Spans up to this long are allowed for on every day; longer ones are looked up.
ORDINARY_SPAN_NS = 120 * SECOND_NS
# How far before a window a root is sought whose children reach into it.
LOOK_BACK_NS = 7 * DAY_NS
IDS_PER_QUERY = 500
ROWS_PER_BATCH = 256
_SPANS_SLOT = "\0spans\0"


class SpanLayout(Layout):
    @abstractmethod
    def keys_in_use(self, scan: Scan) -> KeysInUse: ...

    @abstractmethod
    def spans(
        self, scan: Scan, keys: KeysInUse, trace_ids: Sequence[str] | None = None, content: bool = False
    ) -> ir.Table:
        """The common span table (spans.SPAN_COLUMNS) with at least these keys; with `content`, with all."""

    def times(self, scan: Scan) -> ir.Table:
        """`start_ns` and `duration_ns` of every span, as cheaply as the layout allows."""
        return self.spans(scan, KeysInUse())

    def reader(
        self, scan: Scan, in_use: KeysInUse, only: Callable[[ir.Table], ir.BooleanValue] | None = None
    ) -> SpanReader:
        spans = self.spans(scan, in_use)
        spans = spans.filter(filled(spans.trace_id), *([only(spans)] if only else []))
        return SpanReader(spans, in_use, self.mapping)

    def mapped_keys(self, days: Sequence[Day], extra: frozenset[str] = frozenset()) -> KeysInUse:
        return self.keys_in_use(whole(days)).within(
            self.mapping.value_keys() | self.mapping.input_keys() | extra
        )

    def days(self, window: Scan) -> list[Day]:
        margin = nanoseconds(self.settings.span_margin)
        since, until = window.since_ns // DAY_NS * DAY_NS, -(-window.until_ns // DAY_NS) * DAY_NS
        times = self.times(Scan(since - LOOK_BACK_NS, until))
        is_long = (times.duration_ns > ORDINARY_SPAN_NS) & valid_duration(times.duration_ns)
        hour = fn("intDiv", times.start_ns, HOUR_NS)
        hours_long = when(is_long, fn("intDiv", times.start_ns + times.duration_ns, HOUR_NS) + 1 - hour, 0)
        # One key groups several times faster than two.
        counted = times.group_by(key=hour * 1024 + hours_long).aggregate(spans=times.count())
        found = []
        for row in self.engine.rows(counted):
            first, length = (hours * HOUR_NS for hours in divmod(row["key"], 1024))
            found.append((first, length and first + length))
            day = first // DAY_NS * DAY_NS
            self.span_counts[day] = self.span_counts.get(day, 0) + row["spans"]
        long_spans = [(first, last) for first, last in found if last]
        days = []
        for start in sorted({first // DAY_NS * DAY_NS for first, _ in found if since <= first < until}):
            end = start + DAY_NS
            # Yesterday's long root must be seen, or today's part of its trace would pass for a trace.
            earlier = [
                first for first, last in long_spans if start - LOOK_BACK_NS <= first < start <= last + margin
            ]
            later = [last for first, last in long_spans if start <= first < end]
            days.append(
                Day(
                    start,
                    min([start - margin - ORDINARY_SPAN_NS, *earlier]),
                    max([end + ORDINARY_SPAN_NS, *later]) + margin + 1,
                )
            )
        return days

    def roots(self, days: Sequence[Day], slots: Slots, prices: PriceTable | None) -> ir.Table:
        samplers = Samplers(self.settings)
        in_use = self.mapped_keys(days, samplers.keys)
        reader = self.reader(slots.scan, in_use, lambda spans: slots.in_shard(spans.trace_id))
        priced = Prices(prices, self._models(self.reader(whole(days), in_use))) if prices else None
        return roll_up(
            reader, nanoseconds(self.settings.span_margin), priced, samplers.weighing(reader), slots.days
        )

    def trace_ids(self, scan: Scan) -> ir.Table:
        return self.spans(scan, KeysInUse()).select("trace_id")

    def _models(self, reader: SpanReader) -> list[tuple[str, str]]:
        named = project(reader.spans, provider=reader.text("provider"), model=reader.text("model"))
        rows = self.engine.rows(named.distinct())
        # One call may take its provider from one span and its model from another.
        providers = sorted({"", *(row["provider"] for row in rows)})
        pairs = {(row["provider"], row["model"]) for row in rows if row["model"]}
        return sorted(
            pairs | {(provider, model) for given, model in pairs if not given for provider in providers}
        )

    def left_out(self, window: Scan) -> list[str]:
        spans = self.spans(window, KeysInUse(), trace_ids=[""])
        count = self.engine.rows(spans.aggregate(spans=spans.count()))[0]["spans"]
        return [f"Spans left out because they have no trace id: {count:,}."] if count else []

    def content(self, wanted: dict[Day, list[str]]) -> Iterator[tuple[str, list[Span]]]:
        in_use = self.mapped_keys(list(wanted))
        # Compiled once, over a table that each batch's spans stand in for.
        any_spans = table_expression(_SPANS_SLOT, SPAN_COLUMNS, self.engine)
        query = self.engine.to_sql(with_roles(SpanReader(any_spans, in_use, self.mapping), *CONTENT_COLUMNS))
        for day, trace_ids in wanted.items():
            pending = [trace_ids[at : at + IDS_PER_QUERY] for at in range(0, len(trace_ids), IDS_PER_QUERY)]
            while pending:
                batch = pending.pop()
                spans = self.engine.to_sql(self.spans(day.scan, in_use, batch, content=True))
                try:
                    rows = self.engine.arrow(query.replace(_SPANS_SLOT, f"({spans})"))
                except LimitError:
                    if len(batch) == 1:
                        raise
                    pending += [batch[::2], batch[1::2]]
                    continue
                yield from by_trace(rows)


CONTENT_COLUMNS = (
    *("trace_id", "span_id", "parent_id", "name", "status", "status_message", "start_ns", "duration_ns"),
    *("attributes", "event_names", "event_attributes"),
)


def with_roles(reader: SpanReader, *columns: str) -> ir.Table:
    kept = {name: _valid_text(reader.spans[name]) for name in columns}
    return project(reader.spans, **kept, role=reader.role, call_like=reader.is_call_like)


def _valid_text(value: ir.Value) -> ir.Value:
    """ClickHouse stores any bytes as text, such as a prompt that was cut inside a character."""
    dtype = value.type()
    if dtype.is_array():
        return arrays.each(_valid_text, value)
    if dtype.is_map():
        keys, values = (fn(part, value, type="array<string>") for part in ("mapKeys", "mapValues"))
        return fn("mapFromArrays", _valid_text(keys), _valid_text(values), type=dtype)
    return fn("toValidUTF8", value) if dtype.is_string() else value


def by_trace(rows: pa.Table) -> Iterator[tuple[str, list[Span]]]:
    """Rows with CONTENT_COLUMNS, `role` and `call_like`, a trace at a time."""
    batches = rows.sort_by("trace_id").to_batches(ROWS_PER_BATCH)
    plain = (row for batch in batches for row in batch.to_pylist())
    for trace_id, of_trace in groupby(plain, itemgetter("trace_id")):
        if kept := [span for span in map(_span, of_trace) if SUMMARY_KEY not in span.attributes]:
            yield trace_id, kept


def _span(row: dict[str, Any]) -> Span:
    return Span(
        **{name: row[name] for name in CONTENT_COLUMNS[1:8]},
        role=ROLES[row["role"]],
        call_like=bool(row["call_like"]),
        # ClickHouse's maps give the first value of a repeated key.
        attributes=dict(reversed(row["attributes"])),
        events=[
            (name, dict(reversed(bag)))
            for name, bag in zip(row["event_names"], row["event_attributes"], strict=True)
        ],
    )
