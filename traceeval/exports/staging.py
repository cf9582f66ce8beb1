"""A folder that appears whole or not at all, also when its writer is killed or has a rival."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from traceeval.common.disk import exclusively

PREFIX = ".unfinished-export-"


@contextmanager
def draft_in(parent: Path) -> Iterator[Path]:
    """An empty folder under `parent`, which is removed unless it is published."""
    with ExitStack() as stack:
        with exclusively(parent):
            for leftover in parent.glob(f"{PREFIX}*"):
                with suppress(OSError), exclusively(leftover, wait=False):
                    # Renamed first: a writer on a host that our locks do not reach then fails, and cannot
                    # publish what is half deleted.
                    shutil.rmtree(leftover.rename(leftover.with_name(f"{leftover.name}~")))
            shell = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
            stack.enter_context(exclusively(shell))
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
