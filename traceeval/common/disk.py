"""Paths as people type them, and writes that appear whole or not at all."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from traceeval.errors import TraceevalError


def typed_path(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise TraceevalError(f"{path} begins with the home folder of a user that is not there.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(6)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> Path:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")
    return path


@contextmanager
def exclusively(folder: Path, wait: bool = True) -> Iterator[None]:
    """Locks the folder itself, so it holds for every user, leaves no file, and ends with a killed process."""
    if wait:
        folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
