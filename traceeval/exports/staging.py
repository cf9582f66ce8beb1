"""A folder that appears whole or not at all, also when its writer is killed or has a rival."""

import ctypes
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from traceeval.common.disk import exclusively
from traceeval.errors import TraceevalError

PREFIX = ".unfinished-export-"
_WORKING_FOLDER, _EXCHANGE = -100, 2  # AT_FDCWD; RENAME_EXCHANGE, which is RENAME_SWAP on macOS


@contextmanager
def writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TraceevalError(
            f"Cannot write {out}: {os.strerror(error.errno) if error.errno else error}. "
            "Check the free space and the rights."
        ) from None


def sweep(parent: Path) -> None:
    """Remove the drafts of killed runs."""
    with exclusively(parent):
        for leftover in parent.glob(f"{PREFIX}*"):
            with suppress(OSError), exclusively(leftover, wait=False):
                _finish_exchange(leftover)
                # Renamed first: a writer on a host that our locks do not reach then fails, and cannot
                # publish what is half deleted.
                shutil.rmtree(leftover.rename(leftover.with_name(f"{leftover.name}~")))


@contextmanager
def draft_in(parent: Path) -> Iterator[Path]:
    """An empty folder under `parent`, which is removed unless it is published."""
    sweep(parent)
    with ExitStack() as stack:
        with exclusively(parent):
            shell = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
            stack.enter_context(exclusively(shell))
            stack.callback(shutil.rmtree, shell, ignore_errors=True)
            stack.callback(_finish_exchange, shell)
        (shell / "draft").mkdir()
        yield shell / "draft"


def publish(draft: Path, out: Path) -> bool:
    """Rename the draft to `out`. False if that is a folder with anything in it."""
    for path in [*draft.rglob("*"), draft]:
        _flush(path)
    is_working_folder = out == Path.cwd()
    with suppress(FileNotFoundError):
        shutil.copymode(out, draft)  # an empty folder may have been made private on purpose
    try:
        draft.rename(out)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    if is_working_folder:
        os.chdir(out)
    return True


def exchange(draft: Path, out: Path) -> None:
    """Put the draft in the place of the folder `out`, which goes with what is left of the draft."""
    for path in [*draft.rglob("*"), draft]:
        _flush(path)
    is_working_folder = out == Path.cwd()
    if not _swapped(draft, out):
        (aside := draft.with_name("replaced")).mkdir()
        out.rename(aside / out.name)
        draft.rename(out)
    if is_working_folder:
        os.chdir(out)


def _swapped(one: Path, other: Path) -> bool:
    """In one step, for which Python has no call. False where the file system cannot, as NFS."""
    library, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    if sys.platform == "darwin":
        return not library.renamex_np(first, second, _EXCHANGE)
    return not library.renameat2(_WORKING_FOLDER, first, _WORKING_FOLDER, second, _EXCHANGE)


def _finish_exchange(shell: Path) -> None:
    """Of a run that was stopped between the two renames."""
    for old in shell.glob("replaced/*"):
        if (shell / "draft").exists() and not (out := shell.with_name(old.name)).exists():
            (shell / "draft").rename(out)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
