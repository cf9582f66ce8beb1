"""The collector's `otel_traces` table, Map variant, in every generation of its spellings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import Engine, moved
from traceeval.clickhouse.sql import TIMESTAMP, identifier
from traceeval.clickhouse.steps import Steps
from traceeval.schema.settings import Settings
from traceeval.schema.spans import LOG_KEY, SPAN_COLUMNS, KeysInUse, Span
from traceeval.sources.base import CONTENT_COLUMNS, Delivered, SpanLayout, as_span, by_trace, valid_text
from traceeval.sources.batches import SCAN, Batch, Scan, in_shard
from traceeval.sources.census import Census, by_hour, census_of
from traceeval.sources.log_events import INPUT_SPAN_NAME, SPAN_NAME
from traceeval.sources.otel.logs import Logged, Logs
from traceeval.sources.stored import Part, StoredTable, all_parts

REQUIRED = {"Timestamp", "TraceId", "SpanId", "ParentSpanId", "SpanName", "SpanAttributes", "Duration"}
SUMMARY_TABLE_SUFFIX = "_summaries"
# Columns that are taken as they are, where the table has them.
PLAIN = {
    "name": "SpanName",
    "status_message": "StatusMessage",
    "service": "ServiceName",
    "scope": "ScopeName",
    "trace_state": "TraceState",
    "attributes": "SpanAttributes",
    "resource": "ResourceAttributes",
    "event_times": "Events.Timestamp",
    "event_names": "Events.Name",
    "event_attributes": "Events.Attributes",
}
_FILTERED = ("Timestamp", "TraceId", "Bucket")
PLACES = {"span": "SpanAttributes", "resource": "ResourceAttributes", "event": "Events.Attributes"}


@dataclass(frozen=True)
class OtelTable:
    engine: Engine
    sql: str
    """What follows FROM."""
    columns: dict[str, str]
    """ClickHouse's type of each."""
    parts: Callable[[], list[Part] | None]
    summaries: str = ""
    """The same for a table of the sampler's content-free copies."""
    logs: Logs | None = None

    @staticmethod
    def stored(table: StoredTable) -> "OtelTable":
        """With the tables of summaries and logs that lie beside it."""
        summaries, logs = table.beside(table.name + SUMMARY_TABLE_SUFFIX), Logs.beside(table)
        tables = [table, summaries] if summaries.columns() else [table]

        def parts() -> list[Part] | None:
            return all_parts(*(each.parts("Timestamp") for each in tables), logs.parts() if logs else [])

        return OtelTable(
            table.engine, table.path, table.columns(), parts, summaries.path if tables[1:] else "", logs
        )


