"""The manifest: what an export is, in terms that the same data gives again on any machine."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict

from traceeval.common.wording import counted, listed
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import Selection
from traceeval.schema.columns import COUNTING_REVISION

FORMAT_VERSION = 1
ACCEPTED, FORGOTTEN = "accepted_difference", "forgotten"
CAUSE = "The likely cause:"
# A rebuild that differs in one of these is another dataset.
DECISIVE = {
    "filter_sha256": "The contract's meaning",
    "trace_id_sha256": "The set of trace ids",
    "sample_trace_id_sha256": "The sample",
}
_NAMED = {
    "records_sha256": "The records' content",
    "pricing_sha256": "The price table",
    "mapping_sha256": "The mapping in traceeval.yml",
}
_SETTINGS = {
    "mapping_sha256": "the mapping in traceeval.yml",
    "span_margin": "the span margin",
    "pricing_sha256": "the price table",
}
_IN_WINDOW, _DELETED = "traces in the window", "removed by exclude deleted_user_data"


class _Step(BaseModel):
    rule: str
    removed: int
    remaining: int


class _Stratum(BaseModel):
    stratum: str
    candidates: int
    quota: int
    sampled: int


class Place(BaseModel):
    """Where a forgotten trace stands in a selection."""

    stratum: str
    """As the export names it, which is masked."""
    beside: str | None = None
    """Another trace of a masked stratum, by which that is found again."""
    sample_weight: float | None = None
    weight: float | None = None
    """None unless it is sampled."""


class Manifest(BaseModel):
    """What reading an export relies on. Later releases may add fields."""

    model_config = ConfigDict(strict=True)

    format_version: int
    selection_id: str
    trace_count: int
    unique_trace_count: int
    trace_id_sha256: str
    filter_sha256: str
    pricing_sha256: str | None
    payload_policy_version: str
    span_margin: str
    funnel: list[_Step]
    strata: list[_Stratum]
    record_count: int
    records_sha256: str
    payload_reasons: dict[str, int]
    masked: dict[str, int]
    forgotten: dict[str, Place] = {}
    accepted_difference: list[str] | None = None


def manifest_path(contracts: Path, selection_id: str) -> Path:
    """Where a contract's manifest is recorded."""
    return contracts / "manifests" / f"{selection_id}.json"


