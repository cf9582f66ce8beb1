"""Where forgotten traces stood in a selection, so that it keeps its hashes once the source has lost them."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import ibis
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.common import documents
from traceeval.common.disk import write_text
from traceeval.common.documents import Document
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import Selection, draw
from traceeval.exports.folder import json_text, read_json
from traceeval.exports.manifest import FORGOTTEN, Place, sampled_ids
from traceeval.exports.withholding import among
from traceeval.snapshots.data import rows_by_id

FILE = "forgotten.json"
# The stratum of those whose own had a masked name, such as their user's id, and no other trace.
EMPTIED = "forgotten"
_MASKED = re.compile("<[A-Z]")
Places = dict[str, Place]
Row = dict[str, Any]


class _Kept(Document):
    places: dict[str, Places]
    """By a contract's `filter_sha256`, and then by trace id."""


def read(contracts: Path) -> dict[str, Places]:
    path = contracts / FILE
    return documents.validate(_Kept, read_json(path), str(path)).places if path.exists() else {}


def write(contracts: Path, places: dict[str, Places]) -> None:
    write_text(contracts / FILE, json_text(_Kept(places=places).model_dump(exclude_none=True)))


def places_in(registry: pa.Table, trace_ids: Collection[str]) -> Places:
    """Of those of the traces that a masked registry has."""
    is_own = among(registry, trace_ids)
    others = registry.filter(pc.invert(is_own)).group_by("stratum").aggregate([("trace_id", "min")])
    first = {row["stratum"]: row["trace_id_min"] for row in others.to_pylist()}

    def place(row: Row) -> Place:
        stratum, beside = row["stratum"], None
        if _MASKED.search(stratum) and not (beside := first.get(stratum)):
            stratum = EMPTIED
        return Place(stratum=stratum, beside=beside, sample_weight=row["sample_weight"], weight=row["weight"])

    return {row["trace_id"]: place(row) for row in registry.filter(is_own).to_pylist()}


def forgotten_fields(registry: pa.Table, trace_ids: Collection[str]) -> Row:
    """For the manifest."""
    own = {
        name: place.model_dump(exclude_none=True) for name, place in places_in(registry, trace_ids).items()
    }
    return {FORGOTTEN: own} if own else {}


def restored(selection: Selection, places: Places) -> tuple[pa.Table, list[Row], list[Row]]:
    """The selection's registry, strata and funnel, with these traces in their places."""
    if not places:
        return selection.registry, selection.strata.lines, selection.funnel.lines
    found = selection.registry.cast(pa.schema(each.with_nullable(True) for each in selection.registry.schema))
    named = {*places, *(place.beside for place in places.values() if place.beside)}
    present = {row["trace_id"]: row for row in found.filter(among(found, named)).to_pylist()}
    rows = [
        present.get(trace_id, {"trace_id": trace_id, "secondary_scenarios": [], "models": []})
        | {"stratum": present.get(place.beside, {"stratum": place.stratum})["stratum"]}
        | {"sample_weight": place.sample_weight, "sampled": place.weight is not None, "weight": place.weight}
        for trace_id, place in places.items()
    ]
    others = found.filter(pc.invert(among(found, places)))
    candidates = pa.concat_tables([others, pa.Table.from_pylist(rows, found.schema)])
    lost = [trace_id for trace_id in places if trace_id not in present]
    return *_drawn(selection.contract, candidates), _funnel(selection, lost)


def _drawn(contract: Contract, candidates: pa.Table) -> tuple[pa.Table, list[Row]]:
    """A tie between strata goes by their names, so those that lost theirs keep the sample that they had."""
    is_emptied = pc.equal(candidates["stratum"], EMPTIED)
    emptied, rest = candidates.filter(is_emptied), candidates.filter(pc.invert(is_emptied))
    sampling, taken = contract.sampling, len(sampled_ids(emptied))
    if sampling and sampling.total:
        sampling = sampling.model_copy(update={"total": sampling.total - taken})
    seed = sampling and sampling.seed
    draws = (hashlib.sha256(f"{seed}:{each}".encode()).hexdigest() for each in rest["trace_id"].to_pylist())
    rest = rest.drop_columns(["sampled", "weight"]).append_column("_draw", pa.array(draws, pa.string()))
    registry, strata = draw(contract.model_copy(update={"sampling": sampling}), rest)
    line = {"stratum": EMPTIED, "candidates": len(emptied), "quota": taken, "sampled": taken}
    lines = [*strata.lines, line] if len(emptied) else strata.lines
    return pa.concat_tables([registry, emptied]).sort_by("trace_id"), lines


def _funnel(selection: Selection, lost: list[str]) -> list[Row]:
    """As if the source had these traces, and they passed every rule."""
    lines = [dict(line) for line in selection.funnel.lines]
    fails = ibis.cases(*((~step.passes, n) for n, step in enumerate(selection.steps, 1)), else_=0)
    for step in rows_by_id(selection.snapshot.rows, lost, _fails=fails)["_fails"].fill_null(0).to_pylist():
        lines[step]["removed"] -= step > 0
        for line in lines[step:]:
            line["remaining"] += 1
    return lines
