"""Finding what is left of some traces in executed notebooks, reviews and other files."""

import html
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import re2

from traceeval.common.disk import write_text

PIECE = 20  # letters and digits: few enough for a table's cut-off cell, and too many for chance
SHORTEST_TEXT, SHORTEST_ID = 12, 4
_LARGEST_FILE = 2**25
_DOCUMENTS = (".md", ".html", ".txt", ".ipynb")
_TEXT_FILES = (*_DOCUMENTS, ".csv", ".tsv", ".json", ".jsonl", ".yml")


class Marks:
    """The ids and the pieces of text by which a file shows one of the traces."""

    def __init__(self, ids: Iterable[str | None], texts: Iterable[str | None] = ()) -> None:
        names = sorted({re2.escape(each) for each in ids if each and len(each) >= SHORTEST_ID})
        self._ids = re2.compile(rf"(?:^|\W)(?:{'|'.join(names)})(?:$|\W)") if names else None
        plain = [text for text in map(_letters, filter(None, texts)) if len(text) >= SHORTEST_TEXT]
        self._short = {text for text in plain if len(text) < PIECE}
        self._pieces = {text[at : at + PIECE] for text in plain for at in range(0, len(text), PIECE)}

    def has_id(self, text: str) -> bool:
        return bool(self._ids and self._ids.search(text.encode(errors="replace").decode()))

    def are_in(self, text: str) -> bool:
        text = html.unescape(re.sub(r";base64,[\w+/=]+", "", text))
        plain = _letters(text)
        return (
            self.has_id(text.replace("\\", ""))
            or any(short in plain for short in self._short)
            or any(plain[at : at + PIECE] in self._pieces for at in range(len(plain) - PIECE + 1))
        )


def _letters(text: str) -> str:
    """Tables, Markdown and Python each show line ends and punctuation in a way of their own."""
    return re.sub(r"\\[nrt]|[\W_]", "", text).casefold()


def folders_in(root: Path) -> Iterator[Path]:
    """All but environments and hidden folders. Jupyter's checkpoints count."""
    for folder, folders, _ in os.walk(root):
        folders[:] = sorted(
            name
            for name in folders
            if (name == ".ipynb_checkpoints" or not name.startswith((".", "node_modules")))
            and not any(os.path.lexists(Path(folder, name, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
        )
        yield Path(folder)


def clear_outputs(path: Path, marks: Marks) -> int:
    """Empty each of a notebook's outputs that shows one of the traces. Tells how many cells had one."""
    try:
        notebook = json.loads(path.read_bytes())
        cells = [cell for cell in notebook["cells"] if marks.are_in(_shown(cell.get("outputs")))]
    except (ValueError, KeyError, TypeError, AttributeError):
        return 0  # it is no notebook, and is searched like any other file
    for cell in cells:
        cell["outputs"] = []
    if has_widgets := marks.are_in(_shown(notebook.get("metadata", {}).get("widgets"))):
        del notebook["metadata"]["widgets"]
    if cells or has_widgets:
        write_text(path.resolve(), json.dumps(notebook, indent=1) + "\n")
    return len(cells) + has_widgets


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name not in ("image/png", "image/jpeg")]
    return "\n".join(map(_shown, value)) if isinstance(value, list) else str(value)


def naming(paths: Iterable[Path], marks: Marks) -> Iterator[Path]:
    """The documents that show one of the traces, and the data files that hold one of the ids."""
    for path in paths:
        with suppress(OSError):
            is_read = path.suffix in _TEXT_FILES and path.stat().st_size <= _LARGEST_FILE
            holds = marks.are_in if path.suffix in _DOCUMENTS else marks.has_id
            if is_read and holds(path.read_text(encoding="utf-8", errors="replace")):
                yield path
