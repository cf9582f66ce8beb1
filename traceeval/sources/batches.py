"""Ranges of time, and the batches in which a source is read."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.common.window import DAY_NS, HOUR_NS

EARLIEST_NS, LATEST_NS = -(2**61), 7 * 10**18
FIRST_YEAR, LAST_YEAR = 1902, 2190  # within which a row can be put in a batch
FIRST_KEY_NS, LAST_KEY_NS = 10**14, 42 * 10**17  # 2 January 1970 and 2103
_LIKELY_NS = (19_358 * DAY_NS, 22_280 * DAY_NS)  # 2023 to 2031
MAX_SHARDS = 64
# With each id in both letter cases, well under a server's default limit of 256 KiB a query.
IDS_PER_QUERY = 2000


class Scan(NamedTuple):
    """A half-open range of time. Its ends may be query parameters."""

    since_ns: int = EARLIEST_NS
    until_ns: int = LATEST_NS

    def holds(self, time_ns: ir.IntegerValue) -> ir.BooleanValue:
        return (time_ns >= self.since_ns) & (time_ns < self.until_ns)

    def covers(self, time: ir.TimestampValue) -> ir.BooleanValue:
        """A test on a source's own column, by which its server skips parts."""
        # Servers up to 25.8 at least skip every part when a bound overflows the Date or DateTime of the
        # table's keys. So an end that far out is left open.
        first, last = map(ch.to_integer, self)
        since, until = (
            ch.from_nanoseconds(ibis.least(ibis.greatest(bound, FIRST_KEY_NS), LAST_KEY_NS))
            for bound in (first, last)
        )
        return ((first < FIRST_KEY_NS) | (time >= since)) & ((last > LAST_KEY_NS) | (time < until))

    def widened(self, by_ns: int) -> "Scan":
        return Scan(self.since_ns - by_ns, self.until_ns + by_ns)

    def whole_hours(self) -> "Scan":
        return Scan(self.since_ns // HOUR_NS * HOUR_NS, -(-self.until_ns // HOUR_NS) * HOUR_NS)

    def halves(self) -> list["Scan"]:
        """For an account whose limits it meets. An open end is first cut off where traces can hardly lie."""
        inner = [edge for edge in _LIKELY_NS if self.since_ns < edge < self.until_ns]
        hours = (self.until_ns - self.since_ns) // HOUR_NS
        middle = inner[0] if inner else self.since_ns + hours // 2 * HOUR_NS
        return [Scan(self.since_ns, middle), Scan(middle, self.until_ns)] if hours > 1 else []

    def whole_days(self) -> "Scan":
        return Scan(self.since_ns // DAY_NS * DAY_NS, -(-self.until_ns // DAY_NS) * DAY_NS)


# A batch's values are query parameters, so that one compiled query serves every batch.
STARTS = Scan(ch.parameter("starts_since"), ch.parameter("starts_until"))
SCAN = Scan(ch.parameter("scan_since"), ch.parameter("scan_until"))


def in_shard(trace_id: ir.StringValue) -> ir.BooleanValue:
    shard, shards = ch.parameter("shard"), ch.parameter("shards")
    return (shards == 1) | (ch.hash64(trace_id) % shards == shard)


@dataclass(frozen=True)
class Batch:
    """The traces that start in `starts`, read from the spans that start in `scan`."""

    starts: Scan
    scan: Scan
    trace_ids: tuple[str, ...] | None = None
    shard: int = 0
    shards: int = 1

    @property
    def parameters(self) -> dict[str, int]:
        return {
            "starts_since": self.starts.since_ns,
            "starts_until": self.starts.until_ns,
            "scan_since": self.scan.since_ns,
            "scan_until": self.scan.until_ns,
            "shard": self.shard,
            "shards": self.shards,
        }

    def halves(self) -> list["Batch"]:
        """For an account whose limits it meets: by id, else by time, else by a hash of the id."""
        if (ids := self.trace_ids) is not None:
            return [replace(self, trace_ids=half) for half in (ids[::2], ids[1::2])] if ids[1:] else []
        (since, until), (first, last) = self.starts, self.scan
        if (hours := (until - since) // HOUR_NS) > 1:
            middle = since + hours // 2 * HOUR_NS
            return [
                replace(self, starts=Scan(since, middle), scan=Scan(first, middle + last - until)),
                replace(self, starts=Scan(middle, until), scan=Scan(middle + first - since, last)),
            ]
        if self.shards >= MAX_SHARDS:
            return []
        return [replace(self, shard=self.shard + n, shards=2 * self.shards) for n in (0, self.shards)]


def by_id(extents: dict[str, Scan], size: int = IDS_PER_QUERY) -> list[Batch]:
    """Batches for these traces, each of whose spans start in its own range."""
    ordered = sorted(extents, key=lambda trace_id: (extents[trace_id], trace_id))
    chunks = (ordered[at : at + size] for at in range(0, len(ordered), size))
    return [
        Batch(Scan(), Scan(extents[ids[0]].since_ns, max(extents[each].until_ns for each in ids)), tuple(ids))
        for ids in chunks
    ]
