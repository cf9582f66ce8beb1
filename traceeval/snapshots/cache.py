"""Looking at the local cache, and removing what has not been used lately. All of it can be rebuilt."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from traceeval.common.workspace import HERE

KEEP_UNUSED = timedelta(days=14)
KINDS = {"snapshots": "rolled-up traces", "files": "trace files, without content"}
# TRACEEVAL_CACHE may name a folder that holds other things too, so only our own names are touched,
# those that an earlier release left included.
_OWN_NAME = re.compile(r"\.?([0-9a-f]{24,64}|(?:temporary|\d{4}-\d\d-\d\d)-[0-9a-f]{12}-[0-9a-f]{8})\.[\w.]+")


@dataclass
class Entry:
    """Files that are used together."""

    kind: str
    paths: list[Path]
    size: int = 0
    last_used: float = 0


def entries() -> Iterator[Entry]:
    for folder, kind in KINDS.items():
        found: dict[str, Entry] = {}
        for path in (HERE.cache / folder).glob("*"):
            with suppress(FileNotFoundError):  # another process may be pruning too
                if match := _OWN_NAME.fullmatch(path.name):
                    status = path.stat()
                    entry = found.setdefault(match[1], Entry(kind, []))
                    entry.paths.append(path)
                    entry.size += status.st_size
                    entry.last_used = max(entry.last_used, status.st_mtime)
        yield from found.values()


def prune(unused_for: timedelta = KEEP_UNUSED) -> list[Entry]:
    """Returns what was removed."""
    cutoff = time.time() - unused_for.total_seconds()
    old = [entry for entry in entries() if entry.last_used <= cutoff]
    for path in (path for entry in old for path in entry.paths):
        path.unlink(missing_ok=True)
    return old
