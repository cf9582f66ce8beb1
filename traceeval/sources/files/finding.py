"""Which files a file, folder or glob means."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from traceeval.disk import cache_folder
from traceeval.errors import TraceevalError
from traceeval.sources.files import chunks, decoding

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv")
# Also when compressed or rotated: traces.jsonl.1.gz, traces.json-20260601.
TRACE_NAME = re.compile(r"\.(jsonl?|ndjson|otlp|pb|binpb|protobuf)([.-][\d_T.-]+)?(\.gz|\.zstd?)?$", re.I)
TELEMETRY = re.compile(rb'\s*[{\[].*"(resource_?(spans|logs|metrics)|batches|traceID)"\s*:', re.I | re.S)


class FoundFiles(NamedTuple):
    paths: list[Path]
    notes: list[str]


def find_files(location: str) -> FoundFiles:
    """The trace and table files at a path, or else those that match it as a glob."""
    path = Path(os.path.expanduser(location))  # noqa: PTH111 - Path's raises for an unknown user
    try:
        if location and path.is_file():
            return FoundFiles([path], [])
        exists = location and path.exists()
        matches = [path] if exists else [Path(match) for match in _glob(str(path) if location else "")]
        if not matches:
            raise TraceevalError(f"No file, folder or match for '{location}'. Check the path.")
        hidden: list[Path] = []
        seen: set[tuple[int, int]] = set()
        files = sorted(file for match in sorted(matches) for file in _walk(match, seen, hidden))
    except OSError as error:
        raise TraceevalError(
            f"{error.filename} cannot be read: {error.strerror}. Check the path and rights."
        ) from None
    paths = [file for file in files if _is_data(file)]
    notes = left_out(sorted(set(files) - set(paths)), "with no traces") + left_out(hidden, "hidden")
    if not paths:
        raise TraceevalError(
            " ".join([f"No trace files in '{location}'.", *notes, f"Give {decoding.FORMATS}."])
        )
    return FoundFiles(paths, notes)


def left_out(paths: Sequence[Path], reason: str) -> list[str]:
    names = ", ".join(map(str, paths[:5])) + (f" and {len(paths) - 5:,} more" if len(paths) > 5 else "")
    return [f"Files left out ({reason}): {len(paths):,} ({names})."] if paths else []


def _glob(pattern: str) -> list[str]:
    return glob.glob(pattern, recursive=True)  # noqa: PTH207 - Path.glob takes no absolute pattern


def _walk(path: Path, seen: set[tuple[int, int]], hidden: list[Path]) -> Iterator[Path]:
    """Every file at or below a path. What links lead to twice is taken once, which also ends loops."""
    status = path.stat()
    identity = (status.st_dev, status.st_ino)
    if status.st_ino and identity in seen:
        return
    seen.add(identity)
    if not stat.S_ISDIR(status.st_mode):
        yield path
    elif not path.samefile(cache_folder()):
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith("."):
                yield from _walk(entry, seen, hidden)
            elif entry.name != ".traceeval":
                hidden.append(entry)


def _is_data(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix.lower() in TABLE_SUFFIXES or TRACE_NAME.search(path.name):
        return True
    # The file exporter writes to any name it is given.
    with chunks.opened(path) as stream:
        head = stream.read(chunks.HEAD_BYTES).removeprefix(chunks.BOM)
    return bool(TELEMETRY.match(head)) or chunks.is_framed(head) or chunks.is_protobuf(head)
