"""Langfuse's tables, v3 and v4, as a layout.

An update is a new row, which may lie on any other day, and so may a trace's scores. So a scan only chooses
traces, and each is then read whole.
"""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.steps import Steps
from traceeval.common.wording import listed
from traceeval.errors import TraceevalError
from traceeval.schema.settings import Settings
from traceeval.schema.spans import ATTRIBUTES, KeysInUse
from traceeval.sources.base import Delivered, SpanLayout, as_span, by_trace, valid_text
from traceeval.sources.batches import SCAN, Batch, Scan, in_shard
from traceeval.sources.langfuse.rows import NEWEST, Choice, LangfuseTable, Wanted, tables_beside
from traceeval.sources.langfuse.settling import SCORE_KEY, settled
from traceeval.sources.stored import Part, StoredTable

LISTED_NAMES = 50


class LangfuseLayout(SpanLayout):
    def __init__(
        self,
        table: StoredTable,
        settings: Settings,
        extra_keys: frozenset[str],
        project: str | None,
        score: str | None,
    ) -> None:
        super().__init__(table.engine, settings)
        self.reach_ns = 0
        self.score = score
        self.with_values = self.mapping.value_keys() | self.samplers.keys | extra_keys
        tables = tables_beside(table)
        projects = {name for each in tables if not each.is_scores for name in each.distinct("project_id")}
        if not projects:
            raise TraceevalError(f"The Langfuse tables in the database {table.database!r} have no traces.")
        if project is None and len(projects) == 1:
            (project,) = projects
        _require_choice("project", project, projects)
        self.tables = [each.where(each.rows.project_id == project) for each in tables]
        self.span_tables = [each for each in self.tables if not each.is_scores]
        if score is not None:
            names = {name for each in self.tables if each.is_scores for name in each.distinct("name")}
            _require_choice("score", score, names)

    def parts(self) -> list[Part] | None:
        """Without their times, as a new row can change a trace of any day."""
        found = [each.stored.parts() for each in self.tables]
        return [Part(part.name) for parts in found for part in parts or ()] if all(found) else None

    def times(self, scan: Scan, trace_ids: tuple[str, ...] | None = None) -> ir.Table:
        starts = ibis.union(*(each.starts(scan) for each in self.span_tables))
        if trace_ids is not None:
            starts = starts.filter(ch.is_in(starts.id_of_trace, trace_ids))
        return starts.select("start_ns", trace_id="id_of_trace", duration_ns=0)

    def _choice(self, scan: Scan, trace_ids: tuple[str, ...] | None) -> Choice:
        """The named traces, or else those with a row in the scan."""
        if trace_ids is not None:
            return partial(ch.is_in, options=trace_ids)
        return lambda trace_id: trace_id.isin(self.times(scan).trace_id)

    def keys_in_use(self, scan: Scan) -> KeysInUse:
        found = [each.keys_in_use() for each in _chosen(self.span_tables, self._choice(scan, None))]
        return KeysInUse(
            span=frozenset({SCORE_KEY}).union(*(keys.span for keys in found)),
            resource=frozenset().union(*(keys.resource for keys in found)),
        )

    def spans(
        self, steps: Steps, keys: KeysInUse, trace_ids: tuple[str, ...] | None = None, sizes: bool = False
    ) -> ir.Table:
        rows = steps.run(self._rows, Wanted(keys, self.with_values, sizes), trace_ids)
        return steps.run(_with_defaults, settled(steps, rows, self.mapping, self.score))

    def _rows(self, wanted: Wanted, trace_ids: tuple[str, ...] | None) -> ir.Table:
        is_chosen = self._choice(SCAN, trace_ids)
        tables = _chosen(self.tables, lambda trace_id: is_chosen(trace_id) & in_shard(trace_id))
        return ibis.union(*(each.select(wanted) for each in tables))

    def content(self, batch: Batch) -> Iterator[Delivered]:
        tables = _chosen(self.span_tables, self._choice(batch.scan, batch.trace_ids))
        rows = ibis.union(*(each.select(None) for each in tables))
        found = self.engine.arrow(rows.select(**{name: valid_text(rows[name]) for name in rows.columns}))
        return (_delivered(trace_id, own) for trace_id, own in by_trace(found))


def _chosen(tables: list[LangfuseTable], is_chosen: Choice) -> list[LangfuseTable]:
    return [each.where(is_chosen(each.trace_id)) for each in tables]


def _with_defaults(spans: ir.Table) -> ir.Table:
    return spans.mutate(
        span_kind=ibis.literal("unspecified"),
        trace_state=ibis.literal(""),
        event_names=ch.empty("array<!string>"),
        event_attributes=ch.empty(f"array<{ATTRIBUTES}>"),
    )


def _delivered(trace_id: str, rows: list[dict[str, Any]]) -> Delivered:
    newest = {row["span_id"]: row for row in sorted(rows, key=itemgetter(*NEWEST))}
    trace = Delivered(trace_id)
    for row in newest.values():
        if not row["deleted"]:
            duration_ns = row["end_ns"] - row["start_ns"]
            span = as_span(row | {"duration_ns": duration_ns, "event_names": [], "event_attributes": []})
            trace.spans.append(span)
            if row["what"] == "trace":
                trace.root_attributes = span.attributes
    return trace


def _require_choice(option: str, given: str | None, present: set[str]) -> None:
    if given not in present:
        problem = f"has several {option}s" if given is None else f"has no {option} {given!r}"
        names = listed(sorted(present), LISTED_NAMES)
        remedy = f"Add ?{option}= to the source with one of: {names}." if present else f"Remove ?{option}=."
        raise TraceevalError(f"Langfuse {problem}. {remedy}")
