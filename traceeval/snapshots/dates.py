"""A source's own dates, and the windows that are counted back from them."""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache, partial

from traceeval.clickhouse.limits import within_limits
from traceeval.common.window import (
    DAY_NS,
    HOUR_NS,
    SECOND_NS,
    Moment,
    from_nanoseconds,
    parse_duration,
    parse_time,
)
from traceeval.errors import TraceevalError
from traceeval.sources.base import Layout, SpanLayout
from traceeval.sources.batches import EARLIEST_NS, Scan
from traceeval.sources.summary.layout import SummaryLayout

Bound = Moment | timedelta | None


def window_ends(layout: Layout, name: str, *bounds: Bound) -> list[datetime | None]:
    """Each as a time. A length such as 7d is counted back from the second after the newest trace's start."""
    newest = cache(partial(_newest, layout, name))
    try:
        return [_moment(bound, newest) if bound else None for bound in bounds]
    except (ValueError, OverflowError) as error:
        raise TraceevalError(f"The window: {error}, or a length such as 7d or 12h.") from None


def _moment(bound: Moment | timedelta, newest: Callable[[], datetime]) -> datetime:
    try:
        length = parse_duration(bound)  # type: ignore[arg-type]
    except ValueError:
        return parse_time(bound)  # type: ignore[arg-type]
    return parse_time(newest() - length)


def own_dates(layout: Layout) -> str:
    """A sentence for someone whose window is empty."""
    if (extent := _extent(layout, Scan())) is None:
        return "It has none at any time."
    first, last = (f"{from_nanoseconds(end):%Y-%m-%d}" for end in extent)
    return f"Its traces are from {first} to {last}."


def _newest(layout: Layout, name: str) -> datetime:
    # A span from a clock that is far ahead must not move the window.
    extent = _extent(layout, Scan(EARLIEST_NS, time.time_ns() + DAY_NS)) or _extent(layout, Scan())
    if extent is None:
        raise TraceevalError(f"The source {name} has no traces.")
    last = extent[1]
    if isinstance(layout, SpanLayout):
        spans = layout.times(Scan(last - layout.reach_ns - HOUR_NS, last + 1))
        starts = spans.group_by("trace_id").aggregate(start=spans.start_ns.min())
        last = layout.engine.rows(starts.aggregate(last=starts.start.max()))[0]["last"]
    return from_nanoseconds((last // SECOND_NS + 1) * SECOND_NS)


def _extent(layout: Layout, scan: Scan) -> tuple[int, int] | None:
    """The first and the last start among the rows."""
    assert isinstance(layout, SpanLayout | SummaryLayout)

    def ends(piece: Scan) -> dict[str, int]:
        rows = layout.times(piece)
        query = rows.aggregate(rows=rows.count(), first=rows.start_ns.min(), last=rows.start_ns.max())
        return layout.engine.rows(query)[0]

    found = [piece for piece in within_limits(ends, [scan], Scan.halves) if piece["rows"]]
    return (found[0]["first"], found[-1]["last"]) if found else None
