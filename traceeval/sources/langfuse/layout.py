"""Langfuse's tables, v3 and v4, as the common span table.

An update is a new row, which may lie on any other day, and so may a trace's scores. So a scan only chooses
traces; each is then read whole and settled in one GROUP BY, which needs no join and no FINAL.
"""

from collections.abc import Sequence
from typing import Any

import ibis.expr.datatypes as dt
import ibis.expr.types as ir

from traceeval.clickhouse import (
    any_of,
    arrays,
    collect,
    const,
    fn,
    function_of,
    is_in,
    sql,
    struct,
    table_expression,
    when,
)
from traceeval.clickhouse.arrays import Array, each, field, size, where
from traceeval.clickhouse.layers import project
from traceeval.errors import TraceevalError
from traceeval.schema.settings import Settings
from traceeval.schema.spans import BAG, KeysInUse, parse_flag
from traceeval.sources.base import Day, Part, Scan, StoredTable
from traceeval.sources.langfuse.rows import EVENT, OBSERVATION, ROW, SCORE, TRACE, tables_beside
from traceeval.sources.span_layout import SpanLayout

SCORE_KEY = "app.quality_signal"
LISTED_NAMES = 50
HARMLESS_FLAGS = {"deleted_user_data": 1, "synthetic_traffic": 1, "eval_eligible": 2}  # coded by parse_flag


