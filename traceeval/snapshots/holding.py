"""Removing stretches that are out of date, but never from under a snapshot that still reads them."""

import fcntl
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress

from traceeval.errors import TraceevalError
from traceeval.snapshots.stores import Store
from traceeval.snapshots.stretches import Stretch

_PREFIX = "held-"


def hold(store: Store, stretches: Sequence[Stretch]) -> Callable[[], None]:
    """Names them in a locked file, which a killed process lets go. Returns the way to let go."""
    file = tempfile.NamedTemporaryFile("w", dir=store.folder, prefix=_PREFIX)  # noqa: SIM115
    fcntl.flock(file, fcntl.LOCK_SH)
    print(*(stretch.name for stretch in stretches), file=file, flush=True)

    def release() -> None:
        with suppress(OSError, TraceevalError):  # the cache or the server may be gone
            file.close()
            discard(store, [stretch for stretch in stretches if not any(stretch.fingerprints.values())])

    return release


def discard(store: Store, stretches: Sequence[Stretch]) -> None:
    held = _held(store) if stretches else set()
    for stretch in stretches:
        if stretch.name not in held:
            store.forget(stretch.record)
            for table in stretch.receipts:
                store.remove(table)


def _held(store: Store) -> set[str]:
    names = set()
    for path in store.folder.glob(f"{_PREFIX}*"):
        with suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                names |= set(file.read().split())
    return names
