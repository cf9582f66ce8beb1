"""What the rest of the package needs from a source, whatever its layout."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any

import ibis.expr.types as ir
import pyarrow as pa

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import Engine
from traceeval.clickhouse.limits import within_limits
from traceeval.clickhouse.steps import Steps
from traceeval.common.window import SECOND_NS, nanoseconds
from traceeval.schema.settings import Settings
from traceeval.schema.spans import KeysInUse, Span
from traceeval.schema.values import is_possible
from traceeval.sources import fields
from traceeval.sources.batches import Batch, Scan
from traceeval.sources.census import Census
from traceeval.sources.stored import Part
from traceeval.tail_policy.weights import Samplers

# Every batch allows for spans up to this long. The few traces with a longer one at its edge are read by id.
ORDINARY_SPAN_NS = 120 * SECOND_NS
ROWS_PER_BATCH = 256
CONTENT_COLUMNS = (
    "trace_id", "span_id", "parent_id", "name", "status", "status_message", "start_ns", "duration_ns",
    "attributes", "event_names", "event_attributes",
)  # fmt: skip


@dataclass
class Delivered:
    """What a source holds of one trace, unmasked."""

    trace_id: str
    spans: list[Span] = field(default_factory=list)
    root_attributes: dict[str, str] = field(default_factory=dict)
    """Said of the trace as a whole. The root's own attributes go before them."""


class Layout(ABC):
    """A source as it stands at one moment."""

    reach_ns = 0
    """How far past its own hours a batch must scan to see its traces whole."""
    ids_per_read: int | None = 500
    """How many traces' content is fetched at once; None for all."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.settings = settings
        self.mapping = settings.mapping()
        self.notes: list[str] = []

    @abstractmethod
    def parts(self) -> list[Part] | None:
        """None when changes cannot be seen from metadata, so that the census must read the rows."""

    @abstractmethod
    def times(self, scan: Scan) -> ir.Table:
        """`trace_id` and `start_ns` of the rows."""

    @abstractmethod
    def census(self, scan: Scan) -> Census:
        """Of whole hours."""

    @abstractmethod
    def content(self, batch: Batch) -> Iterator[Delivered]:
        """Each of the batch's traces that is still there, in any order."""

    @abstractmethod
    def left_out(self, scan: Scan) -> list[str]:
        """Notes that count the rows which belong to no trace."""


class SpanLayout(Layout):
    """A layout with a row for each span."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        super().__init__(engine, settings)
        self.samplers = Samplers(settings)
        self.reach_ns = nanoseconds(settings.span_margin) + ORDINARY_SPAN_NS

    @abstractmethod
    def keys_in_use(self, scan: Scan) -> KeysInUse: ...

    @abstractmethod
    def times(self, scan: Scan, trace_ids: tuple[str, ...] | None = None) -> ir.Table:
        """`trace_id`, `start_ns` and `duration_ns` of the spans, as cheaply as the layout allows."""

    @abstractmethod
    def spans(
        self, steps: Steps, keys: KeysInUse, trace_ids: tuple[str, ...] | None = None, sizes: bool = False
    ) -> ir.Table:
        """The current batch as the common span table, with at least these keys.

        `sizes` adds `text_bytes`, the length of all a span's text.
        """

    @property
    def wanted_keys(self) -> frozenset[str]:
        mapping = self.mapping
        return mapping.value_keys() | mapping.mixed_keys | mapping.input_keys() | self.samplers.keys

    @abstractmethod
    def read(
        self, steps: Steps, keys: KeysInUse, trace_ids: tuple[str, ...] | None
    ) -> tuple[ir.Table, Census]:
        """The current batch's deliveries, and the census of what was read for them."""

    def deliveries(self, spans: ir.Table, keys: KeysInUse) -> ir.Table:
        return fields.deliveries(spans, keys, self.mapping, **self.samplers.marks(spans, keys))

    def long_spans(self, scan: Scan) -> ir.Table:
        """`trace_id`, `start_ns` and `end_ns` of the spans that a batch does not allow for."""
        times = self.times(scan)
        long = times.filter(times.duration_ns > ORDINARY_SPAN_NS, is_possible(times.duration_ns))
        return long.select("trace_id", "start_ns", end_ns=long.start_ns + long.duration_ns)

    def left_out(self, scan: Scan) -> list[str]:
        spans = self.times(scan, ("",))
        count = self.engine.rows(spans.aggregate(spans=spans.count()))[0]["spans"]
        return [f"Spans left out because they have no trace id: {count:,}."] if count else []


def keys_in_use(layout: SpanLayout, scan: Scan) -> KeysInUse:
    """In as many queries as the account's limits call for."""
    found = list(within_limits(layout.keys_in_use, [scan], Scan.halves))
    places = (
        frozenset().union(*(getattr(keys, place) for keys in found))
        for place in ("span", "resource", "event")
    )
    return KeysInUse(next(places), next(places), next(places), sum(keys.rows for keys in found))


def valid_text(value: ir.Value) -> ir.Value:
    """ClickHouse stores any bytes as text, such as a prompt that was cut inside a character."""
    dtype = value.type()
    if dtype.is_array():
        return ch.array_map(valid_text, value)
    if dtype.is_map():
        return ch.map_from(valid_text(ch.map_keys(value)), valid_text(ch.map_values(value)))
    return ch.valid_utf8(value) if dtype.is_string() else value


def by_trace(rows: pa.Table) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """A trace at a time, as Python's objects take far more room than the table."""
    batches = rows.sort_by("trace_id").to_batches(ROWS_PER_BATCH)
    plain = (row for batch in batches for row in batch.to_pylist())
    return ((trace_id, list(own)) for trace_id, own in groupby(plain, itemgetter("trace_id")))


def as_span(row: dict[str, Any]) -> Span:
    """From a row with CONTENT_COLUMNS."""
    return Span(
        **{name: row[name] for name in CONTENT_COLUMNS[1:8]},
        # ClickHouse's maps give the first value of a repeated key.
        attributes=dict(reversed(row["attributes"])),
        events=[
            (name, dict(reversed(attributes)))
            for name, attributes in zip(row["event_names"], row["event_attributes"], strict=True)
        ],
    )
