"""A review's folder. Nothing that a person wrote there is ever lost."""

import hashlib
import re
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from traceeval.common.disk import exclusively, replacing, write_text
from traceeval.reviews.pages import COMMENTARY, INVITATION
from traceeval.reviews.pictures import FOLDER, Picture

MARKDOWN, HTML = "review.md", "review.html"


def write(folder: Path, documents: Mapping[str, str], drawn: Mapping[str, Picture]) -> list[Path]:
    """Returns the new names of the documents that had been edited by hand."""
    with exclusively(folder):
        edited = [path for name in documents if (path := folder / name).exists() and _is_edited(path)]
        kept = [path.rename(_free_name(path)) for path in edited]
        for old in _charts_shown(folder / MARKDOWN) - drawn.keys():
            (folder / old).unlink(missing_ok=True)
        for name, picture in drawn.items():
            with replacing(folder / name) as partial:
                partial.write_bytes(picture.png)
        for name, text in documents.items():
            write_text(folder / name, text + _seal(text))
        if not (folder / COMMENTARY).exists():
            write_text(folder / COMMENTARY, INVITATION)
    return kept


def _seal(text: str) -> str:
    """The last line, by which an edit is seen."""
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"\n<!-- Written by traceeval ({digest}). Put your own text in {COMMENTARY}. -->\n"


def _is_edited(path: Path) -> bool:
    text = path.read_text(encoding="utf-8", errors="replace")
    body = text[: -len(_seal(""))]
    return text != body + _seal(body)


def _free_name(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-edited-{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def _charts_shown(path: Path) -> set[str]:
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return set(re.findall(rf"^!\[.*\]\(({FOLDER}/[\w-]+\.png)\)$", text, re.MULTILINE))
