"""How far an export can be trusted."""

from dataclasses import dataclass
from pathlib import Path

from traceeval import exports
from traceeval.api.source import Source
from traceeval.common.wording import counted
from traceeval.contracts.evidence import evidenced_thresholds
from traceeval.contracts.model import Contract
from traceeval.exports.folder import read_json
from traceeval.exports.manifest import ACCEPTED, DECISIVE

PASSED, FAILED = "Verification passed", "Verification FAILED"
PARTLY, TRIAL = "Only partly verified", "Not exported yet"


@dataclass(frozen=True)
class Verdict:
    headline: str
    meaning: str
    details: list[str]
    """The failures, if it failed."""

    @property
    def failures(self) -> list[str]:
        return self.details if self.headline == FAILED else []


def judge(
    contract: Contract, export: exports.Export, source: Source | None, folder: Path, is_trial: bool
) -> Verdict:
    """An export and its source can agree and both be a part, so the earlier counts are asked too."""
    checked = exports.verify(export.path, None if is_trial else source, contracts=folder)
    manifest, failures, doubts = export.manifest, list(checked.failures), []
    count = manifest["trace_count"]
    if (path := folder / "manifests" / f"{contract.selection_id}.json").exists():
        recorded = read_json(path)
        if any(recorded.get(name) != manifest.get(name) for name in DECISIVE):
            failures.append(
                f"These are not the traces of the manifest that the team recorded, manifests/{path.name}. "
                f"That has {recorded.get('trace_count')}, and this export has {count}."
            )
    elif evidenced_thresholds(contract) and contract.evidence.get("window") == manifest["source_window"]:
        derived = contract.evidence.get("selected")
        if isinstance(derived, int) and derived != count:
            doubts.append(
                f"The contract chose {counted(derived, 'trace')} when it was derived, and this export has "
                f"{count:,}. The source or the rules have changed since."
            )

    if failures:
        return Verdict(FAILED, "Do not rely on this dataset until that is explained.", failures)
    if is_trial:
        meaning = "This describes a trial export of what the source holds today, which was not kept."
        return Verdict(TRIAL, meaning, doubts)
    if not source:
        meaning = "The export's files are whole. No source was read, so they may not be all that it holds."
        return Verdict(PARTLY, meaning, doubts + checked.differences)
    meaning = "The export's files are whole, and reading the source again gives the same traces."
    headline = PARTLY if doubts or manifest.get(ACCEPTED) else PASSED
    return Verdict(headline, meaning, doubts + checked.differences)
