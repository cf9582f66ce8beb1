"""Planning by the hour: when an hour's traces are stale, and which hours are read together."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np

from traceeval.common.window import HOUR_NS
from traceeval.sources.batches import Batch, Scan
from traceeval.sources.stored import Part


def fingerprints(hours: Sequence[int], parts: Sequence[Part], reach_ns: int) -> dict[int, str]:
    """For each of the sorted hours, a sum over the source's parts that may hold spans of its traces."""
    sums = np.zeros(len(hours), np.uint64)
    for part in parts:
        first = bisect_right(hours, part.first_ns - reach_ns - HOUR_NS)
        digest = hashlib.sha256(part.name.encode()).digest()
        sums[first : bisect_right(hours, part.last_ns + reach_ns)] += np.frombuffer(digest, np.uint64)[0]
    return {hour: f"{total:x}" for hour, total in zip(hours, sums.tolist(), strict=True)}


class Planner:
    """`counts` has the rows of each hour, those around the window included."""

    def __init__(self, counts: Mapping[int, int], reach_ns: int, batch_spans: int) -> None:
        self.hours = sorted(counts)
        self.before = [0, *accumulate(counts[hour] for hour in self.hours)]
        self.reach_ns = reach_ns
        self.batch_spans = batch_spans

    def batches(self, wanted: Sequence[int]) -> Iterator[list[Batch]]:
        """The sorted hours in runs that fit in memory, each as one batch or as several shards."""
        run: list[int] = []
        for hour in wanted:
            if run and not self._may_join(run, hour):
                yield self._shards(run)
                run = []
            run.append(hour)
        if run:
            yield self._shards(run)

    def _may_join(self, run: list[int], hour: int) -> bool:
        if self._spans_in(Scan(run[-1] + HOUR_NS, hour)):  # the hours between would be rolled up too
            return False
        # A run much shorter than its reach would read mostly other runs' spans.
        is_short = hour - run[0] < self.reach_ns
        return (
            is_short
            or self._spans_in(Scan(run[0], hour + HOUR_NS).widened(self.reach_ns)) <= self.batch_spans
        )

    def _shards(self, run: list[int]) -> list[Batch]:
        starts = Scan(run[0], run[-1] + HOUR_NS)
        scan = starts.widened(self.reach_ns)
        shards = max(1, -(-self._spans_in(scan) // self.batch_spans))
        return [Batch(starts, scan, shard=shard, shards=shards) for shard in range(shards)]

    def _spans_in(self, scan: Scan) -> int:
        """Of the hours whose middle lies in the scan."""
        first, last = (bisect_left(self.hours, end - HOUR_NS // 2) for end in scan)
        return self.before[last] - self.before[first]
