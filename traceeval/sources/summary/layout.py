"""A table that already has one row per trace, with its payloads in it or in a second table."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.analyses.metrics import LATENCY
from traceeval.clickhouse import agg, any_of, cast, const, fn, is_in, sql, when
from traceeval.clickhouse.engine import LimitError
from traceeval.clickhouse.layers import project
from traceeval.clickhouse.server import Server
from traceeval.common.window import DAY_NS, MILLISECOND_NS, nanoseconds
from traceeval.errors import TraceevalError
from traceeval.pricing import PriceTable
from traceeval.rollup.usage import BILLED, CACHED, ESTIMATED, STATE_NAMES, UNKNOWN, declared_state
from traceeval.schema.columns import ROOTS, fault_bit, snapshot_columns
from traceeval.schema.mapping import BLANKS, OUTCOMES, builtin
from traceeval.schema.settings import Settings
from traceeval.schema.spans import MAX_DURATION_NS, lookup, lowered
from traceeval.sources.base import Day, Layout, Part, Scan, Slots, Span
from traceeval.sources.summary.cells import NO_TEXT, Cells, find_column
from traceeval.sources.summary.tables import Table

ROOT_SPAN_ID = "root"
IDS_PER_QUERY = 2000
PAYLOAD_FIELDS = ("input", "output")


class SummaryLayout(Layout):
    """Each of `tables` has rows of the one summary, as do files whose columns differ."""

    def __init__(self, tables: Sequence[Table], payloads: Table | None, settings: Settings) -> None:
        super().__init__(tables[0].engine, settings, self._parts)
        self.tables = [self._cells(table) for table in tables]
        self.name = tables[0].name if len(tables) == 1 else "The summary table"
        self.payloads = Cells(payloads, settings.summary.payload_columns, settings) if payloads else None
        if self.payloads and "output" not in self.payloads.columns:
            self.payloads.require("input", "`input` or `output`")
        unread = {
            name for cells in self.tables for name in cells.table.columns.keys() - cells.columns.values()
        }
        if unread:
            self.notes.append(f"Columns that are not read: {', '.join(sorted(unread)[:40])}.")

    def _cells(self, table: Table) -> Cells:
        cells = Cells(table, self.settings.summary.columns, self.settings)
        if not self.settings.summary.started_at:
            cells.require("started_at", "`started_at`, and traceeval.yml gives no `summary.started_at`")
        if not cells.columns.keys() & {"end_to_end_latency_s", "ended_at", "completed"}:
            cells.require(LATENCY, f"`{LATENCY}` or `end_to_end_latency_s`")
        content = {cells.columns.get(field) for field in PAYLOAD_FIELDS}
        for label, names in self.settings.labels.items():
            if column := find_column(table.columns.keys() - content, names, table.name):
                cells.columns[f"label {label}"] = column
            cells.require(f"label {label}", f"for the label `{label}`")
        return cells

    def _parts(self) -> list[Part] | None:
        tables = [cells.table for cells in (*self.tables, self.payloads) if cells]
        found = [table.parts() for table in tables]
        # A part's times are those of the partition key, which need not be the start.
        return [Part(part.name) for parts in found for part in parts or ()] if all(found) else None

    def _start(self, cells: Cells) -> ir.TimestampValue:
        if "started_at" in cells.columns:
            return cells.time("started_at")
        return fn("materialize", self.settings.summary.started_at)

    @cached_property
    def _values(self) -> list[dict[str, ir.Value]]:
        return [self._fields(cells) for cells in self.tables]

    def _rows(self, scan: Scan, ids: ir.Value | None = None) -> ir.Table:
        """The snapshot columns of each row in the scan, if it has one of the ids. Repeats are still there."""
        types = snapshot_columns(list(self.settings.labels)) | {"started_at": "timestamp('UTC', 6)"}
        tables = []
        for cells, values in zip(self.tables, self._values, strict=True):
            typed = {name: _typed(values.get(name), dtype) for name, dtype in types.items()}
            is_wanted = values["started_at"].notnull() & scan.covers(values["started_at"])
            if ids is not None:
                is_wanted &= fn("globalIn", values["trace_id"], ids, type="boolean")
            rows = project(cells.rows, **typed, is_wanted=is_wanted)
            tables.append(rows.filter(rows.is_wanted, rows.trace_id != "").drop("is_wanted"))
        return ibis.union(*tables)

    def _fields(self, cells: Cells) -> dict[str, ir.Value]:
        readers = {
            "string": cells.text,
            "boolean": cells.flag,
            "int64": cells.count,
            "array<string>": cells.names,
        }
        values = {
            name: cells.milliseconds(name) if name.endswith("_ms") else readers[kind](name)
            for name, dtype in ROOTS.items()
            if (kind := dtype.replace("!", "")) in readers
        }
        start, latency = self._start(cells), values[LATENCY]
        if "ended_at" in cells.columns:
            length = _ns(cells.time("ended_at")) - _ns(start)
            latency = fn("coalesce", latency, when(length >= 0, fn("intDiv", length, MILLISECOND_NS), None))
        failed = values["error_type"].notnull()
        if "completed" not in cells.columns:
            # Load testers write a zero for a request that was refused and so never timed.
            latency = when(failed & (latency == 0), None, latency)
        latency = when(latency <= MAX_DURATION_NS // MILLISECOND_NS, latency, None)
        completed = values["completed"] if "completed" in cells.columns else latency.notnull()
        money, spoiled = _money(cells)
        stated_latency = cells.is_given(LATENCY) | cells.is_given("end_to_end_latency_s")
        spoiled["impossible_duration"] = stated_latency & latency.isnull() & ~failed
        bits = [when(fn("ifNull", test, False), fault_bit(name), 0) for name, test in spoiled.items()]
        return values | money | {
            "trace_id": cells.trace_id(),
            "started_at": start,
            LATENCY: latency,
            "completed": fn("ifNull", completed, False),
            "outcome": self._outcome(cells, failed),
            "root_input_available": fn("coalesce", values["root_input_available"], self._has_input(cells)),
            "sample_weight": cells.weight("sample_weight"),
            **{label: cells.text(f"label {label}") for label in self.settings.labels},
            "root_span_id": const(ROOT_SPAN_ID),
            "faults": sum(bits[1:], bits[0]),
        }  # fmt: skip

    def _outcome(self, cells: Cells, failed: ir.BooleanValue) -> ir.StringValue:
        spellings = {name: name for name in OUTCOMES} | builtin()["workflow_outcomes"] | self.mapping.outcomes
        stated = fn("ifNull", cells.text("outcome"), "")
        # With nothing but an error column, its silence means success. With neither column nothing is known.
        otherwise = "success" if cells.columns.keys() & {"error_type", "outcome"} == {"error_type"} else None
        return when(
            stated != "", lookup(lowered(stated), spellings, stated), failed, "terminal_error", otherwise
        )

    def _has_input(self, cells: Cells) -> ir.BooleanValue:
        tests = [_is_filled(cells.raw("input"))] if "input" in cells.columns else []
        payloads = self.payloads
        if payloads and "input" in payloads.columns and "root_input_available" not in cells.columns:
            if isinstance(self.engine, Server) and payloads.table.engine is not self.engine:
                return cast(None, "boolean")  # the server cannot see a local file
            filled = payloads.rows.filter(_is_filled(payloads.raw("input")))
            ids = self.engine.to_sql(filled.select(id=payloads.trace_id()))
            tests.append(fn("globalIn", cells.trace_id(), sql(f"({ids})", "string"), type="boolean"))
        return any_of(tests) if tests else cast(None, "boolean")

    def days(self, window: Scan) -> list[Day]:
        scan = Scan(window.since_ns // DAY_NS * DAY_NS, -(-window.until_ns // DAY_NS) * DAY_NS)
        self._refuse_unreadable(scan)
        # A row outside the window may disagree too.
        rows = self._rows(Scan(), self._ids(scan))
        text = fn("toString", fn("tuple", *(rows[name] for name in rows.columns if name != "calls")))
        day = fn("toInt64", fn("toDate32", rows.started_at), type="int64") * DAY_NS
        rows = rows.select("trace_id", day=day, digest=fn("cityHash64", text, type="uint64"))
        traces = rows.group_by("trace_id").aggregate(
            first_day=agg("min", rows.day), differs=agg("min", rows.digest) != agg("max", rows.digest)
        )
        days = self.engine.rows(
            traces.group_by("first_day").aggregate(
                conflicts=agg("count", type="int64", where=traces.differs),
                example=agg("min", traces.trace_id, where=traces.differs),
            )
        )
        if conflicts := sum(day["conflicts"] for day in days):
            raise TraceevalError(
                f"{self.name} has rows that disagree about {conflicts:,} of its traces, such as "
                f"{min(day['example'] for day in days if day['conflicts'])}. Keep one row per trace id."
            )
        return [Day(start, start, start + DAY_NS) for start in sorted(day["first_day"] for day in days)]

    def _ids(self, scan: Scan) -> ir.Value:
        selects = []
        for cells, values in zip(self.tables, self._values, strict=True):
            rows = project(cells.rows, id=values["trace_id"], is_wanted=scan.covers(values["started_at"]))
            selects.append(self.engine.to_sql(rows.filter(rows.is_wanted).select("id")))
        return sql(f"({' UNION ALL '.join(selects)})", "string")

    def _refuse_unreadable(self, scan: Scan) -> None:
        for cells, values in zip(self.tables, self._values, strict=True):
            if not cells.unreadable:
                continue
            start = values["started_at"]
            tests = [test for test, _ in cells.unreadable.values()]
            column = when(*(part for at, test in enumerate(tests) for part in (test, at)), -1)
            rows = project(
                cells.rows, id=values["trace_id"], at=column, seen=fn("ifNull", scan.covers(start), True)
            )
            for row in self.engine.rows(rows.filter(rows.seen, rows.at >= 0, rows.id != "").limit(1)):
                name, (_, remedy) = list(cells.unreadable.items())[row["at"]]
                raise TraceevalError(
                    f"{cells.table.name}: `{name}` cannot be read, or reads two ways, "
                    f"in the row of {row['id'][:80]}. {remedy}"
                )

    def roots(self, days: Sequence[Day], slots: Slots, prices: PriceTable | None) -> ir.Table:
        rows = self._rows(slots.scan)
        rows = rows.filter(slots.in_shard(rows.trace_id)).distinct()
        return rows.mutate(started_at=fn("assumeNotNull", rows.started_at, type=ROOTS["started_at"]))

    def left_out(self, window: Scan) -> list[str]:
        count = 0
        for cells, values in zip(self.tables, self._values, strict=True):
            start = values["started_at"]
            rows = project(
                cells.rows, lost=start.isnull() | ((values["trace_id"] == "") & window.covers(start))
            )
            count += self.engine.rows(rows.aggregate(rows=agg("count", type="int64", where=rows.lost)))[0][
                "rows"
            ]
        return [f"Rows left out because they have no trace id or no start time: {count:,}."] if count else []

    def content(self, wanted: dict[Day, list[str]]) -> Iterator[tuple[str, list[Span]]]:
        if not wanted:
            return
        scan = Scan(min(day.since_ns for day in wanted), max(day.until_ns for day in wanted))
        trace_ids = [trace_id for ids in wanted.values() for trace_id in ids]
        pending = [trace_ids[at : at + IDS_PER_QUERY] for at in range(0, len(trace_ids), IDS_PER_QUERY)]
        roots = self._rows(scan).select("trace_id", "root_name", "started_at", "outcome", LATENCY)
        while pending:
            batch = pending.pop()
            try:
                rows = self.engine.rows(roots.filter(is_in(roots.trace_id, batch)).distinct())
                payloads = self._payloads(batch)
            except LimitError:
                if len(batch) == 1:
                    raise
                pending += [batch[::2], batch[1::2]]
                continue
            for row in rows:
                yield row["trace_id"], [_root_span(row, payloads.get(row["trace_id"], {}))]

    def _payloads(self, trace_ids: list[str]) -> dict[str, dict[str, str]]:
        """The attributes of each trace. The payload table goes before the summary's own columns."""
        found: dict[str, dict[str, str]] = {}
        for cells in filter(None, (*self.tables, self.payloads)):
            fields = {
                field: fn("toValidUTF8", cells.raw(field))
                for field in PAYLOAD_FIELDS
                if field in cells.columns
            }
            if not fields:
                continue
            rows = cells.rows.filter(is_in(cells.trace_id(), trace_ids))
            seen: dict[tuple[str, str], str] = {}
            for row in cells.table.engine.rows(rows.select(trace_id=cells.trace_id(), **fields)):
                for field in fields:
                    if row[field] in NO_TEXT:
                        continue
                    if seen.setdefault((row["trace_id"], field), row[field]) != row[field]:
                        raise TraceevalError(
                            f"{cells.table.name} has rows with a different {field} "
                            f"for the trace {row['trace_id']}. Keep one row per trace id."
                        )
                    found.setdefault(row["trace_id"], {})[f"{field}.value"] = row[field]
        return found


