"""A table that already has one row per trace, with its payloads in it or in a second table."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.server import Server
from traceeval.common.window import HOUR_NS, MILLISECOND_NS
from traceeval.common.wording import listed
from traceeval.errors import TraceevalError
from traceeval.schema.columns import LATENCY, ROOTS, label_column
from traceeval.schema.mapping import BLANKS, OUTCOMES, builtin
from traceeval.schema.settings import Settings
from traceeval.schema.spans import MAX_DURATION_NS
from traceeval.schema.values import FREE_STATES, known_sum, lowered, parse_cost_state, whole_ms
from traceeval.sources.base import Delivered, Layout
from traceeval.sources.batches import IDS_PER_QUERY, SCAN, Batch, Scan, in_shard
from traceeval.sources.census import Census, census_of
from traceeval.sources.stored import Part, all_parts
from traceeval.sources.summary.cells import NO_TEXT, Cells, find_column
from traceeval.sources.summary.tables import Table, refuse_other_format

SUMMARY_FAULTS = ("unexplained_zero", "invalid_cost", "no_exchange_rate", "impossible_duration")
PAYLOAD_FIELDS = ("input", "output")


class SummaryLayout(Layout):
    """Each of `tables` has rows of the one summary, as do files whose columns differ."""

    ids_per_read = IDS_PER_QUERY

    def __init__(self, tables: Sequence[Table], payloads: Table | None, settings: Settings) -> None:
        super().__init__(tables[0].engine, settings)
        self.tables = [self._cells(table) for table in tables]
        self.name = tables[0].name if len(tables) == 1 else "The summary table"
        self.payloads = Cells(payloads, settings.summary.payload_columns, settings) if payloads else None
        if self.payloads and "output" not in self.payloads.columns:
            self.payloads.require("input", "`input` or `output`")
        unread = {
            name for cells in self.tables for name in cells.table.columns.keys() - cells.columns.values()
        }
        if unread:
            self.notes.append(f"Columns that are not read: {listed(sorted(unread), 40)}.")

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

    def parts(self) -> list[Part] | None:
        tables = [cells.table for cells in (*self.tables, self.payloads) if cells]
        return all_parts(*(table.parts() for table in tables))

    def times(self, scan: Scan) -> ir.Table:
        rows = self._rows(scan)
        return rows.select("trace_id", start_ns=ch.to_nanoseconds(rows.started_at))

    def _start(self, cells: Cells) -> ir.TimestampValue:
        if "started_at" in cells.columns:
            return cells.time("started_at")
        return ch.per_row(self.settings.summary.started_at)

    @cached_property
    def _values(self) -> list[dict[str, ir.Value]]:
        return [self._fields(cells) for cells in self.tables]

    def _rows(self, scan: Scan, among: ir.StringColumn | None = None) -> ir.Table:
        """The roots' columns and faults of each row in the scan. Repeats are still there."""
        types = (
            ROOTS
            | dict.fromkeys(map(label_column, self.settings.labels), "string")
            | dict.fromkeys(SUMMARY_FAULTS, "!boolean")
        )
        types["started_at"] = "timestamp('UTC', 6)"
        tables = []
        for cells, values in zip(self.tables, self._values, strict=True):
            tests = [
                values["started_at"].notnull(),
                scan.covers(values["started_at"]),
                values["trace_id"] != "",
            ]
            tests += [] if among is None else [values["trace_id"].isin(among)]
            # Numbered at first, because an alias would hide the table's column of the same name.
            typed = [
                ch.cast(values[name], dtype).name(f"_{n}") for n, (name, dtype) in enumerate(types.items())
            ]
            rows = cells.rows.filter(tests).select(typed)
            tables.append(rows.rename(dict(zip(types, rows.columns, strict=True))))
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
            length = ch.to_nanoseconds(cells.time("ended_at")) - ch.to_nanoseconds(start)
            latency = latency.fill_null((length >= 0).ifelse(whole_ms(length), None))
        failed = values["error_type"].notnull()
        if "completed" not in cells.columns:
            # Load testers write a zero for a request that was refused and so never timed.
            latency = (failed & (latency == 0)).ifelse(None, latency)
        latency = (latency <= MAX_DURATION_NS // MILLISECOND_NS).ifelse(latency, None)
        completed = values["completed"] if "completed" in cells.columns else latency.notnull()
        stated_latency = cells.is_given(LATENCY) | cells.is_given("end_to_end_latency_s")
        return {
            **values,
            **_money(cells),
            "trace_id": cells.trace_id(),
            "started_at": start,
            LATENCY: latency,
            "completed": completed.fill_null(False),
            "outcome": self._outcome(cells, failed),
            "root_input_available": values["root_input_available"].fill_null(self._has_input(cells)),
            "sample_weight": cells.weight("sample_weight"),
            **{label_column(label): cells.text(f"label {label}") for label in self.settings.labels},
            "impossible_duration": stated_latency & latency.isnull() & ~failed,
        }

    def _outcome(self, cells: Cells, failed: ir.BooleanValue) -> ir.StringValue:
        spellings = {name: name for name in OUTCOMES} | builtin()["workflow_outcomes"] | self.mapping.outcomes
        stated = cells.text("outcome").fill_null("")
        # With nothing but an error column, its silence means success. With neither column nothing is known.
        otherwise = "success" if cells.columns.keys() & {"error_type", "outcome"} == {"error_type"} else None
        return ibis.cases(
            (stated != "", ch.lookup(lowered(stated), spellings, stated)),
            (failed, "terminal_error"),
            else_=otherwise,
        )

    def _has_input(self, cells: Cells) -> ir.BooleanValue:
        tests = [_is_filled(cells.raw("input"))] if "input" in cells.columns else []
        payloads = self.payloads
        if payloads and "input" in payloads.columns and "root_input_available" not in cells.columns:
            if isinstance(self.engine, Server) and payloads.table.engine is not self.engine:
                return ibis.null("boolean")  # the server cannot see a local file
            ids = payloads.rows.filter(_is_filled(payloads.raw("input"))).select(
                payload_of=payloads.trace_id()
            )
            tests.append(cells.trace_id().isin(self.engine.view(ids, "payloads").payload_of))
        return ch.any_of(tests) if tests else ibis.null("boolean")

    def census(self, scan: Scan) -> Census:
        """Rows that cannot be read, or that disagree about a trace of the scan, are refused."""
        self._refuse_unreadable(scan)
        # A row outside the scan may disagree too.
        rows = self._rows(Scan(), among=self._ids(scan))
        digest = ch.hash64(ch.to_text(ch.struct(**{name: rows[name] for name in rows.columns})))
        rows = rows.select("trace_id", hour=ch.to_nanoseconds(rows.started_at) // HOUR_NS, digest=digest)
        traces = rows.group_by("trace_id").aggregate(
            first_hour=rows.hour.min(),
            least=rows.digest.min(),
            differs=rows.digest.min() != rows.digest.max(),
        )
        hours = self.engine.rows(
            traces.group_by(hour=traces.first_hour).aggregate(
                rows=traces.count(),
                checksum=ch.to_integer(traces.least.sum()),
                conflicts=traces.count(where=traces.differs),
                example=traces.trace_id.min(where=traces.differs),
            )
        )
        if conflicts := sum(hour["conflicts"] for hour in hours):
            refuse_other_format(self.name, self.tables[0].table.columns)
            raise TraceevalError(
                f"{self.name} has rows that disagree about {conflicts:,} of its traces, such as "
                f"{min(hour['example'] for hour in hours if hour['conflicts'])}. Keep one row per trace id."
            )
        return census_of(hours)  # its checksums cover all that is read, so it needs no parts

    def _ids(self, scan: Scan) -> ir.StringColumn:
        tables = zip(self.tables, self._values, strict=True)
        ids = (
            cells.rows.filter(scan.covers(own["started_at"])).select(_id=own["trace_id"])
            for cells, own in tables
        )
        return ibis.union(*ids)["_id"]

    def _refuse_unreadable(self, scan: Scan) -> None:
        for cells, values in zip(self.tables, self._values, strict=True):
            if not cells.unreadable:
                continue
            tests = [test for test, _ in cells.unreadable.values()]
            column = ibis.cases(*((test, at) for at, test in enumerate(tests)), else_=-1)
            seen = scan.covers(values["started_at"]).fill_null(True)
            rows = cells.rows.filter(seen, column >= 0, values["trace_id"] != "")
            for row in self.engine.rows(rows.select(_id=values["trace_id"], _at=column).limit(1)):
                name, (_, remedy) = list(cells.unreadable.items())[row["_at"]]
                raise TraceevalError(
                    f"{cells.table.name}: `{name}` cannot be read, or reads two ways, "
                    f"in the row of {row['_id'][:80]}. {remedy}"
                )

    def summaries(self) -> ir.Table:
        """The current batch's rows."""
        rows = self._rows(SCAN)
        return rows.filter(in_shard(rows.trace_id))

    def left_out(self, scan: Scan) -> list[str]:
        count = 0
        for cells, values in zip(self.tables, self._values, strict=True):
            start = values["started_at"]
            is_lost = start.isnull() | ((values["trace_id"] == "") & scan.covers(start))
            count += self.engine.rows(cells.rows.aggregate(_lost=cells.rows.count(where=is_lost)))[0]["_lost"]
        return [f"Rows left out because they have no trace id or no start time: {count:,}."] if count else []

    def content(self, batch: Batch) -> Iterator[Delivered]:
        trace_ids = list(batch.trace_ids or ())
        payloads = self._payloads(trace_ids)
        return (Delivered(trace_id, root_attributes=payloads.get(trace_id, {})) for trace_id in trace_ids)

    def _payloads(self, trace_ids: list[str]) -> dict[str, dict[str, str]]:
        """The attributes of each trace. The payload table goes before the summary's own columns."""
        found: dict[str, dict[str, str]] = {}
        for cells in filter(None, (*self.tables, self.payloads)):
            fields = {
                field: ch.valid_utf8(cells.raw(field)) for field in PAYLOAD_FIELDS if field in cells.columns
            }
            if not fields:
                continue
            rows = cells.rows.filter(ch.is_in(cells.trace_id(), trace_ids))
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


def _money(cells: Cells) -> dict[str, ir.Value]:
    """The cost columns, and the faults that leave a cost unknown."""
    in_dollars = ch.is_in(lowered(cells.text("currency").fill_null("")), ["", "usd"])
    stated, billed, estimated = (
        in_dollars.ifelse(cells.amount(f"{name}_cost_usd"), None) for name in ("total", "billed", "estimated")
    )
    parts = known_sum(billed, estimated)
    total = stated if "total_cost_usd" in cells.columns else parts
    declared = parse_cost_state(cells.text("cost_state").fill_null(""))
    is_free = ch.is_in(declared, FREE_STATES) & ~cells.is_given("total_cost_usd")
    total = is_free.ifelse(total.fill_null(ch.money(0)), total)
    state = ibis.cases(
        (total.isnull(), "unknown"),
        (declared != "", declared),
        (total == 0, "unknown"),
        (estimated > 0, "estimated"),
        else_="billed",
    )
    # Parts that are only bare zeros say nothing.
    by_parts = (parts > 0) | (parts.notnull() & (total == 0) & ~ch.is_in(declared, ["", "unknown"]))
    return {
        "cost_state": state,
        "total_cost_usd": (state == "unknown").ifelse(None, total),
        "billed_cost_usd": ibis.cases((by_parts, billed), (ch.is_in(state, ["billed", *FREE_STATES]), total)),
        "estimated_cost_usd": ibis.cases((by_parts, estimated), (state == "estimated", total)),
        "unexplained_zero": ((total == 0) & (declared == "")).fill_null(False),
        "invalid_cost": in_dollars & cells.is_given("total_cost_usd") & stated.isnull(),
        "no_exchange_rate": ~in_dollars,
    }


def _is_filled(text: ir.StringValue) -> ir.BooleanValue:
    return ~ch.is_in(text, sorted({*BLANKS, *NO_TEXT}))
