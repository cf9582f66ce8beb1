"""From a contract and a source to the files of an export."""

import heapq
import platform
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from traceeval.common.window import iso
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import Selection
from traceeval.display.hiding import masked_by
from traceeval.errors import TraceevalError
from traceeval.exports import folder, places, withholding
from traceeval.exports.card import card
from traceeval.exports.fetching import Fetch
from traceeval.exports.folder import Export
from traceeval.exports.labels import Labels
from traceeval.exports.manifest import Tally, sampled_ids, selection_fields
from traceeval.exports.recipe import Recipe, SourceLike
from traceeval.exports.records import clashing_labels, json_line, record_schema
from traceeval.masking import Masker
from traceeval.snapshots.data import SnapshotData
from traceeval.sources.source import TraceSource

ROW_GROUP_BYTES = 4 * 2**20
_PACKAGES = ("traceeval", "ibis-framework", "clickhouse-connect", "chdb", "pyarrow")
Fields = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """The result of phase one. Its registry and manifest are masked."""

    recipe: Recipe
    snapshot: SnapshotData
    registry: pa.Table
    manifest: Fields
    masker: Masker
    labels: Labels

    @staticmethod
    def of(recipe: Recipe, selection: Selection) -> "Plan":
        masker = recipe.masker()
        labels = Labels(masker, recipe.contract.sampling)
        registry, strata, funnel = places.restored(selection, recipe.places())
        registry = labels.table(withholding.as_deleted(registry, recipe.forgotten))
        lines = [line | {"stratum": labels.stratum(line["stratum"])} for line in strata]
        manifest = selection_fields(selection, registry, funnel, lines)
        return Plan(recipe, selection.snapshot, registry, manifest, masker, labels)


def as_recorded(export: Export, source: SourceLike) -> SnapshotData:
    """The export's window as the source has it now, under the export's own price table and mapping."""
    return Recipe.of(export, None).snapshot(source)


def write(
    plan: Plan, into: Path, source: TraceSource, judge: Callable[[Fields], Fields] = lambda manifest: {}
) -> Export:
    """Phase two, and every file but run.json. `judge` may refuse the manifest, or add to it."""
    contract = plan.recipe.contract
    if clashing := clashing_labels(plan.snapshot.labels):
        raise TraceevalError(
            f"The label `{clashing[0]}` is also a field of a record. Rename it in traceeval.yml."
        )
    plan.recipe.write(into, plan.snapshot, plan.manifest.get("mapping_sha256"))
    registry = flagged_registry(plan, source)
    pq.write_table(registry, into / folder.REGISTRY, compression="zstd")

    schema = record_schema(registry.schema)
    withheld = withholding.withheld_records(contract, registry, schema)
    wanted = registry.filter(pc.invert(withholding.among(registry, withheld)))
    fetch = Fetch(contract, wanted, plan.snapshot, plan.masker, plan.labels)
    blank = (withheld[trace_id] for trace_id in sorted(withheld))
    records = heapq.merge(fetch.records(into.parent), blank, key=itemgetter("trace_id"))
    manifest = plan.manifest | write_records(records, schema, into).fields()
    manifest |= {
        "masked": dict(sorted(fetch.masked.items())),
        "masking_dependencies": plan.masker.dependencies,
        **places.forgotten_fields(registry, plan.recipe.forgotten),
    }
    manifest |= judge(manifest)
    write_manifest(contract, manifest, plan.masker, plan.labels, into)
    return Export(into)


def write_manifest(contract: Contract, manifest: Fields, masker: Masker, labels: Labels, into: Path) -> None:
    """With the card, which repeats it."""
    with masked_by(masker):  # and not by the policies of the workspace that it is built in
        (into / folder.CARD).write_bytes(card(contract, manifest, labels).encode())
    (into / folder.MANIFEST).write_bytes(folder.json_text(manifest).encode())


def flagged_registry(plan: Plan, source: TraceSource) -> pa.Table:
    """The registry with the flags that the source has now, under the export's mapping and under today's."""
    snapshot = plan.snapshot
    flagged = snapshot.engine.rows(withholding.flagged_rows(snapshot.rows))
    for each in {each.settings.mapping_sha256: each for each in (source, snapshot.source)}.values():
        flagged += withholding.flags_by_id(each, sampled_ids(plan.registry))
    return withholding.with_flags(plan.registry, flagged)


def write_records(records: Iterable[Fields], schema: pa.Schema, into: Path) -> Tally:
    tally, names = Tally(), schema.names
    group: list[Fields] = []
    size = 0
    (into / folder.JSONL).parent.mkdir(exist_ok=True)
    with (
        (into / folder.JSONL).open("wb") as lines,
        pq.ParquetWriter(into / folder.PARQUET, schema, compression="zstd") as parquet,
    ):
        for record in records:
            line = json_line({name: record[name] for name in names})
            lines.write(line)
            tally.add(record, line)
            group.append(record)
            size += len(line)
            if size > ROW_GROUP_BYTES:
                parquet.write_table(pa.Table.from_pylist(group, schema))
                group, size = [], 0
        if group:
            parquet.write_table(pa.Table.from_pylist(group, schema))
    return tally


def now() -> str:
    return iso(datetime.now(UTC).replace(microsecond=0))


def run_record(into: Path, started_at: str) -> Fields:
    """It names no source: an export leaves the company, and a host or path is no business of a labeller's."""
    return {
        "started_at": started_at,
        "finished_at": now(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "files": folder.checksums(into),
    }
