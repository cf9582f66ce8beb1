"""Progress for long steps: on stderr or in the notebook, and silent while a step is quick."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], label: str, unit: str, total: int | None = None) -> Iterable[Item]:
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(items, desc=label, unit=unit, total=total, delay=2, leave=False, disable=not watched)
