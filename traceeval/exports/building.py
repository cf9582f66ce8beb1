"""From a contract and a source to the files of an export."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from traceeval.api.source import Source, connect
from traceeval.common.disk import typed_path
from traceeval.common.window import iso, parse_duration
from traceeval.common.workspace import HERE
from traceeval.contracts.model import Contract, load_contract
from traceeval.contracts.selection import Selection, snapshot_for
from traceeval.errors import TraceevalError
from traceeval.exports import folder
from traceeval.exports.card import card
from traceeval.exports.fetching import Fetch
from traceeval.exports.folder import Export
from traceeval.exports.labels import Labels
from traceeval.exports.manifest import Tally, selection_fields
from traceeval.exports.records import clashing_labels, json_line, record_schema
from traceeval.masking import Masker, load_masker
from traceeval.masking.policy import FOLDER as POLICIES
from traceeval.pricing.table import FOLDER as PRICING
from traceeval.snapshots.data import SnapshotData

SourceLike = Source | str | Path | None
ROW_GROUP_BYTES = 4 * 2**20
_PACKAGES = ("traceeval", "ibis-framework", "clickhouse-connect", "chdb", "pyarrow")


@dataclass(frozen=True)
class Recipe:
    """A contract, and the folders in which its price table and masking policy are sought."""

    contract: Contract
    text: bytes
    folders: list[Path]

    @staticmethod
    def of(contract: Contract | str | Path, contracts: str | Path | None) -> "Recipe":
        folders = [Path(contracts or HERE.contracts)]
        if isinstance(contract, Contract):
            return Recipe(contract, contract.to_yaml().encode(), folders)
        path = typed_path(contract)
        return Recipe(load_contract(path), path.read_bytes(), [path.parent, *folders])

    def masker(self) -> Masker:
        name = self.contract.payload_policy_version
        having = (each for each in self.folders if (each / POLICIES / f"{name}.yml").exists())
        return load_masker(name, next(having, self.folders[-1]))


@dataclass(frozen=True)
class Plan:
    """The result of phase one. Its registry and manifest are masked."""

    recipe: Recipe
    snapshot: SnapshotData
    registry: pa.Table
    manifest: dict[str, Any]
    masker: Masker
    labels: Labels

    @staticmethod
    def of(recipe: Recipe, selection: Selection) -> "Plan":
        masker = recipe.masker()
        labels = Labels(masker, recipe.contract.sampling)
        registry = labels.table(selection.registry)
        strata = [line | {"stratum": labels.stratum(line["stratum"])} for line in selection.strata.lines]
        return Plan(recipe, selection.snapshot, registry, selection_fields(selection, strata), masker, labels)


def as_recorded(export: Export, source: SourceLike) -> SnapshotData:
    """The export's window as the source has it now, under the export's own price table and span margin."""
    source = connect(source)
    margin = parse_duration(export.manifest["span_margin"])
    source = Source(source.location, source.settings.model_copy(update={"span_margin": margin}))
    return snapshot_for(export.contract, source, [export.path])


def write(plan: Plan, into: Path) -> Export:
    """Phase two, and every file but run.json."""
    contract = plan.recipe.contract
    if clashing := clashing_labels(plan.snapshot.labels):
        raise TraceevalError(
            f"The label `{clashing[0]}` is also a field of a record. Rename it in traceeval.yml."
        )
    (into / folder.CONTRACT).write_bytes(plan.recipe.text)
    if prices := plan.snapshot.prices:
        (into / PRICING).mkdir()
        (into / PRICING / f"{prices.version}.yml").write_bytes(prices.content)
    pq.write_table(plan.registry, into / folder.REGISTRY, compression="zstd")

    fetch = Fetch(contract, plan.registry, plan.snapshot, plan.masker, plan.labels)
    (into / folder.JSONL).parent.mkdir()
    tally = _write_records(fetch.records(into.parent), record_schema(plan.registry.schema), into)
    manifest = plan.manifest | tally.fields()
    manifest |= {
        "masked": dict(sorted(fetch.masked.items())),
        "masking_dependencies": plan.masker.dependencies,
    }
    (into / folder.CARD).write_bytes(card(contract, manifest, plan.labels).encode())
    (into / folder.MANIFEST).write_bytes(folder.json_text(manifest).encode())
    return Export(into)


def _write_records(records: Iterable[dict[str, Any]], schema: pa.Schema, into: Path) -> Tally:
    tally, names = Tally(), schema.names
    group: list[dict[str, Any]] = []
    size = 0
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


def run_record(into: Path, started_at: str) -> dict[str, Any]:
    """It names no source: an export leaves the company, and a host or path is no business of a labeller's."""
    return {
        "started_at": started_at,
        "finished_at": now(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "files": folder.checksums(into),
    }
