"""`retire`: a contract whose window has left the source is checked by its kept export from then on."""

import os
from pathlib import Path

from traceeval.common import documents
from traceeval.common.disk import exclusively, typed_path, write_text
from traceeval.common.documents import Document
from traceeval.common.workspace import HERE
from traceeval.errors import CheckFailed
from traceeval.exports import Export, compare_manifests, verify
from traceeval.exports.folder import json_text, read_json
from traceeval.exports.recipe import Recipe
from traceeval.workspace.folder import record_manifest

FILE = "retired.json"


class _Retired(Document):
    exports: dict[str, str]
    """By `selection_id`: the kept export's path from the contracts folder."""


def _read(contracts: Path) -> dict[str, str]:
    path = contracts / FILE
    return documents.validate(_Retired, read_json(path), str(path)).exports if path.exists() else {}


def kept_export(contracts: Path, selection_id: str) -> Path | None:
    """None unless the contract is retired."""
    path = _read(contracts).get(selection_id)
    return Path(os.path.relpath(contracts.resolve() / path)) if path else None


def retire(contract: str | Path, export: Export | str | Path | None = None) -> Path:
    """Have `reproduce` check a contract's kept export, and read no source for it. Returns the file to commit.

    Args:
        contract: A saved contract's file.
        export: Its export, which must match the recorded manifest. By default exports/<selection_id>.

    Examples:
        >>> path = week.derive("eval-old").save("old")
        >>> te.retire(path, te.export(path, "traces")).name
        'retired.json'
    """
    contracts = typed_path(contract).parent
    recipe = Recipe.of(contract, contracts)
    name = recipe.contract.selection_id
    kept = Export(export or HERE.exports / name)
    if failures := check_kept(recipe, kept.path):
        raise CheckFailed(f"{name} cannot be retired with {kept.path}. {' '.join(failures)}")
    with exclusively(contracts):
        record_manifest(contracts, kept.path)
        exports = _read(contracts) | {name: os.path.relpath(kept.path.resolve(), contracts.resolve())}
        return write_text(contracts / FILE, json_text({"exports": dict(sorted(exports.items()))}))


def check_kept(recipe: Recipe, path: Path) -> list[str]:
    """Why the export cannot stand for the contract."""
    if failures := verify(path, contracts=recipe.folders[-1]).failures:
        return failures
    manifest = Export(path).manifest
    if manifest["filter_sha256"] != recipe.contract.filter_sha256:
        return ["It is an export of another contract."]
    return compare_manifests(recipe.recorded or manifest, manifest)[0]
