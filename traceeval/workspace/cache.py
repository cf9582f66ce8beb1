"""The cache, as a table for people."""

from datetime import UTC, datetime, timedelta

import pandas as pd

from traceeval.common.workspace import HERE
from traceeval.display.results import Result
from traceeval.snapshots import cache
from traceeval.snapshots.cache import KEEP_UNUSED, KINDS, Entry


def inspect() -> Result:
    return _summary(f"In the cache at {HERE.cache}", list(cache.entries()))


def prune(unused_for: timedelta = KEEP_UNUSED) -> Result:
    return _summary("Removed from the cache", cache.prune(unused_for))


def _summary(title: str, entries: list[Entry]) -> Result:
    rows = [
        (
            kind,
            sum(len(entry.paths) for entry in found),
            round(sum(entry.size for entry in found) / 1e6, 2),
            datetime.fromtimestamp(min(entry.last_used for entry in found), UTC),
        )
        for kind in KINDS.values()
        if (found := [entry for entry in entries if entry.kind == kind])
    ]
    table = pd.DataFrame(rows, columns=["kind", "files", "megabytes", "oldest_use"])
    return Result(title, table, [] if rows else ["Nothing."])
