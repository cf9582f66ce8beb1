"""The files that a workspace starts with."""

import json
import os
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from traceeval.common.disk import typed_path, write_text
from traceeval.common.documents import to_yaml
from traceeval.common.window import HOUR_NS
from traceeval.common.workspace import Workspace
from traceeval.contracts.model import SCHEMA_FILE, json_schema
from traceeval.errors import TraceevalError
from traceeval.exports.manifest import manifest_path
from traceeval.schema.settings import Settings, load_settings
from traceeval.sources.batches import Scan
from traceeval.sources.locations import locate

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has the notebooks inside the package, and a checkout has them beside it.
NOTEBOOKS = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"
IGNORED = ("traces/", "exports/", "runs/", ".traceeval/", ".ipynb_checkpoints/")


def init(folder: str | Path = ".", source: str | None = None) -> dict[Path, bool]:
    """Write the files of a workspace that the folder lacks. Tells for each whether it is new.

    A `source` is tried first, and goes into traceeval.yml without its password.
    """
    workspace = Workspace(typed_path(folder))
    template = settings = Path(__file__).with_name(workspace.settings.name).read_text(encoding="utf-8")
    if source is not None:
        name = _tried(source, workspace)
        settings = template.replace("source: traces\n", to_yaml({"source": name}, width=2**30), 1)
        if workspace.settings.exists() and workspace.settings.read_text(encoding="utf-8") == template:
            workspace.settings.unlink()
        elif workspace.settings.exists() and load_settings(workspace.settings).source != name:
            raise TraceevalError(
                f"The source answers, but {workspace.settings} is yours and is left as it is. "
                f"Write `source: {name}` in it."
            )
    texts = {
        workspace.settings: settings,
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


def _tried(source: str, workspace: Workspace) -> str:
    """Reads from the source, and gives the name by which the workspace finds it."""
    if not source.strip():
        raise TraceevalError("The source is empty. Give trace files or a clickhouse:// URL.")
    location = locate(source)
    settings = load_settings(workspace.settings) if workspace.settings.exists() else Settings()
    hour = time.time_ns() // HOUR_NS * HOUR_NS
    # Elsewhere, so that no cache is left in the working folder.
    with TemporaryDirectory() as scratch, chdir(scratch), location.open(settings, frozenset()) as layout:
        layout.census(Scan(hour, hour + HOUR_NS))
    if "://" in location.name:
        return location.name
    path, root = Path(os.path.normpath(typed_path(source).absolute())), workspace.root.absolute()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def record_manifest(contracts: Path, export: Path) -> Path:
    """Keep an export's manifest for `reproduce`, unless one is recorded."""
    text = (export / "manifest.json").read_text(encoding="utf-8")
    path = manifest_path(contracts, json.loads(text)["selection_id"])
    return path if path.exists() else write_text(path, text)
