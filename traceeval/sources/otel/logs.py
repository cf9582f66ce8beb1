"""The collector's `otel_logs` table, where OpenTelemetry's own instrumentors put prompts and answers."""

from collections import defaultdict
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.sql import TIMESTAMP, identifier
from traceeval.schema.spans import ATTRIBUTES
from traceeval.schema.values import first_filled
from traceeval.sources import log_events
from traceeval.sources.base import valid_text
from traceeval.sources.batches import SCAN, Scan, in_shard
from traceeval.sources.fields import is_blank
from traceeval.sources.otel.json_values import flattened
from traceeval.sources.stored import Part, StoredTable

REQUIRED = {"Timestamp", "TraceId", "SpanId", "Body", "LogAttributes"}
_TIMES = ("Timestamp", "TimestampTime")  # the second is in the keys of most generations
Logged = dict[tuple[str, str], list[tuple[str, dict[str, str]]]]
"""Events by trace and span id."""


class Logs:
    def __init__(self, table: StoredTable) -> None:
        self.table = table
        self.is_json = table.columns()["LogAttributes"].startswith("JSON")
        types = dict.fromkeys(_TIMES, TIMESTAMP) | {"LogAttributes": ATTRIBUTES}
        self.rows = table.rows({name: types.get(name, "string") for name in table.columns()})

    @staticmethod
    def beside(traces: StoredTable) -> "Logs | None":
        table = traces.beside(
            traces.name.replace("traces", "logs") if "traces" in traces.name else "otel_logs"
        )
        return Logs(table) if table.columns().keys() >= REQUIRED else None

    def parts(self) -> list[Part] | None:
        return self.table.parts(*_TIMES)

    def inputs(self, scan: Scan = SCAN) -> ir.Table:
        """The spans for which a prompt was logged."""

        def holds(key: str) -> ir.BooleanValue:
            member = ch.json_at(self.rows.Body, key)
            texts = [self._attribute(key), member.startswith('"').ifelse(ch.json_text(member), member)]
            if key == "content":  # a body that is no object is the content itself
                texts.append(self.rows.Body.startswith("{").ifelse("", self.rows.Body))
            return ch.any_of(~is_blank(text) & (text != log_events.ELIDED) for text in texts)

        has_input = ch.any_of(
            (self._name == name) & holds(key) for name, key in log_events.INPUT_KEYS.items()
        )
        rows = self._scanned(scan, ch.is_in(self._name, log_events.INPUT_KEYS), has_input)
        return rows.filter(in_shard(rows.trace_id)) if scan is SCAN else rows

    def events(self, scan: Scan, trace_ids: tuple[str, ...]) -> Logged:
        """In the order of their times."""
        rows = self.rows
        found = self._scanned(
            scan,
            ch.is_in(rows.TraceId, sorted({*trace_ids, *map(str.upper, trace_ids)})),
            self._name.startswith(log_events.PREFIX),
            event=self._name,
            body=valid_text(rows.Body),
            attributes=valid_text(ch.to_json(rows.LogAttributes)),
        )
        events: dict[tuple[str, str], list[Any]] = defaultdict(list)
        for row in sorted(self.table.engine.rows(found), key=lambda row: (row["start_ns"], row["body"])):
            event = log_events.span_event(row["event"], row["body"], dict(flattened(row["attributes"])))
            own = events[row["trace_id"], row["span_id"]]
            if event and (row["start_ns"], event) not in own:  # a record may be delivered twice
                own.append((row["start_ns"], event))
        return {ids: [event for _, event in own] for ids, own in events.items()}

    @property
    def _name(self) -> ir.StringValue:
        own = self.rows.EventName if "EventName" in self.rows.columns else ibis.literal("")
        return first_filled([ch.to_text(own), self._attribute(log_events.NAME_KEY)])

    def _attribute(self, key: str) -> ir.StringValue:
        if self.is_json:
            return ch.sql(f"ifNull(toString(LogAttributes.{identifier(key)}), '')", "string")
        return ch.element(self.rows.LogAttributes, key)

    def _scanned(self, scan: Scan, *tests: ir.BooleanValue, **columns: ir.Value) -> ir.Table:
        rows = self.rows
        in_time = [scan.covers(rows.Timestamp)]
        if "TimestampTime" in rows.columns:
            in_time.append(scan.widened(10**9).covers(rows.TimestampTime))
        ids = {"trace_id": ch.lower_ascii(rows.TraceId), "span_id": ch.lower_ascii(rows.SpanId)}
        chosen = rows.select(
            **ids,
            start_ns=ch.to_nanoseconds(rows.Timestamp),
            **columns,
            is_wanted=ch.all_of([*in_time, ch.filled(rows.SpanId), *tests]),
        )
        return chosen.filter(chosen.is_wanted).drop("is_wanted")
