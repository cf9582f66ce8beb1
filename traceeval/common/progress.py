"""Progress for long steps: on stderr or in the notebook, and silent while a step is quick."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


class _NotebookLine:
    """One line of a cell's output, which ends empty. On stderr it would leave a red strip."""

    encoding = "utf-8"
    _shown: Any = None

    def write(self, text: str) -> None:
        from IPython.display import display

        line = {"text/plain": text.strip()}
        if self._shown:
            self._shown.update(line, raw=True)
        elif text.strip():
            self._shown = display(line, raw=True, display_id=True)


def progress(items: Iterable[Item], label: str, unit: str, total: int | None = None) -> Iterable[Item]:
    in_notebook = hasattr(sys.modules["__main__"], "get_ipython") and "ipykernel" in sys.modules
    file: Any = _NotebookLine() if in_notebook else sys.stderr
    watched = in_notebook or sys.stderr.isatty()
    return tqdm(items, label, total, leave=False, file=file, unit=unit, delay=2, disable=not watched)
