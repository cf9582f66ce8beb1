"""Which contract was saved last on this machine. File times cannot tell: a clone or a checkout sets them."""

from pathlib import Path

from traceeval.common.disk import write_text
from traceeval.common.workspace import HERE

FILE = "saved-last.txt"


def note_saved(path: Path) -> Path:
    write_text(HERE.cache / FILE, str(path.resolve()))
    return path


def saved_last(folder: Path) -> Path | None:
    note = HERE.cache / FILE
    path = Path(note.read_text(encoding="utf-8")) if note.exists() else None
    return folder / path.name if path and path.is_file() and path.parent == folder.resolve() else None
