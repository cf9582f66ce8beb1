"""A source's rows by the hour: how many there are, and what shows when they change."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.common.window import HOUR_NS
from traceeval.sources.stored import Part


class Census(NamedTuple):
    rows: dict[int, int]
    """By the start of each hour that has any."""
    checks: dict[int, int]
    """A count for each hour that reading its rows must give again. A lagging replica's does not."""
    parts: list[Part]


def by_hour(rows: ir.Table) -> ir.Table:
    """From rows with `start_ns`, and with a `digest` if their parts do not vouch for them."""
    checksum = {"checksum": ch.to_integer(rows.digest.sum())} if "digest" in rows.columns else {}
    return rows.group_by(hour=rows.start_ns // HOUR_NS).aggregate(rows=rows.count(), **checksum)


def census_of(hours: Iterable[dict[str, Any]], parts: Iterable[Part] = ()) -> Census:
    """Each hour is a part of its own, named by its count and checksum."""
    census = Census({}, {}, list(parts))
    for row in sorted(hours, key=lambda row: row["hour"]):
        start = row["hour"] * HOUR_NS
        census.rows[start] = row["rows"]
        census.checks[start] = row.get("related", row["rows"])
        census.parts.append(Part(f"{start} {row['rows']} {row.get('checksum')}", start, start + HOUR_NS - 1))
    return census
