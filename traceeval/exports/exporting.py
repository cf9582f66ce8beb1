"""`export` and `refill`: an export appears whole or not at all, and never replaces a different one."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from traceeval.api.source import connect
from traceeval.common import disk
from traceeval.common.disk import typed_path
from traceeval.common.workspace import HERE
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import Selection, snapshot_for
from traceeval.errors import CheckFailed, TraceevalError
from traceeval.exports import building, folder, staging
from traceeval.exports.building import Plan, Recipe, SourceLike
from traceeval.exports.folder import Export
from traceeval.exports.formats import FORMATS, Format, chosen_formats
from traceeval.exports.labels import Labels
from traceeval.exports.manifest import DECISIVE, compare_manifests
from traceeval.exports.verifying import check_files, check_registry, verify
from traceeval.schema.columns import ROOTS
from traceeval.snapshots.data import SnapshotData, rows_by_id


def export(
    contract: Contract | str | Path,
    source: SourceLike = None,
    out: str | Path | None = None,
    *,
    formats: str | Iterable[str] = (),
    contracts: str | Path | None = None,
) -> Export:
    """Write a contract's registry, masked records and manifest to a folder.

    Args:
        contract: A contract, or its path.
        source: As for `connect`.
        out: A new folder. By default exports/<selection_id>.
        formats: Any of "csv", "inspect" and "promptfoo", besides Parquet and JSON Lines.
        contracts: Where its price table and masking policy are sought, if they are not beside its file.

    Examples:
        >>> made = te.export("contracts/eval-support-rag-slow-v1.yml", "traces", "again", formats="csv")
        >>> len(made.records()) == made.manifest["record_count"]
        True
    """
    started_at, chosen = building.now(), chosen_formats(formats)
    recipe = Recipe.of(contract, contracts)
    target = typed_path(out or HERE.exports / recipe.contract.selection_id)
    recipe.masker()  # A missing policy or a taken folder should not wait for the roll-up.
    _refuse_other(target, {"filter_sha256": recipe.contract.filter_sha256})
    selection = Selection(recipe.contract, snapshot_for(recipe.contract, connect(source), recipe.folders))
    selection.require_traces()
    plan = Plan.of(recipe, selection)
    if not any(line["sampled"] for line in selection.strata.lines):
        raise TraceevalError(
            f"{recipe.contract.selection_id} samples no trace. Give `sampling.quotas` a stratum that has "
            f"candidates.\n{selection.strata.to_text()}"
        )
    made = _deliver(plan, target, chosen, started_at)
    made.notes += [*selection.funnel.notes, *_contract_notes(plan, selection)]
    return made


def refill(
    export_dir: str | Path | Export,
    source: SourceLike,
    out: str | Path,
    *,
    contracts: str | Path | None = None,
) -> Export:
    """A new export with the same registry and the content that the source has now. No rule runs again.

    Args:
        export_dir: An export, or its folder.
        source: As for `connect`.
        out: A new folder.
        contracts: Where a team's own masking policy is sought.

    Examples:
        >>> te.refill("exports/eval-support-rag-slow-v1", "traces", "refilled").title
        'Export of eval-support-rag-slow-v1'
    """
    started_at, old = building.now(), Export(export_dir)
    # The old records are not needed, and may have been erased.
    failures = check_registry(old) + check_files(old, only=(folder.REGISTRY, folder.MANIFEST))[0]
    if failures:
        raise CheckFailed(f"{old.path} cannot be refilled. {' '.join(failures)}")
    recipe = Recipe.of(old.path / folder.CONTRACT, contracts)
    masker, snapshot = recipe.masker(), building.as_recorded(old, source)
    registry = _without_deleted(old.table(folder.REGISTRY), snapshot)
    plan = Plan(recipe, snapshot, registry, old.manifest, masker, Labels(masker))
    listed = folder.read_json(old.path / folder.RUN)["files"]
    chosen = [form for form in FORMATS.values() if form.file in listed]
    return _deliver(plan, typed_path(out), chosen, started_at)


def _without_deleted(registry: pa.Table, snapshot: SnapshotData) -> pa.Table:
    """A deleted user's trace keeps its id and figures, but nothing that leads back to the user."""
    now = rows_by_id(snapshot.rows, registry["trace_id"].to_pylist(), "deleted_user_data")
    deleted = now["deleted_user_data"].fill_null(False)
    ours = {*ROOTS, "cost_usd", "stratum", "sampled", "weight"} - {"request_id", "deleted_user_data"}
    for place, field in enumerate(registry.schema):
        if field.name not in ours:
            value = pa.scalar(field.name == "deleted_user_data" or None, field.type)
            registry = registry.set_column(place, field, pc.if_else(deleted, value, registry[place]))
    return registry


