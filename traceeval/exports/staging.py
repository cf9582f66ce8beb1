"""A folder that appears whole or not at all, also when its writer is killed or has a rival."""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PREFIX = ".unfinished-export-"


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Locks the folder itself: no lock file is left, and a killed process lets go."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


@contextmanager
def draft_in(parent: Path) -> Iterator[Path]:
    """An empty folder under `parent`, which is removed unless it is published."""
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with locked(parent):
            for leftover in parent.glob(f"{PREFIX}*"):
                with suppress(OSError), locked(leftover, wait=False):
                    # Renamed first: a writer on a host that our locks do not reach then fails, and cannot
                    # publish what is half deleted.
                    shutil.rmtree(leftover.rename(leftover.with_name(f"{leftover.name}~")))
            shell = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
            stack.enter_context(locked(shell))
            stack.callback(shutil.rmtree, shell, ignore_errors=True)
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


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
