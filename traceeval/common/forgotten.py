"""The list of forgotten traces, whose labels enter neither the cache nor an export."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from traceeval.common.disk import write_text
from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError

FILE = "forgotten.txt"
_IS_IGNORED = ContextVar("is_ignored", default=False)


def as_stored(trace_id: str) -> str:
    """Hexadecimal ids are read in lower case."""
    return trace_id.lower() if re.fullmatch("[0-9A-F]{32}", trace_id) else trace_id


def read(*folders: Path) -> set[str]:
    """The ids that any of these contracts folders lists."""
    found = set()
    for path in (folder / FILE for folder in folders if (folder / FILE).exists()):
        try:
            found |= {line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()}
        except UnicodeDecodeError:
            raise TraceevalError(f"{path} is not UTF-8. Save it so, with one trace id a line.") from None
    return {as_stored(trace_id) for trace_id in found - {""}}


def write(folder: Path, trace_ids: Iterable[str]) -> None:
    write_text(folder / FILE, "".join(f"{trace_id}\n" for trace_id in sorted(trace_ids)))


def unlabelled() -> tuple[str, ...]:
    """The traces that are read without their labels. Whatever is cached must be keyed by this."""
    return () if _IS_IGNORED.get() else tuple(sorted(read(HERE.contracts)))


@contextmanager
def with_labels() -> Iterator[None]:
    """For `forget`, which finds traces by their labels and then empties the cache."""
    token = _IS_IGNORED.set(True)
    try:
        yield
    finally:
        _IS_IGNORED.reset(token)
