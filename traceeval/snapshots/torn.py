"""Finding the few traces that no one batch saw whole, such as those with a span that came a day late.

They are read again by id, so that a window's rows do not depend on how its hours were put into batches.
"""

from collections.abc import Sequence

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import engine_of
from traceeval.common.window import DAY_NS, nanoseconds
from traceeval.sources.base import SpanLayout
from traceeval.sources.batches import Scan, by_id

# How far before a window a root is sought whose children reach into it.
LOOK_BACK_NS = 7 * DAY_NS


def torn_traces(runs: Sequence[tuple[Scan, ir.Table]], window: Scan, reach_ns: int) -> dict[str, Scan]:
    """Each with the times of its spans. A run is a range of starts, with the extents that its batch saw."""
    views = ibis.union(*(_seen_by(starts, extents, window, reach_ns) for starts, extents in runs))
    counts = views.group_by("trace_key").aggregate(views=views.count())
    is_whole = views.is_own & (views.first_ns >= views.since_ns) & (views.last_ns < views.until_ns)
    views = views.filter(~is_whole | views.trace_key.isin(counts.filter(counts.views > 1).trace_key))

    def of_decider(value: ir.IntegerColumn, aggregate: str) -> ir.IntegerValue:
        """From the run in which the trace starts, or else from one that saw it start outside the window."""
        own, outside = (
            getattr(test.ifelse(value, None), aggregate)() for test in (views.is_own, views.is_outside)
        )
        return own.fill_null(outside)

    traces = views.group_by("trace_key").aggregate(
        trace_id=views.trace_id.arbitrary(),
        owners=views.count(where=views.is_own),
        first=views.first_ns.min(),
        last=views.last_ns.max(),
        since=of_decider(views.since_ns, "max"),
        until=of_decider(views.until_ns, "min"),
    )
    was_seen_whole = ((traces["first"] >= traces.since) & (traces["last"] < traces.until)).fill_null(False)
    torn = traces.filter(
        (traces.owners > 1) | ~was_seen_whole,
        traces["last"] >= window.since_ns,
        traces["first"] < window.until_ns,
    )
    since, until = window.widened(reach_ns)
    return {
        row["trace_id"]: Scan(max(row["first"], since), min(row["last"] + 1, until))
        for row in engine_of(torn).rows(torn.select("trace_id", "first", "last"))
    }


def _seen_by(starts: Scan, extents: ir.Table, window: Scan, reach_ns: int) -> ir.Table:
    since, until = starts.widened(reach_ns)
    rows = extents.filter(extents.last_ns >= since, extents.first_ns < until)
    return rows.mutate(
        is_own=starts.holds(rows.trace_start_ns),
        is_outside=~window.holds(rows.trace_start_ns),
        since_ns=ch.to_integer(since),
        until_ns=ch.to_integer(until),
    )


def outreaching_traces(layout: SpanLayout, window: Scan) -> dict[str, Scan]:
    """Those that a long span ties to the window, and that have spans which no batch of it scans."""
    margin, scanned = nanoseconds(layout.settings.span_margin), window.widened(layout.reach_ns)
    long = layout.long_spans(Scan(window.since_ns - LOOK_BACK_NS, window.until_ns))
    reach = long.end_ns + margin
    long = long.filter(
        reach >= window.since_ns, (long.start_ns < window.since_ns) | (reach >= scanned.until_ns)
    )
    long = long.group_by("trace_id").aggregate(since=long.start_ns.min(), until=long.end_ns.max())
    reaches = {
        row["trace_id"]: Scan(
            min(row["since"] - margin, scanned.since_ns), max(row["until"] + margin + 1, scanned.until_ns)
        )
        for row in layout.engine.rows(long)
        if row["trace_id"]
    }
    found: dict[str, Scan] = {}
    for batch in by_id(reaches):
        for beyond in (
            Scan(batch.scan.since_ns, scanned.since_ns),
            Scan(scanned.until_ns, batch.scan.until_ns),
        ):
            ids = layout.times(beyond, batch.trace_ids).select("trace_id").distinct()
            found |= {row["trace_id"]: reaches[row["trace_id"]] for row in layout.engine.rows(ids)}
    return found