def _money(cells: Cells) -> tuple[dict[str, ir.Value], dict[str, ir.BooleanValue]]:
    """The cost columns, and the tests for the faults that leave a cost unknown."""
    zero = const(Decimal(0))
    in_dollars = is_in(lowered(fn("ifNull", cells.text("currency"), "")), ["", "usd"])
    stated, billed, estimated = (
        when(in_dollars, cells.amount(f"{name}_cost_usd"), None) for name in ("total", "billed", "estimated")
    )
    has_parts = billed.notnull() | estimated.notnull()
    parts = when(has_parts, fn("ifNull", billed, zero) + fn("ifNull", estimated, zero), None)
    total = stated if "total_cost_usd" in cells.columns else parts
    declared = declared_state(fn("ifNull", cells.text("cost_state"), ""))
    is_free = (declared >= CACHED) & ~cells.is_given("total_cost_usd")
    total = when(is_free, fn("ifNull", total, zero), total)
    state = when(
        total.isnull(), UNKNOWN,
        declared > 0, declared,
        total == 0, UNKNOWN,
        fn("ifNull", estimated > 0, False), ESTIMATED,
        BILLED,
    )  # fmt: skip
    # Parts that are only bare zeros say nothing.
    by_parts = fn("ifNull", (parts > 0) | (has_parts & (total == 0) & (declared > UNKNOWN)), False)
    columns = {
        "cost_state": fn("arrayElement", STATE_NAMES, state, type="string"),
        "total_cost_usd": when(state == UNKNOWN, None, total),
        "billed_cost_usd": when(by_parts, billed, state >= BILLED, total, None),
        "estimated_cost_usd": when(by_parts, estimated, state == ESTIMATED, total, None),
    }
    return columns, {
        "unexplained_zero": (total == 0) & (declared == 0),
        "invalid_cost": in_dollars & cells.is_given("total_cost_usd") & stated.isnull(),
        "no_exchange_rate": ~in_dollars,
    }


def _typed(value: ir.Value | None, dtype: str) -> ir.Value:
    return cast(([] if dtype.startswith("array") else None) if value is None else value, dtype)


def _ns(time: ir.TimestampValue) -> ir.IntegerValue:
    return fn("toUnixTimestamp64Nano", fn("toDateTime64", time, 9), type="int64")


def _is_filled(text: ir.StringValue) -> ir.BooleanValue:
    return ~is_in(text, sorted({*BLANKS, *NO_TEXT}))


def _root_span(row: dict[str, Any], attributes: dict[str, str]) -> Span:
    return Span(
        span_id=ROOT_SPAN_ID,
        parent_id="",
        name=row["root_name"] or "",
        status="error" if row["outcome"] == "terminal_error" else "unset",
        status_message="",
        start_ns=nanoseconds(row["started_at"]),
        duration_ns=-1 if row[LATENCY] is None else row[LATENCY] * MILLISECOND_NS,
        role="",
        call_like=False,
        attributes=attributes,
    )
