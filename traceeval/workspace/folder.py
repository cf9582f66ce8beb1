"""The files that a workspace starts with."""

import json
import os
from pathlib import Path

from traceeval.common.disk import write_text
from traceeval.common.workspace import Workspace
from traceeval.contracts.model import SCHEMA_FILE, json_schema

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the notebooks inside the package, and a checkout has them beside it.
NOTEBOOKS = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"
IGNORED = ("traces/", "exports/", "runs/", ".traceeval/", ".ipynb_checkpoints/")


def init(folder: str | Path = ".") -> dict[Path, bool]:
    """Write the files of a workspace that the folder lacks. Tells for each whether it is new."""
    workspace = Workspace(Path(folder))
    texts = {
        workspace.settings: Path(__file__).with_name(workspace.settings.name).read_text(encoding="utf-8"),
        workspace.root / ".gitignore": "".join(f"{line}\n" for line in IGNORED),
        workspace.contracts / SCHEMA_FILE: json_schema(),
    }
    for notebook in sorted(NOTEBOOKS.glob("*.ipynb")):
        texts[workspace.root / "notebooks" / notebook.name] = notebook.read_text(encoding="utf-8")
    is_new = {}
    for path, text in texts.items():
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
