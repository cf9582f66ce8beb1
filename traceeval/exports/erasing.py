"""Erasing traces from an export that is already written. Every other record stays as it is."""

import csv
import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from traceeval.common import disk
from traceeval.contracts.columns import FOLDER as COLUMNS
from traceeval.contracts.columns import erase_pinned
from traceeval.errors import TraceevalError
from traceeval.exports import building, folder, staging, withholding
from traceeval.exports.folder import Export
from traceeval.exports.formats import FORMATS, Format
from traceeval.exports.labels import Labels
from traceeval.exports.manifest import sampled_ids
from traceeval.exports.places import forgotten_fields
from traceeval.exports.recipe import Recipe
from traceeval.exports.records import record_schema
from traceeval.exports.verifying import check_files, not_yet_forgotten

_REWRITTEN = (folder.REGISTRY, folder.PARQUET, folder.JSONL, folder.MANIFEST, folder.CARD)
_LONGEST_CELL = 2**30


def erase(path: Path, trace_ids: Collection[str], contracts: Path) -> int:
    """How many more traces the export has now forgotten. A kill leaves the old export or the new one."""
    if not _holds(Export(path), trace_ids):
        return 0
    target = path.resolve()
    with staging.writing(path), staging.draft_in(target.parent) as draft, disk.exclusively(target):
        old = Export(path)
        new = not_yet_forgotten(old, trace_ids)
        if failures := check_files(old, only=(folder.CONTRACT, folder.REGISTRY, folder.PARQUET))[0]:
            raise TraceevalError(
                f"{path} is damaged, and still holds them. {failures[0]} Delete or refill it."
            )
        shutil.copytree(target, draft, symlinks=True, dirs_exist_ok=True)
        run, before = folder.read_json(path / folder.RUN), folder.checksums(path)
        erase_pinned(draft, trace_ids)
        if new:
            _rewrite(old, Recipe.of(old, contracts), new, draft)
        # A file that someone had changed must not come to pass for ours.
        after = folder.checksums(draft)
        files = {
            name: after[name] if before.get(name) == digest else digest
            for name, digest in run["files"].items()
        }
        (draft / folder.RUN).write_bytes(folder.json_text(run | {"files": files}).encode())
        staging.exchange(draft, target)
    return len(new)


def _holds(export: Export, trace_ids: Collection[str]) -> bool:
    """Its joined columns cover the whole window, and not only the registry."""
    if not_yet_forgotten(export, trace_ids):
        return True
    pinned = (export.path / COLUMNS).exists() and export.contract.pinned_columns(export.path)
    return bool(pinned and pinned.without(trace_ids) is not pinned)


def _rewrite(old: Export, recipe: Recipe, trace_ids: Collection[str], draft: Path) -> None:
    contract = recipe.contract
    for name in _REWRITTEN:
        (draft / name).unlink(missing_ok=True)  # it may be read-only
    registry = withholding.as_deleted(old.table(folder.REGISTRY), trace_ids)
    pq.write_table(registry, draft / folder.REGISTRY, compression="zstd")
    own = registry.filter(withholding.among(registry, trace_ids))

    schema = pq.read_schema(old.path / folder.PARQUET)
    blank = withholding.withheld_records(contract, own, schema)
    tally = building.write_records(
        (blank.get(each["trace_id"], each) for each in old.stream()), schema, draft
    )
    manifest = old.manifest | tally.fields() | forgotten_fields(registry, {*old.forgotten, *trace_ids})
    masker = recipe.masker()
    building.write_manifest(contract, manifest, masker, Labels(masker, contract.sampling), draft)

    blank = withholding.withheld_records(contract, own, record_schema(registry.schema))
    for form in FORMATS.values():
        if blank and (old.path / form.file).exists():
            _rewrite_format(form, blank, sampled_ids(registry), old.path / form.file, draft / form.file)


def _rewrite_format(
    form: Format, blank: dict[str, dict[str, Any]], in_order: list[str], old: Path, new: Path
) -> None:
    """Row by row, as an earlier release may have written the file, or a labeller may have filled it in."""
    new.unlink()
    form.write(blank.values(), new)
    if new.suffix == ".csv":
        _rewrite_csv(in_order, old, new)
        return
    lines = dict(zip(blank, new.read_bytes().splitlines(keepends=True), strict=True))
    with old.open("rb") as rows, new.open("wb") as file:
        try:
            file.writelines(lines.get(_id_of(json.loads(row)), row) if row.strip() else row for row in rows)
        except (ValueError, KeyError, TypeError):
            raise TraceevalError(f"{old} has a line that is not a record. Delete the file.") from None


def _id_of(line: dict[str, Any]) -> str:
    """Of an Inspect AI sample or a promptfoo test."""
    return line["id"] if "id" in line else line["vars"]["trace_id"].replace("\u2060", "")


def _rewrite_csv(in_order: list[str], old: Path, new: Path) -> None:
    csv.field_size_limit(_LONGEST_CELL)
    with new.open(encoding="utf-8-sig", newline="") as file:
        blank = {row["trace_id"]: row for row in csv.DictReader(file)}
    known, by_row = set(in_order), {str(n): trace_id for n, trace_id in enumerate(in_order, 1)}
    # A spreadsheet may have saved it in another encoding, with another separator, and with ids as numbers.
    with (
        old.open(encoding="utf-8", errors="surrogateescape", newline="") as given,
        new.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        file.write(header := given.readline())
        separator = max(",;\t", key=header.count)
        names = next(csv.reader([header.removeprefix("\ufeff")], delimiter=separator))
        if "trace_id" not in names:
            raise TraceevalError(f"{old} has no column trace_id. Move the file out of the export.")
        writer = csv.writer(file, delimiter=separator)
        for cells in csv.reader(given, delimiter=separator):
            row = dict(zip(names, cells, strict=False))
            said = row.get("trace_id", "")
            erased = blank.get(said if said in known else by_row.get(row.get("row", ""), said))
            writer.writerow(map((erased | {"row": row.get("row")}).get, names) if erased else cells)
