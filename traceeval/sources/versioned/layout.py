"""The tables of Langfuse or Opik as a layout.

An update is a new row, which may lie on any other day, and so may a trace's scores. So a scan only chooses
traces, and each is then read whole.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.steps import Steps
from traceeval.common.window import HOUR_NS
from traceeval.common.wording import listed
from traceeval.errors import TraceevalError
from traceeval.schema.settings import Settings
from traceeval.schema.spans import ATTRIBUTES, KeysInUse
from traceeval.sources.base import Delivered, SpanLayout, as_span, by_trace, valid_text
from traceeval.sources.batches import SCAN, Batch, Scan, in_shard
from traceeval.sources.census import Census, census_of
from traceeval.sources.stored import Part, all_parts
from traceeval.sources.versioned.rows import NEWEST, Choice, VersionedTable, Wanted
from traceeval.sources.versioned.settling import SCORE_KEY, settled

LISTED_NAMES = 50


class VersionedLayout(SpanLayout):
    def __init__(
        self,
        tables: Sequence[VersionedTable],
        settings: Settings,
        extra_keys: frozenset[str],
        project: str | None,
        score: str | None,
    ) -> None:
        if all(each.is_scores for each in tables):
            raise TraceevalError("The store's tables have no traces.")
        super().__init__(tables[0].stored.engine, settings)
        self.reach_ns = 0
        self.score = score
        self.with_values = self.mapping.value_keys() | self.samplers.keys | extra_keys
        self.members = frozenset(
            (key, path.partition(".")[0])
            for key in self.mapping.mixed_keys - self.with_values
            for path in self.mapping.members[key]
        )
        project = _project(project, [each for each in tables if not each.is_scores])
        self.tables = [each.where(each.rows.project_id == project) for each in tables]
        self.span_tables = [each for each in self.tables if not each.is_scores]
        if score is not None:
            names = {name for each in self.tables if each.is_scores for name in each.distinct("name")}
            _require_choice("score", score, names)

    def parts(self) -> list[Part] | None:
        return all_parts(*(each.stored.parts() for each in self.tables))

    def census(self, scan: Scan) -> Census:
        """An hour changes with any row of a trace that has a row in it, on whatever day that row lies."""
        versions = ibis.union(*(each.versions() for each in _chosen(self.tables, self._choice(scan, None))))
        hours = _by_hour(versions)
        return census_of(self.engine.rows(hours.filter(scan.holds(hours.hour * HOUR_NS))))

    def times(self, scan: Scan, trace_ids: tuple[str, ...] | None = None) -> ir.Table:
        starts = ibis.union(*(each.starts(scan) for each in self.span_tables))
        if trace_ids is not None:
            starts = starts.filter(ch.is_in(starts.id_of_trace, trace_ids))
        return starts.select("stored_id", "start_ns", trace_id="id_of_trace", duration_ns=0)

    def _choice(self, scan: Scan, trace_ids: tuple[str, ...] | None) -> Choice:
        """The named traces, or else those with a row in the scan."""
        if trace_ids is not None:
            return partial(ch.is_in, options=trace_ids)
        return lambda trace_id: trace_id.isin(self.times(scan).stored_id)

    def keys_in_use(self, scan: Scan) -> KeysInUse:
        found = [each.keys_in_use() for each in _chosen(self.span_tables, self._choice(scan, None))]
        return KeysInUse(
            span=frozenset({SCORE_KEY}).union(*(keys.span for keys in found)),
            resource=frozenset().union(*(keys.resource for keys in found)),
            rows=sum(keys.rows for keys in found),
        )

    def spans(
        self, steps: Steps, keys: KeysInUse, trace_ids: tuple[str, ...] | None = None, sizes: bool = False
    ) -> ir.Table:
        return self._settled(
            steps, steps.run(self._rows, Wanted(keys, self.with_values, self.members, sizes), trace_ids)
        )

    def read(
        self, steps: Steps, keys: KeysInUse, trace_ids: tuple[str, ...] | None
    ) -> tuple[ir.Table, Census]:
        rows = steps.run(self._rows, Wanted(keys, self.with_values, self.members), trace_ids)
        seen = census_of(steps.rows(_by_hour, rows))
        return steps.run(self.deliveries, self._settled(steps, rows), keys), seen

    def _settled(self, steps: Steps, rows: ir.Table) -> ir.Table:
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


def _chosen(tables: list[VersionedTable], is_chosen: Choice) -> list[VersionedTable]:
    return [each.where(is_chosen(each.stored_trace_id)) for each in tables]


def _by_hour(rows: ir.Table) -> ir.Table:
    """Each hour's rows, with sums over all the rows of their traces."""
    edits = rows.edits if "edits" in rows.columns else 0
    traces = rows.group_by(trace_key=ch.hash64(rows.trace_id)).aggregate(
        hours=(rows.start_ns // HOUR_NS).collect(where=rows.what != "score"),
        related=rows.count(),
        digest=ch.hash64(rows.span_id, rows.version, rows.deleted, rows.start_ns, edits).sum(),
    )
    each = traces.select(
        "related", digest=ch.hash64(traces.trace_key, traces.digest), hour=traces.hours.unnest()
    )
    return each.group_by("hour").aggregate(
        rows=each.count(), related=each.related.sum(), checksum=ch.to_integer(each.digest.sum())
    )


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


def _project(given: str | None, tables: list[VersionedTable]) -> str:
    engine = tables[0].stored.engine
    if given and any(
        engine.rows(each.rows.filter(each.rows.project_id == given).select(one=1).limit(1)) for each in tables
    ):
        return given
    projects = {name for each in tables for name in each.distinct("project_id")}
    if not projects:
        raise TraceevalError("The store's tables have no traces.")
    if given or len(projects) > 1:
        _require_choice("project", given, projects)
    return min(projects)


def _require_choice(option: str, given: str | None, present: set[str]) -> None:
    if given not in present:
        problem = f"has several {option}s" if given is None else f"has no {option} {given!r}"
        names = listed(sorted(present), LISTED_NAMES)
        remedy = f"Add ?{option}= to the source with one of: {names}." if present else f"Remove ?{option}=."
        raise TraceevalError(f"The store {problem}. {remedy}")
