"""A snapshot: one row per trace of a window, and the questions to ask of it."""

from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

import ibis.expr.types as ir

from traceeval.clickhouse import agg
from traceeval.columns import DETAILS, snapshot_columns
from traceeval.errors import TraceevalError
from traceeval.pricing import PriceTable
from traceeval.refresh import refresh
from traceeval.server import Server
from traceeval.sources.base import EARLIEST_NS, LATEST_NS, Day, Scan
from traceeval.stores import ParquetStore, ScratchStore, Store
from traceeval.window import DAY_NS, Moment, Window, nanoseconds, parse_time

if TYPE_CHECKING:
    from traceeval.source import Source


class Snapshot:
    def __init__(
        self,
        source: "Source",
        window: Window,
        rows: ir.Table,
        days: list[Day],
        prices: PriceTable | None,
        notes: list[str],
    ) -> None:
        self.source = source
        self.window = window
        self.rows = rows
        self.days = days
        self.prices = prices
        self.notes = notes
        self.engine = rows.get_backend()

    @cached_property
    def roots(self) -> ir.Table:
        return self.rows.select([name for name in self.rows.columns if name not in DETAILS])


def take_snapshot(
    source: "Source", since: Moment | None, until: Moment | None, prices: PriceTable | None
) -> Snapshot:
    try:
        start, end = (parse_time(bound) if bound else None for bound in (since, until))
    except ValueError as error:
        raise TraceevalError(f"The window: {error}.") from None
    if start and end:
        Window(start, end)
    scan = Scan(nanoseconds(start) if start else EARLIEST_NS, nanoseconds(end) if end else LATEST_NS)
    schema = snapshot_columns(list(source.settings.labels))
    with source.open() as layout:
        store: Store = ParquetStore(schema)
        if source.settings.scratch:
            if not isinstance(layout.engine, Server):
                raise TraceevalError("`scratch` in traceeval.yml needs a server as the source. Remove it.")
            store = ScratchStore(schema, layout.engine, source.settings.scratch)
        fresh = refresh(layout, source.location.name, scan, prices, store)
    rows = store.table(fresh.parts)
    if any(bound and nanoseconds(bound) % DAY_NS for bound in (start, end)):
        rows = rows.filter(scan.covers(rows.started_at))
    if not (start and end):
        extent = rows.aggregate(
            traces=rows.count(), first=agg("min", rows.started_at), last=agg("max", rows.started_at)
        )
        (found,) = rows.get_backend().rows(extent)
        if not found["traces"]:
            raise TraceevalError(
                f"{source.location.name} has no traces{' in that window' if start or end else ''}."
            )
        start = start or found["first"].replace(hour=0, minute=0, second=0, microsecond=0)
        # Just past the last trace, so that a contract on a live source does not take in later ones.
        end = end or found["last"].replace(microsecond=0) + timedelta(seconds=1)
    return Snapshot(
        source,
        Window(parse_time(start), parse_time(end)),
        rows,
        fresh.days,
        prices,
        layout.notes + fresh.notes,
    )
