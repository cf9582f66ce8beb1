"""Which files a file, folder or glob means."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from traceeval.common.wording import listed
from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError
from traceeval.sources.files import chunks, decoding

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv")
# Also when compressed or rotated: traces.jsonl.1.gz, traces.json-20260601.
TRACE_NAME = re.compile(r"\.(jsonl?|ndjson|otlp|pb|binpb|protobuf)([.-][\d_T.-]+)?(\.gz|\.zstd?)?$", re.I)
TELEMETRY = re.compile(
    rb'\s*[{\[].*"(resource_?(spans|logs|metrics)|batches|traceID|trace_id)"\s*:', re.I | re.S
)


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
        walk = _Walk()
        for match in matches:
            walk.take(match, match.is_dir(), match.is_file())
    except OSError as error:
        raise TraceevalError(
            f"{error.filename} cannot be read: {error.strerror}. Check the path and rights."
        ) from None
    paths = in_order(walk.data)
    notes = left_out(in_order(walk.other), "not trace files") + left_out(in_order(walk.hidden), "hidden")
    if not paths:
        raise TraceevalError(
            " ".join([f"No trace files in '{location}'.", *notes, f"Give {decoding.FORMATS}."])
        )
    return FoundFiles(paths, notes)


def in_order(paths: Iterable[Path]) -> list[Path]:
    """As `sorted(set(paths))`, which is several times slower."""
    by_parts = {path.parts: path for path in paths}
    return [by_parts[parts] for parts in sorted(by_parts)]


def left_out(paths: Sequence[Path], reason: str) -> list[str]:
    names = listed(paths, 5)
    return [f"Files left out ({reason}): {len(paths):,} ({names})."] if paths else []


def _glob(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 - Path.glob takes no absolute pattern


class _Walk:
    def __init__(self) -> None:
        self.data: list[Path] = []
        self.other: list[Path] = []
        self.hidden: list[Path] = []
        self.entered = {HERE.cache.resolve()}

    def take(self, path: Path, is_folder: bool, is_file: bool) -> None:
        if not is_folder:
            (self.data if is_file and _is_data(path) else self.other).append(path)
        elif (path / "manifest.json").exists() and (path / "registry.parquet").exists():
            self.other.append(path)  # an export, whose tables are not traces
        elif path.resolve() not in self.entered:  # links may form a loop
            self.entered.add(path.resolve())
            for entry in sorted(os.scandir(path), key=attrgetter("name")):
                if not entry.name.startswith("."):
                    self.take(path / entry.name, entry.is_dir(), entry.is_file())
                elif entry.name != ".traceeval":
                    self.hidden.append(path / entry.name)


def _is_data(path: Path) -> bool:
    if TRACE_NAME.search(path.name) or path.suffix.lower() in TABLE_SUFFIXES:
        return True
    # The file exporter writes to any name it is given.
    with chunks.opened(path) as stream:
        head = stream.read(chunks.HEAD_BYTES).removeprefix(chunks.BOM)
    return bool(TELEMETRY.match(head)) or chunks.is_framed(head) or chunks.is_protobuf(head)
