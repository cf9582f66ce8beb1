"""Splitting work until it fits an account's limits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from traceeval.clickhouse.engine import LimitError

Job = TypeVar("Job")
Done = TypeVar("Done")


def within_limits(
    work: Callable[[Job], Done], jobs: Iterable[Job], split: Callable[[Job], Sequence[Job]]
) -> Iterator[Done]:
    """Do each job, or the pieces of one that meets a limit. `split` gives none for a job that is whole."""
    for job in jobs:
        try:
            done = work(job)
        except LimitError:
            if not (pieces := split(job)):
                raise
            yield from within_limits(work, pieces, split)
        else:
            yield done