def _deliver(plan: Plan, out: Path, formats: list[Format], started_at: str) -> Export:
    _refuse_other(out, {name: plan.manifest.get(name) for name in DECISIVE})
    target = out.resolve()
    try:
        with staging.draft_in(target.parent) as draft:
            made = building.write(plan, draft)
            if plan.recipe.contract.require_complete and made.manifest["payload_reasons"]:
                raise CheckFailed(_refusal(made))
            for form in formats:
                (draft / form.file).parent.mkdir(exist_ok=True)
                form.write(made.stream(), draft / form.file)
            run = building.run_record(draft, started_at)
            (draft / folder.RUN).write_bytes(folder.json_text(run).encode())
            if staging.publish(draft, target):
                return Export(out)
            return _add_to_same(out, made, formats, run["files"])
    except OSError as error:
        raise TraceevalError(
            f"Cannot write {out}: {os.strerror(error.errno) if error.errno else error}. "
            "Check the free space and the rights, or give a new folder inside one that you can write to."
        ) from None


def _refusal(made: Export) -> str:
    incomplete = (record["trace_id"] for record in made.stream() if record["payload_reason"])
    examples = [trace_id for trace_id, _ in zip(incomplete, range(5), strict=False)]
    return (
        f"{made.manifest['selection_id']} has `require_complete`, so nothing was written. Restore the "
        f"content, or allow incomplete records in the next version.\n{made.incomplete.to_text()}\n"
        f"Among them: {', '.join(examples)}"
    )


def _refuse_other(out: Path, fields: dict[str, Any]) -> None:
    """Stop if `out` holds anything but an export with these manifest fields."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not (out / folder.MANIFEST).is_file():
        raise TraceevalError(f"{out} exists and is not an export. Give a new or empty folder.")
    recorded = Export(out).manifest
    failures, differences = compare_manifests({name: recorded.get(name) for name in fields}, fields)
    if failures or differences:
        raise TraceevalError(
            f"{out} holds a different export, which is never replaced. {' '.join(failures + differences)} "
            "Give another folder."
        )


def _add_to_same(out: Path, made: Export, formats: list[Format], checksums: dict[str, str]) -> Export:
    _refuse_other(
        out, {name: made.manifest.get(name) for name in (*DECISIVE, "payload_reasons", "records_sha256")}
    )
    with disk.exclusively(out):
        if failures := verify(out).failures:
            raise TraceevalError(f"{out} holds this export, but altered. {failures[0]} Give another folder.")
        run = folder.read_json(out / folder.RUN)
        added = {form.file: checksums[form.file] for form in formats if form.file not in run["files"]}
        present = folder.checksums(out) if added else {}
        for name, digest in added.items():
            if present.get(name, digest) != digest:
                raise TraceevalError(f"{out / name} is in the way, and is not from this export. Move it.")
            (out / name).parent.mkdir(exist_ok=True)
            (made.path / name).replace(out / name)
        if added:
            disk.write_text(out / folder.RUN, folder.json_text(run | {"files": run["files"] | added}))
    kept = Export(out)
    kept.notes += [
        "The folder already held these records.",
        *compare_manifests(kept.manifest, made.manifest)[1],
    ]
    return kept


def _contract_notes(plan: Plan, selection: Selection) -> list[str]:
    contract = plan.recipe.contract
    present = set(selection.registry["scenario"].unique().to_pylist())
    notes = [
        f"No selected trace has the scenario {plan.labels.mask('scenario', name)}, so its spec is not used."
        for name in contract.scenarios
        if name not in present
    ]
    named = [rule for rule in contract.rules.all_rules() if rule.operator == "in"]
    values = [(rule.column, value) for rule in named for value in rule.value if isinstance(value, str)]
    quotas = contract.sampling.labelled_quotas() if contract.sampling else {}
    if any(plan.labels.mask(column, value) != value for column, value in values) or any(
        plan.labels.stratum(label) != label for label in quotas
    ):
        notes.append(
            "contract.yml is kept as written, and its rules or quotas name values that are masked elsewhere. "
            "Leave that file out when you pass the export on."
        )
    return notes