class LangfuseLayout(SpanLayout):
    def __init__(
        self, table: StoredTable, settings: Settings, project: str | None, score: str | None
    ) -> None:
        super().__init__(table.engine, settings, self._parts)
        self.score = score
        tables = tables_beside(table)
        projects = {name for rows in tables if not rows.is_scores for name in rows.distinct("project_id")}
        if not projects:
            raise TraceevalError(f"The Langfuse tables in the database {table.database!r} have no traces.")
        if project is None and len(projects) == 1:
            (project,) = projects
        self.project = _chosen("project", project, projects)
        self.tables = [rows.of_project(self.project) for rows in tables]
        if score is not None:
            _chosen(
                "score",
                score,
                {name for rows in self.tables if rows.is_scores for name in rows.distinct("name")},
            )

    def _parts(self) -> list[Part] | None:
        """Without their times, as a new row can change a trace of any day."""
        found = [rows.table.parts() for rows in self.tables]
        return [Part(part.name) for parts in found for part in parts or ()] if all(found) else None

    def _starts(self, scan: Scan) -> str:
        return " UNION ALL ".join(rows.starts(scan) for rows in self.tables if not rows.is_scores)

    def _of_traces(self, scan: Scan) -> str:
        return f"GLOBAL IN (SELECT trace_id FROM ({self._starts(scan)}))"

    def times(self, scan: Scan) -> ir.Table:
        # Traces are read whole, so no day has to reach further for a long one.
        query = f"(SELECT start_ns, toInt64(0) AS duration_ns FROM ({self._starts(scan)}))"
        return table_expression(query, {"start_ns": "int64", "duration_ns": "int64"}, self.engine)

    def days(self, window: Scan) -> list[Day]:
        days = super().days(window)
        # Without counts each day gets its own query. One for several would cut each trace to its day's scan.
        self.span_counts.clear()
        return days

    def keys_in_use(self, scan: Scan) -> KeysInUse:
        span, resource = {SCORE_KEY}, set[str]()
        for rows in self.tables:
            if not rows.is_scores:
                found = rows.keys_in_use(self._of_traces(scan))
                span |= found.span
                resource |= found.resource
        return KeysInUse(frozenset(span), frozenset(resource))

    def spans(
        self, scan: Scan, keys: KeysInUse, trace_ids: Sequence[str] | None = None, content: bool = False
    ) -> ir.Table:
        """Every span of the traces that have a row in the scan, or of the named ones."""
        chosen = self._of_traces(scan) if trace_ids is None else f"IN {const(list(trace_ids)).op().text}"
        # The roll-up only asks whether these are blank, so their start is enough.
        probed = self.mapping.input_keys() - self.mapping.value_keys()
        selects = (rows.select(chosen, keys, probed, content) for rows in self.tables)
        rows = table_expression(f"({' UNION ALL '.join(selects)})", {"trace_id": "string"} | ROW, self.engine)
        rows = project(rows, trace_id=rows.trace_id, row=struct(**{name: rows[name] for name in ROW}))
        traces = rows.group_by("trace_id").aggregate(rows=collect(rows.row))
        spans = self._settled(traces.rows)
        spans = project(
            traces, trace_id=traces.trace_id, span=fn("arrayJoin", spans, type=spans.type().value_type)
        )
        span = spans.span
        return project(
            spans,
            trace_id=spans.trace_id,
            **{
                name: span[name]
                for name in ROW
                if name not in ("what", "version", "deleted", "is_root", "end_ns")
            },
            duration_ns=when(span.end_ns > 0, span.end_ns - span.start_ns, -1),
            kind=fn("materialize", "unspecified"),
            trace_state=fn("materialize", ""),
            event_names=sql("materialize(emptyArrayString())", "array<string>"),
            event_attributes=sql("materialize(CAST([], 'Array(Map(String, String))'))", f"array<{BAG}>"),
        )

    def _settled(self, rows: Array) -> Array:
        """One trace's rows, in all their versions, as its spans."""
        rows = fn(
            "arrayReverse", arrays.sort_by(lambda row: _rank(row, "version", "deleted", "end_ns"), rows)
        )
        newest = arrays.distinct_by(
            rows, each(lambda row: fn("cityHash64", fn("greatest", row.what, OBSERVATION), row.span_id), rows)
        )
        trace_deleted = arrays.exists(lambda row: (row.what == TRACE) & row.deleted, newest)
        live = where(lambda row: ~row.deleted & ~trace_deleted, newest)
        live = arrays.sort_by(lambda row: _rank(row, "start_ns", "span_id"), live)
        observations = where(lambda row: row.what < TRACE, live)
        has_trace = arrays.exists(lambda row: row.what == TRACE, live)
        trace = arrays.first(lambda row: row.what == TRACE, live)

        is_top = self._tops(observations)
        tops = where(lambda _, top: top, observations, is_top)
        trace_is_root = has_trace & (size(tops) != 1)
        own = when(trace_is_root, trace, arrays.element(tops, 1))
        # An event is an instant, so events alone give no latency.
        ended = arrays.exists(lambda row: row.what != EVENT, tops) & ~arrays.exists(
            lambda row: row.end_ns == 0, tops
        )
        first_start = arrays.element(field(observations, "start_ns"), 1)
        last_end = arrays.largest(lambda row: row.end_ns, observations)
        signal = self._signal(where(lambda row: row.what == SCORE, live))
        attributes = fn("mapUpdate", trace.attributes, own.attributes)
        attributes = fn("mapUpdate", attributes, self._exclusions(trace.attributes))
        root = _changed(
            own,
            parent_id="",
            start_ns=when(trace_is_root & (size(observations) > 0), first_start, own.start_ns),
            end_ns=when(trace_is_root, when(ended, last_end, 0), own.what != EVENT, own.end_ns, 0),
            service=when(
                own.service == "",
                when(trace.service == "", arrays.element(field(tops, "service"), 1), trace.service),
                own.service,
            ),
            attributes=fn(
                "mapUpdate", *((attributes, signal) if self.score else (signal, attributes)), type=BAG
            ),
            resource=fn("mapUpdate", trace.resource, own.resource),
        )
        placed = each(
            lambda row, top, parent: _changed(row, parent_id=when(top, parent, row.parent_id)),
            observations,
            is_top,
            _for_each(observations, when(trace_is_root, trace.span_id, "")),
        )
        others: ir.ArrayValue = where(
            lambda row, root_id: row.span_id != root_id, placed, _for_each(observations, own.span_id)
        )
        roots = arrays.head(fn("array", root, type=others.type()), when(has_trace | (size(tops) > 0), 1, 0))
        return arrays.join(roots, others)

    def _exclusions(self, attributes: ir.MapValue) -> ir.MapValue:
        """A trace that was marked later, as for a deleted user, stays so whatever its observation says."""

        def excludes(key: ir.StringValue, text: ir.StringValue) -> ir.BooleanValue:
            return any_of(
                is_in(key, [flag.name for flag in self.mapping.keys(name)]) & (parse_flag(text) != harmless)
                for name, harmless in HARMLESS_FLAGS.items()
            )

        return fn("mapFilter", function_of(excludes, [dt.string] * 2), attributes, type=BAG)

    def _tops(self, observations: Array) -> Array:
        """Which have no parent; else which are marked as roots; else the only orphan, with a scenario."""
        parentless = each(lambda row: row.parent_id == "", observations)
        marked = each(lambda row: row.is_root, observations)
        parents = arrays.positions(field(observations, "parent_id"), field(observations, "span_id"))
        one_orphan = arrays.count(lambda at: at == 0, parents) == 1
        scenario_keys = [key.name for key in self.mapping.keys("scenario")]

        def stands_in(
            row: ir.StructValue, parent: ir.IntegerValue, alone: ir.BooleanValue
        ) -> ir.BooleanValue:
            has_scenario = fn("hasAny", fn("mapKeys", row.attributes), scenario_keys, type="boolean")
            return alone & (parent == 0) & (has_scenario | is_in(row["name"], self.mapping.root_names))

        return when(
            arrays.exists(lambda yes: yes, parentless), parentless,
            arrays.exists(lambda yes: yes, marked), marked,
            each(stands_in, observations, parents, _for_each(observations, one_orphan)),
        )  # fmt: skip

    def _signal(self, scores: Array) -> ir.MapValue:
        """The latest score of each name. One on the trace goes before one on an observation."""
        scores = where(lambda score: score.status != "", scores)
        scores = fn(
            "arrayReverse", arrays.sort_by(lambda row: _rank(row, "is_root", "start_ns", "span_id"), scores)
        )
        scores = arrays.distinct_by(scores, field(scores, "name"))
        if self.score:
            text = arrays.first(lambda score: score["name"] == const(self.score), scores).status
        else:
            named = each(lambda score: fn("concat", score["name"], "=", score.status), scores)
            text = fn("arrayStringConcat", fn("arraySort", named), ", ", type="string")
        return fn("map", SCORE_KEY, text, type=BAG)


def _for_each(rows: Array, value: ir.Value) -> Array:
    """Used in a lambda, the value would have all that it derives from copied for each row, prompts too."""
    return fn("arrayWithConstant", size(rows), value, type=dt.Array(value.type()))


def _rank(row: ir.StructValue, *names: str) -> ir.StructValue:
    return struct(**{name: row[name] for name in names})


def _changed(row: ir.StructValue, **changes: Any) -> ir.StructValue:
    return struct(**{name: changes[name] if name in changes else row[name] for name in ROW})


def _chosen(option: str, given: str | None, present: set[str]) -> str:
    if given is not None and given in present:
        return given
    problem = f"has several {option}s" if given is None else f"has no {option} {given!r}"
    names = ", ".join(sorted(present)[:LISTED_NAMES]) + (" and others" if len(present) > LISTED_NAMES else "")
    remedy = f"Add ?{option}= to the source with one of: {names}." if present else f"Remove ?{option}=."
    raise TraceevalError(f"Langfuse {problem}. {remedy}")