def ids_sha256(trace_ids: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for trace_id in sorted(map(str.encode, trace_ids)):
        digest.update(trace_id + b"\n")
    return digest.hexdigest()


def sampled_ids(registry: pa.Table) -> list[str]:
    return registry["trace_id"].filter(registry["sampled"]).to_pylist()


def contract_fields(contract: Contract) -> dict[str, Any]:
    """The fields that repeat the contract."""
    sampling = contract.sampling
    return {
        "selection_id": contract.selection_id,
        "schema_version": contract.schema_version,
        "source_window": contract.source_window.written(),
        "filter_sha256": contract.filter_sha256,
        "pricing_version": contract.pricing_version,
        "payload_policy_version": contract.payload_policy_version,
    } | ({"sampling_method": sampling.method, "sampling_seed": sampling.seed} if sampling else {})


def registry_fields(registry: pa.Table, is_sample: bool) -> dict[str, Any]:
    """The fields that follow from the registry."""
    return {
        "trace_count": len(registry),
        "unique_trace_count": pc.count_distinct(registry["trace_id"]).as_py(),
        "trace_id_sha256": ids_sha256(registry["trace_id"].to_pylist()),
    } | ({"sample_trace_id_sha256": ids_sha256(sampled_ids(registry))} if is_sample else {})


def forgotten_in(manifest: dict[str, Any]) -> list[str]:
    return list(manifest.get(FORGOTTEN, ()))


def forgotten_records(manifest: dict[str, Any]) -> int:
    return sum("weight" in place for place in manifest.get(FORGOTTEN, {}).values())


def selection_fields(
    selection: Selection, registry: pa.Table, funnel: list[dict[str, Any]], strata: list[dict[str, Any]]
) -> dict[str, Any]:
    """All that is known before any content is read. `strata` are masked."""
    contract, snapshot = selection.contract, selection.snapshot
    settings = snapshot.source.settings
    return {
        "format_version": FORMAT_VERSION,
        **contract_fields(contract),
        **registry_fields(registry, bool(contract.sampling)),
        "counting_revision": COUNTING_REVISION,
        "membership_label": "scenario",
        "span_margin": duration(settings.span_margin),
        "mapping_sha256": settings.mapping_sha256,
        "pricing_sha256": snapshot.prices and snapshot.prices.sha256,
        "funnel": funnel,
        "strata": strata,
        **({"quotas": {line["stratum"]: line["quota"] for line in strata}} if contract.sampling else {}),
    }


def duration(span: timedelta) -> str:
    seconds = int(span.total_seconds())
    return next(
        f"{seconds // size}{unit}" for unit, size in (("h", 3600), ("m", 60), ("s", 1)) if not seconds % size
    )


class Tally:
    """The fields that follow from the records, gathered as these stream by."""

    def __init__(self) -> None:
        self.trace_ids: list[str] = []
        self._reasons: Counter[str] = Counter()
        self._digest = hashlib.sha256()

    def add(self, record: dict[str, Any], line: bytes) -> None:
        self.trace_ids.append(record["trace_id"])
        self._digest.update(line)
        if record["payload_reason"]:
            self._reasons[record["payload_reason"]] += 1

    def fields(self) -> dict[str, Any]:
        return {
            "record_count": len(self.trace_ids),
            "payload_reasons": dict(sorted(self._reasons.items())),
            "records_sha256": self._digest.hexdigest(),
        }


def compare_manifests(recorded: dict[str, Any], fresh: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The failures, which make a rebuild another dataset, and the differences that are only reported."""
    failures, differences = [], []
    expected = {"counting_revision", ACCEPTED, FORGOTTEN}
    if _masking_revision(recorded) != _masking_revision(fresh):
        expected.add("masking_dependencies")  # the revision is named as a cause
    if forgotten := forgotten_in(fresh):
        expected |= {"masked", "payload_reasons"} if _only_forgot(recorded, fresh) else {"masked"}
    for name in dict.fromkeys([*recorded, *fresh]):
        was, now = recorded.get(name), fresh.get(name)
        if was == now or name in expected:
            continue
        if name in DECISIVE:
            failures.append(f"{DECISIVE[name]} differs ({name}).")
        elif name == "payload_reasons":
            failures.append(f"The reasons for incomplete payloads differ: {_changes(was, now, 0)}.")
        elif name == "records_sha256" and forgotten:
            differences.append(
                f"The records differ ({name}), as they do with {counted(len(forgotten), 'forgotten trace')}."
            )
        elif name in _NAMED:
            differences.append(f"{_NAMED[name]} differs ({name}).")
        elif name == "funnel":
            differences.append(f"The funnel differs: {_changes(_funnel(was), _funnel(now), 0)}.")
        elif name == "strata":
            differences.append(f"The strata differ: {_changes(by_stratum(was), by_stratum(now), 'empty')}.")
        elif isinstance(was, dict) and isinstance(now, dict):
            differences.append(f"{name} differs: {_changes(was, now, 'none')}.")
        else:
            differences.append(
                f"{name} was {'none' if was is None else was} and is {'none' if now is None else now}."
            )
    if causes := revision_changes(recorded, fresh):
        lead = CAUSE if failures or differences else "It is the same, though"
        (failures or differences).insert(0, f"{lead} {'; '.join(causes)}. See the changelog.")
    return failures, differences


def _only_forgot(recorded: dict[str, Any], fresh: dict[str, Any]) -> bool:
    """Whether the traces that were forgotten since account for the change in the payload reasons."""
    was, now = (Counter[str](each.get("payload_reasons")) for each in (recorded, fresh))
    gained, lost = now - was, was - now
    newly = forgotten_records(fresh) - forgotten_records(recorded)
    return gained.keys() <= {"deleted_user_data"} and lost.total() <= gained.total() <= newly


def likely_cause(recorded: dict[str, Any], fresh: dict[str, Any], *more: str) -> str:
    """Why a rebuild differs. `more` is what its traces show, which says more than the funnel does."""
    causes = revision_changes(recorded, fresh)
    causes += [
        f"{what} is not the one that it was made with"
        for name, what in _SETTINGS.items()
        if recorded.get(name) != fresh.get(name)
    ]
    was, now = _funnel(recorded["funnel"]), _funnel(fresh["funnel"])
    before, after = was[_IN_WINDOW], now[_IN_WINDOW]
    deleted = now.get(_DELETED, 0) - was.get(_DELETED, 0)
    if not after:
        causes.insert(0, "the source has no trace in the window, so it has expired or is another source")
    elif more:
        causes += more
    elif after != before:
        what = "lost traces" if after < before else "late traces"
        causes.append(f"the source has {what} or is another: {before:,} in the window then, {after:,} now")
    elif deleted > 0:
        causes.append(f"traces were marked deleted since ({deleted:,}), which `traceeval forget` allows for")
    return f"{CAUSE} {'; '.join(causes) or 'spans arrived late, were changed or have expired'}."


def revision_changes(recorded: dict[str, Any], fresh: dict[str, Any]) -> list[str]:
    """Release 0.1.0 wrote no revision of the counting rules."""
    revisions = {
        "counting": [each.get("counting_revision", 1) for each in (recorded, fresh)],
        "masking": [_masking_revision(each) for each in (recorded, fresh)],
    }
    return [
        f"it was made under revision {was} of the {name} rules, and this is revision {now}"
        for name, (was, now) in revisions.items()
        if was != now
    ]


def _masking_revision(manifest: dict[str, Any]) -> str | None:
    return (manifest.get("masking_dependencies") or {}).get("rules")


def by_stratum(lines: list[dict[str, Any]] | None) -> dict[str, str]:
    return {line["stratum"]: f"{line['sampled']:,} of {line['candidates']:,}" for line in lines or []}


def _funnel(lines: list[dict[str, Any]] | None) -> dict[str, int]:
    first, *rules = lines or [{"remaining": 0}]
    return {_IN_WINDOW: first["remaining"]} | {
        f"removed by {line['rule']}": line["removed"] for line in rules
    }


def _changes(was: dict[str, Any] | None, now: dict[str, Any] | None, absent: Any) -> str:
    was, now = was or {}, now or {}
    changed = [name for name in was | now if was.get(name, absent) != now.get(name, absent)]
    changes = (f"{name} was {was.get(name, absent)} and is {now.get(name, absent)}" for name in changed)
    return listed(changes, separator="; ") or "in form only"
