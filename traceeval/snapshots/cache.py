"""Looking at the local cache, and removing what has not been used lately. All of it can be rebuilt."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd

from traceeval.common import disk
from traceeval.display.results import Result

KEEP_UNUSED = timedelta(days=14)
KINDS = {"snapshots": "rolled-up days", "files": "trace files, without content"}
# TRACEEVAL_CACHE may name a folder that holds other things too, so only our own names are touched.
_OWN_NAME = re.compile(r"\.?([0-9a-f]{24,64}|(?:temporary|\d{4}-\d\d-\d\d)-[0-9a-f]{12}-[0-9a-f]{8})\.[\w.]+")


@dataclass
class Entry:
    """Files that are used together."""

    kind: str
    paths: list[Path]
    size: int = 0
    last_used: float = 0


def _entries() -> Iterator[Entry]:
    for folder, kind in KINDS.items():
        entries: dict[str, Entry] = {}
        for path in (disk.cache_folder() / folder).glob("*"):
            with suppress(FileNotFoundError):  # another process may be pruning too
                if match := _OWN_NAME.fullmatch(path.name):
                    status = path.stat()
                    entry = entries.setdefault(match[1], Entry(kind, []))
                    entry.paths.append(path)
                    entry.size += status.st_size
                    entry.last_used = max(entry.last_used, status.st_mtime)
        yield from entries.values()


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


def inspect() -> Result:
    return _summary(f"In the cache at {disk.cache_folder()}", list(_entries()))


def prune(unused_for: timedelta = KEEP_UNUSED) -> Result:
    cutoff = time.time() - unused_for.total_seconds()
    old = [entry for entry in _entries() if entry.last_used <= cutoff]
    for path in (path for entry in old for path in entry.paths):
        path.unlink(missing_ok=True)
    return _summary("Removed from the cache", old)
