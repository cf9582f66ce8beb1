"""`verify`: the export is whole, and the source still gives the same set."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from traceeval.api.source import connect
from traceeval.clickhouse.embedded import local
from traceeval.common import forgotten
from traceeval.common.disk import typed_path
from traceeval.common.wording import counted, listed
from traceeval.contracts.selection import Selection
from traceeval.display.results import Result
from traceeval.errors import TraceevalError
from traceeval.exports import building, folder, staging
from traceeval.exports.building import Plan
from traceeval.exports.changes import SHOWN_ROWS, Change, Side, by_cause, commonest, not_shown, trace_changes
from traceeval.exports.folder import Export, NewerFormat
from traceeval.exports.manifest import (
    ACCEPTED,
    CAUSE,
    Tally,
    compare_manifests,
    contract_fields,
    likely_cause,
    registry_fields,
    sampled_ids,
)
from traceeval.exports.recipe import Recipe, SourceLike
from traceeval.exports.records import COMPLETE, INCOMPLETE, json_line
from traceeval.exports.withholding import among
from traceeval.pricing import find_prices
from traceeval.schema.values import known_sum

_REQUIRED = (folder.CONTRACT, folder.MANIFEST, folder.REGISTRY, folder.PARQUET, folder.JSONL)


class Verification(Result):
    """Its rows name the traces that came, went or changed in the source. It shows them grouped by cause."""

    def __init__(
        self, title: str, failures: list[str], differences: list[str], changes: Collection[Change] = ()
    ) -> None:
        self.ok = not failures
        self.failures = failures
        self.differences = differences
        self._groups = by_cause(changes)
        notes = [f"Failed: {text}" for text in failures if not text.startswith(CAUSE)]
        notes += [f"Note: {text}" for text in differences]
        super().__init__(
            title, pd.DataFrame(list(changes), columns=Change._fields), not_shown(self._groups) + notes
        )

    def readable(self) -> pd.DataFrame:
        return self._groups[:SHOWN_ROWS]


def verify(
    path: str | Path | Export, source: SourceLike = None, *, contracts: str | Path | None = None
) -> Verification:
    """Check an export's files against its manifest. With a source, also rebuild it and compare.

    Args:
        path: An export, or its folder.
        source: As for `connect`. None reads no source.
        contracts: The folder with forgotten.txt, and with a masking policy that the export lacks.

    Examples:
        >>> te.verify("exports/eval-support-rag-slow-v1", source="traces").ok
        True
    """
    path = typed_path(path)
    try:
        export = Export(path)
    except TraceevalError as error:
        if isinstance(error, NewerFormat) or not any((path / name).exists() for name in _REQUIRED[1:]):
            raise
        return Verification(f"{path.name} is damaged", [str(error)], [])
    name = export.manifest["selection_id"]
    failures, differences = check_files(export)
    failures = [*check_registry(export), *_check_records(export), *failures]
    if failures:
        return Verification(f"{name} is damaged", list(dict.fromkeys(failures)), differences)
    whole = f"{name} is whole, with {export.manifest['record_count']:,} records"
    recipe = Recipe.of(export, contracts)
    if held := not_yet_forgotten(export, recipe.forgotten):
        failure = f"{forgotten.FILE} lists trace {listed(held, 5)}. Run `traceeval forget --export {path}`."
        return Verification(
            f"{name} still holds {counted(len(held), 'forgotten trace')}", [failure], differences
        )
    differences += [f"A difference was accepted. {text}" for text in export.manifest.get(ACCEPTED) or ()]
    if source is None:
        return Verification(whole, [], differences)

    source = connect(source)
    snapshot = recipe.snapshot(source)
    plan = Plan.of(recipe, Selection(export.contract, snapshot))
    with staging.writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as scratch:
        (into := Path(scratch, "rebuilt")).mkdir()
        fresh = building.write(plan, into, source)
        now = Side(export.contract, fresh.table(folder.REGISTRY), snapshot.rows, True, fresh)
        changes = trace_changes(stored_side(export), now)
    failures, more = compare_manifests(export.manifest, fresh.manifest)
    if not failures:
        return Verification(f"{whole}, and the source gives the same set", [], differences + more, changes)
    cause = likely_cause(export.manifest, fresh.manifest, *commonest(by_cause(changes)))
    if deleted := [change.trace_id for change in changes if "deleted" in change.why]:
        more.append(
            f"It holds traces that are now marked deleted. Run `traceeval forget {listed(deleted, 20, ' ')}`."
        )
    return Verification(
        f"{whole}, but the source no longer gives it. {cause}", failures, differences + more, changes
    )


def not_yet_forgotten(export: Export, trace_ids: Collection[str]) -> list[str]:
    registry = export.table(folder.REGISTRY)
    return registry["trace_id"].filter(among(registry, set(trace_ids) - set(export.forgotten))).to_pylist()


def stored_side(export: Export) -> Side:
    registry = export.table(folder.REGISTRY)
    rows = local().parquet([(export.path / folder.REGISTRY).absolute()])
    # A registry's own `cost_usd` counts only its contract's cost states.
    rows = rows.mutate(cost_usd=known_sum(rows.billed_cost_usd, rows.estimated_cost_usd))
    return Side(export.contract, registry, rows, False, export)


def _as_failures(check: Callable[[Export], Iterator[str]]) -> Callable[[Export], list[str]]:
    """A file too damaged to read is a failed check, not a reason why the check could not run."""

    def run(export: Export) -> list[str]:
        failures = []
        try:
            for failure in check(export):
                failures.append(failure)
        except TraceevalError as error:
            failures.append(str(error))
        except (KeyError, TypeError, pa.ArrowException):
            failures.append("The registry or the records lack a column, or have one of another type.")
        return failures

    return run


def check_files(export: Export, only: Collection[str] | None = None) -> tuple[list[str], list[str]]:
    """Failures, and notes on files that were added."""
    try:
        listed = folder.read_json(export.path / folder.RUN).get("files")
    except TraceevalError as error:
        return [str(error)], []
    if not isinstance(listed, dict) or not listed.keys() >= set(_REQUIRED):
        return [f"{folder.RUN} does not list the export's files."], []
    found = folder.checksums(export.path)
    failures = [
        f"{name} {'was changed: its checksum differs' if name in found else 'is missing'}."
        for name in only or listed
        if found.get(name) != listed[name]
    ]
    added = {name: f"{name} is not part of the export." for name in found if name not in listed and not only}
    # Loaders take whatever lies under data/ for records.
    failures += [text for name, text in added.items() if name.startswith("data/")]
    return failures, [text for name, text in added.items() if not name.startswith("data/")]


def _against_manifest(export: Export, file: str, fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if (recorded := export.manifest.get(name)) != value:
            values = "" if name.endswith("sha256") else f": {json.dumps(value)}, not {json.dumps(recorded)}"
            yield f"{file} does not give the manifest's {name}{values}."


@_as_failures
def check_registry(export: Export) -> Iterator[str]:
    """The registry, the contract and the price table."""
    contract, manifest, registry = export.contract, export.manifest, export.table(folder.REGISTRY)
    yield from _against_manifest(export, folder.CONTRACT, contract_fields(contract))
    prices = find_prices(contract.pricing_version or "", export.path)
    yield from _against_manifest(export, "pricing/", {"pricing_sha256": prices and prices.sha256})
    fields = registry_fields(registry, bool(contract.sampling))
    yield from _against_manifest(export, folder.REGISTRY, fields)
    if fields["trace_count"] != fields["unique_trace_count"]:
        yield f"{folder.REGISTRY} repeats a trace id."
    if [line["remaining"] for line in manifest["funnel"][-1:]] != [len(registry)]:
        yield f"The manifest's funnel does not end at the size of {folder.REGISTRY}."
    counts = registry.group_by("stratum").aggregate([("trace_id", "count"), ("sampled", "sum")]).to_pylist()
    found = {row["stratum"]: (row["trace_id_count"], row["sampled_sum"]) for row in counts}
    if found != {
        line["stratum"]: (line["candidates"], line["sampled"])
        for line in manifest["strata"]
        if line["candidates"]
    }:
        yield f"{folder.REGISTRY} does not give the manifest's strata."


@_as_failures
def _check_records(export: Export) -> Iterator[str]:
    registry = export.table(folder.REGISTRY)
    expected = sampled_ids(registry)
    sampled = registry.filter(registry["sampled"]).drop_columns("sampled")
    rows = (row for batch in sampled.to_batches(200) for row in batch.to_pylist())
    in_parquet, at_odds = Tally(), []
    for record in export.stream():
        in_parquet.add(record, json_line(record))
        row: dict[str, Any] = next(rows, {})
        state = {"payload_state": INCOMPLETE if record["payload_reason"] else COMPLETE}
        if row.get("trace_id") == record["trace_id"] and record | row | state != record:
            at_odds.append(record["trace_id"])
    if at_odds:
        yield (
            f"{folder.PARQUET} disagrees with the registry, or in its payload state, "
            f"on trace {listed(at_odds, 5)}."
        )
    yield from _check_rows(export, folder.PARQUET, in_parquet, expected)

    in_jsonl = Tally()
    try:
        with (export.path / folder.JSONL).open("rb") as lines:
            for line in lines:
                in_jsonl.add(json.loads(line), line)
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        yield f"{folder.JSONL} is missing, or its line {len(in_jsonl.trace_ids) + 1:,} is not a record."
        return
    yield from _check_rows(export, folder.JSONL, in_jsonl, expected)
    if in_jsonl.trace_ids == in_parquet.trace_ids and in_jsonl.fields() != in_parquet.fields():
        with (export.path / folder.JSONL).open("rb") as lines:
            pairs = zip(export.stream(), lines, strict=True)
            edited = [record["trace_id"] for record, line in pairs if json_line(record) != line]
        yield f"{folder.JSONL} and {folder.PARQUET} differ on trace {listed(edited, 5)}."


def _check_rows(export: Export, file: str, tally: Tally, expected: list[str]) -> Iterator[str]:
    found = Counter(map(str, tally.trace_ids))
    problems = {
        "lacks": [trace_id for trace_id in expected if trace_id not in found],
        "repeats": [trace_id for trace_id, count in found.items() if count > 1],
        "has what the registry did not sample:": sorted(found.keys() - set(expected)),
    }
    yield from (
        f"{file} {what} trace {listed(trace_ids, 5)}." for what, trace_ids in problems.items() if trace_ids
    )
    yield from _against_manifest(export, file, tally.fields())