class OtelLayout(SpanLayout):
    def __init__(self, table: OtelTable, settings: Settings) -> None:
        super().__init__(table.engine, settings)
        self.table = table
        known = {source: SPAN_COLUMNS[name] for name, source in PLAIN.items()} | {"Timestamp": TIMESTAMP}
        self.rows = self.engine.table_at(
            table.sql, {name: known.get(name, "string") for name in table.columns}
        )

    def parts(self) -> list[Part] | None:
        return self.table.parts()

    def census(self, scan: Scan) -> Census:
        parts, logs = self.parts(), self.table.logs
        if parts is not None:
            return census_of(self.engine.rows(by_hour(self.times(scan))), parts)
        rows = self.scanned(scan, None, **self._identity(), digest=ch.hash64(*self._checked()))
        if logs:
            inputs = logs.inputs(scan)
            logged = inputs.mutate(digest=ch.hash64(inputs.trace_id, inputs.span_id))
            parts = census_of(self.engine.rows(by_hour(logged))).parts
        return census_of(self.engine.rows(by_hour(rows)), parts or ())

    def _checked(self) -> list[ir.Value]:
        """All that a span says."""
        return [*self._identity().values(), *self._carried(None).values()]

    def in_scan(self, rows: ir.Table, scan: Scan) -> ir.BooleanValue:
        return scan.covers(rows.Timestamp)

    def scanned(self, scan: Scan, trace_ids: tuple[str, ...] | None, **columns: ir.Value) -> ir.Table:
        """The columns are named right on the table, as only there is a piece of a column read alone."""
        tables = [self.rows]
        if self.table.summaries:
            tables.append(self.engine.table_at(self.table.summaries, self.rows.schema()))
        found = []
        for table in tables:
            own = {name: moved(value, self.rows, table) for name, value in columns.items()}
            rows = table.select(*(name for name in _FILTERED if name in table.columns), **own)
            tests = [self.in_scan(rows, scan)]
            if trace_ids is not None:
                # The column is compared as stored, so that its bloom filter is used.
                tests.append(ch.is_in(rows.TraceId, sorted({*trace_ids, *map(str.upper, trace_ids)})))
            found.append(rows.filter(tests).select(list(columns)))
        return ibis.union(*found)

    def keys_in_use(self, scan: Scan) -> KeysInUse:
        places = {place: column for place, column in PLACES.items() if column in self.rows.columns}
        rows = self.scanned(
            scan,
            None,
            **{place: ch.sql(self._keys(column), "array<string>") for place, column in places.items()},
        )
        found = rows.aggregate(
            rows=rows.count(), **{f"{place}_keys": ch.distinct_elements(rows[place]) for place in places}
        )
        (row,) = self.engine.rows(
            found.select("rows", **{place: valid_text(found[f"{place}_keys"]) for place in places})
        )
        return KeysInUse(**{place: frozenset(row[place]) for place in places}, rows=row["rows"])

    def read(
        self, steps: Steps, keys: KeysInUse, trace_ids: tuple[str, ...] | None
    ) -> tuple[ir.Table, Census]:
        rows = steps.run(self.deliveries, self.spans(steps, keys, trace_ids), keys)
        if (logs := self.table.logs) and steps.count(logged := steps.run(logs.inputs)):
            rows = steps.run(_with_logged_inputs, rows, logged)
        census = census_of(steps.rows(by_hour, rows))
        return steps.run(_without_carried_logs, rows) if LOG_KEY in keys.span else rows, census

    def _keys(self, column: str) -> str:
        # `.keys` reads the keys alone, where mapKeys() would read every prompt too.
        keys = identifier(f"{column}.keys")
        return f"arrayConcat(arrayFlatten({keys}), `Events.Name`)" if column == PLACES["event"] else keys

    def times(self, scan: Scan, trace_ids: tuple[str, ...] | None = None) -> ir.Table:
        return self.scanned(scan, trace_ids, **self._identity())

    def spans(
        self, steps: Steps, keys: KeysInUse, trace_ids: tuple[str, ...] | None = None, sizes: bool = False
    ) -> ir.Table:
        measured = {"text_bytes": self._text_bytes()} if sizes else {}
        spans = self.scanned(SCAN, trace_ids, **self._identity(), **self._carried(keys), **measured)
        return spans.filter(in_shard(spans.trace_id))

    def _text_bytes(self) -> ir.IntegerValue:
        whole = self._carried(None)
        names = ("name", "status_message", "attributes", "event_names", "event_attributes")
        return ch.to_integer(sum(_bytes_in(whole[name]) for name in names))

    def content(self, batch: Batch) -> Iterator[Delivered]:
        scan = batch.scan.widened(self.reach_ns)  # an answer is logged after the last span has begun
        spans = self.scanned(scan, batch.trace_ids, **self._identity(), **self._carried(None))
        rows = self.engine.arrow(spans.select(**{name: valid_text(spans[name]) for name in CONTENT_COLUMNS}))
        logs = self.table.logs
        events = logs.events(scan, batch.trace_ids or ()) if logs else {}
        return (self._delivered(trace_id, own, events) for trace_id, own in by_trace(rows))

    def _delivered(self, trace_id: str, rows: list[dict[str, Any]], logged: Logged) -> Delivered:
        spans = list(map(self._span, rows))
        for span in spans:
            span.events += logged.get((trace_id, span.span_id), [])
        return Delivered(trace_id, spans)

    def _span(self, row: dict[str, Any]) -> Span:
        return as_span(row)

    def _identity(self) -> dict[str, ir.Value]:
        rows = self.rows
        parent = ch.lower_ascii(rows.ParentSpanId)
        return {
            "trace_id": ch.lower_ascii(rows.TraceId),
            "span_id": ch.lower_ascii(rows.SpanId),
            "parent_id": (parent == "0" * 16).ifelse("", parent),
            "span_kind": self._enum("SpanKind", "span_kind_", "unspecified"),
            "status": self._enum("StatusCode", "status_code_", "unset"),
            "start_ns": ch.to_nanoseconds(rows.Timestamp),
            # An end before the start was stored as an unsigned difference, which this turns negative again.
            "duration_ns": ch.to_integer(rows.Duration),
        }

    def _carried(self, keys: KeysInUse | None) -> dict[str, ir.Value]:
        """The other columns of the common span table: with at least these keys, or with all."""
        return {
            name: self.rows[source] if source in self.rows.columns else ch.empty(SPAN_COLUMNS[name])
            for name, source in PLAIN.items()
        }

    def _enum(self, column: str, old_prefix: str, default: str) -> ir.StringValue:
        if column not in self.rows.columns:
            return ibis.literal(default)
        return ch.lower_ascii(ch.to_text(self.rows[column])).replace(old_prefix, "")


def _with_logged_inputs(rows: ir.Table, logged: ir.Table) -> ir.Table:
    keys = logged.select(key=ch.hash64(logged.trace_id, logged.span_id))
    return rows.mutate(has_input=rows.has_input | ch.hash64(rows.trace_id, rows.span_id).isin(keys.key))


def _without_carried_logs(rows: ir.Table) -> ir.Table:
    """A span that only carries a log record through our sampler is none of the trace's own."""
    inputs = rows.filter(rows["name"] == INPUT_SPAN_NAME).select("trace_id", span_id="parent_id")
    return _with_logged_inputs(rows.filter(~ch.is_in(rows["name"], [SPAN_NAME, INPUT_SPAN_NAME])), inputs)


def _bytes_in(value: ir.Value) -> ir.IntegerValue:
    dtype = value.type()
    if dtype.is_map():
        return _bytes_in(ch.map_keys(value)) + _bytes_in(ch.map_values(value))
    return ch.array_sum(ch.array_map(_bytes_in, value)) if dtype.is_array() else ch.byte_length(value)
