"""The files that a workspace starts with."""

import json
import os
from pathlib import Path

from traceeval.common.disk import write_text

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the notebooks inside the package, and a checkout has them beside it.
NOTEBOOKS = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"
IGNORED = ("traces/", "exports/", "runs/", ".traceeval/", ".ipynb_checkpoints/")


def init(folder: str | Path = ".") -> dict[Path, bool]:
    """Write the files of a workspace that the folder lacks. Tells for each whether it is new."""
    from traceeval.contracts.model import SCHEMA_FILE, json_schema
    from traceeval.schema.settings import FILE_NAME

    texts = {
        FILE_NAME: Path(__file__).with_name(FILE_NAME).read_text(encoding="utf-8"),
        ".gitignore": "".join(f"{line}\n" for line in IGNORED),
        f"contracts/{SCHEMA_FILE}": json_schema(),
    }
    for notebook in sorted(NOTEBOOKS.glob("*.ipynb")):
        texts[f"notebooks/{notebook.name}"] = notebook.read_text(encoding="utf-8")
    is_new = {}
    for name, text in texts.items():
        path = Path(folder, name)
        is_new[path] = not os.path.lexists(path)
        if is_new[path]:
            write_text(path, text)
    return is_new


def manifest_path(contracts: Path, selection_id: str) -> Path:
    return contracts / "manifests" / f"{selection_id}.json"


def record_manifest(contracts: Path, export: Path) -> Path:
    """Keep an export's manifest for `reproduce`, unless one is recorded."""
    text = (export / "manifest.json").read_text(encoding="utf-8")
    path = manifest_path(contracts, json.loads(text)["selection_id"])
    return path if path.exists() else write_text(path, text)
