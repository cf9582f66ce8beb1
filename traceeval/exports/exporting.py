"""`export` and `refill`: an export appears whole or not at all, and never replaces a different one."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from traceeval.api.source import Source, connect
from traceeval.common import disk
from traceeval.common.disk import typed_path
from traceeval.common.workspace import HERE
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import Selection
from traceeval.errors import CheckFailed, TraceevalError
from traceeval.exports import building, folder, staging, withholding
from traceeval.exports.building import Fields, Plan
from traceeval.exports.changes import trace_changes
from traceeval.exports.expecting import Expectation
from traceeval.exports.folder import Export
from traceeval.exports.formats import FORMATS, Format, chosen_formats
from traceeval.exports.labels import Labels
from traceeval.exports.manifest import DECISIVE, compare_manifests, forgotten_records
from traceeval.exports.recipe import Recipe, SourceLike
from traceeval.exports.verifying import check_files, check_registry, stored_side, verify
from traceeval.snapshots.data import rows_by_id


def export(
    contract: Contract | Export | str | Path,
    source: SourceLike = None,
    out: str | Path | None = None,
    *,
    formats: str | Iterable[str] = (),
    contracts: str | Path | None = None,
    accept_difference: bool = False,
) -> Export:
    """Write a contract's registry, masked records and manifest to a folder.

    Args:
        contract: A contract or its path; or an export, which is rebuilt from its own files.
        source: As for `connect`.
        out: A new folder. By default exports/<selection_id>.
        formats: Any of "csv", "inspect" and "promptfoo", besides Parquet and JSON Lines.
        contracts: Where its price table and masking policy are sought, if they are not beside its file.
        accept_difference: Go on if it differs from the contract's evidence or manifest, and record that.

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
    source = connect(source)
    selection = Selection(recipe.contract, recipe.snapshot(source))
    plan, expected = Plan.of(recipe, selection), Expectation(recipe, selection.snapshot, accept_difference)
    expected.judge(plan.manifest)
    if not len(plan.registry):
        selection.require_traces()
    if not any(line["sampled"] for line in plan.manifest["strata"]):
        raise TraceevalError(
            f"{recipe.contract.selection_id} samples no trace. Give `sampling.quotas` a stratum that has "
            f"candidates.\n{selection.strata.to_text()}"
        )
    made = _deliver(plan, source, target, chosen, started_at, expected.judge)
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
    recipe, source = Recipe.of(old, contracts), connect(source)
    masker, snapshot = recipe.masker(), recipe.snapshot(source)
    registry = withholding.as_deleted(old.table(folder.REGISTRY), recipe.forgotten)
    # A trace that is gone may have been deleted at its user's wish.
    is_gone = pc.is_null(rows_by_id(snapshot.rows, registry["trace_id"].to_pylist())["trace_id"])
    registry = withholding.without_labels(registry, registry["trace_id"].filter(is_gone).to_pylist())
    labels = Labels(masker)
    # Release 0.1.0 left a team's labels `user_id` and `session_id` as they were.
    plan = Plan(recipe, snapshot, labels.ids(registry), old.manifest, masker, labels)
    listed = folder.read_json(old.path / folder.RUN)["files"]
    chosen = [form for form in FORMATS.values() if form.file in listed]
    return _deliver(plan, source, typed_path(out), chosen, started_at, lambda manifest: {})


def _deliver(
    plan: Plan,
    source: Source,
    out: Path,
    formats: list[Format],
    started_at: str,
    judge: Callable[[Fields], Fields],
) -> Export:
    _refuse_other(out, {name: plan.manifest.get(name) for name in DECISIVE})
    target = out.resolve()
    with staging.writing(out), staging.draft_in(target.parent) as draft:
        made = building.write(plan, draft, source, judge)
        incomplete = sum(made.manifest["payload_reasons"].values()) - forgotten_records(made.manifest)
        if plan.recipe.contract.require_complete and incomplete:
            raise CheckFailed(_refusal(made))
        for form in formats:
            (draft / form.file).parent.mkdir(exist_ok=True)
            form.write(made.stream(), draft / form.file)
        run = building.run_record(draft, started_at)
        (draft / folder.RUN).write_bytes(folder.json_text(run).encode())
        return Export(out) if staging.publish(draft, target) else _add_to_same(out, made, formats)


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


def _add_to_same(out: Path, made: Export, formats: list[Format]) -> Export:
    _refuse_other(out, {name: made.manifest.get(name) for name in (*DECISIVE, "payload_reasons")})
    # Forgetting renumbers the placeholders of the other users, so the hash of the records says nothing.
    if not made.forgotten or trace_changes(stored_side(Export(out)), stored_side(made)):
        _refuse_other(out, {"records_sha256": made.manifest["records_sha256"]})
    with disk.exclusively(out):
        if failures := verify(out).failures:
            raise TraceevalError(f"{out} holds this export, but altered. {failures[0]} Give another folder.")
        run = folder.read_json(out / folder.RUN)
        missing = [form for form in formats if form.file not in run["files"]]
        for form in missing:
            form.write(Export(out).stream(), made.path / form.file)
        checksums = folder.checksums(made.path) if missing else {}
        added = {form.file: checksums[form.file] for form in missing}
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
    if plan.recipe.is_policy_confidential:
        notes.append(
            "The masking policy spells out what it hides, so the export has no copy of it. "
            "To rebuild it, give the folder that has the policy as --contracts."
        )
    return notes
