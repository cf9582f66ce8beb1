"""Whether a new export agrees with its contract's recorded manifest or, lacking one, with its evidence."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from traceeval.common.wording import counted, listed
from traceeval.contracts.evidence import evidenced_thresholds
from traceeval.errors import CheckFailed
from traceeval.exports.manifest import ACCEPTED, CAUSE, compare_manifests, likely_cause
from traceeval.exports.recipe import Recipe
from traceeval.snapshots.data import SnapshotData


@dataclass(frozen=True)
class Expectation:
    recipe: Recipe
    snapshot: SnapshotData
    accept: bool

    def judge(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """Stops at a difference, or gives the field that records it. The manifest may be unfinished."""
        recorded = self.recipe.recorded
        found = self._from_recorded(recorded, manifest) if recorded else self._from_evidence(manifest)
        if found and not (self.accept and manifest["trace_count"]):
            remedy = (
                "Check the source. To export it as it is, give --accept-difference (accept_difference=True)."
            )
            if not manifest["trace_count"]:
                remedy = "Check the source. If the window has expired, `traceeval retire` the contract."
            raise CheckFailed(f"{found}\nNothing was written. {remedy}")
        accepted = [found] if found else (recorded or {}).get(ACCEPTED)
        return {ACCEPTED: accepted} if accepted else {}

    def _from_recorded(self, recorded: dict[str, Any], manifest: dict[str, Any]) -> str | None:
        fresh = recorded | manifest
        if not (failures := compare_manifests(recorded, fresh)[0]):
            return None
        was, now = recorded["trace_count"], fresh["trace_count"]
        return " ".join(
            [
                f"{_selects(fresh)}, and differs from its recorded manifest"
                + (f": trace_count was {was:,} and is {now:,} ({_change(was, now)})." if was != now else "."),
                likely_cause(recorded, fresh),
                *(text for text in failures if not text.startswith(CAUSE)),
            ]
        )

    def _from_evidence(self, manifest: dict[str, Any]) -> str | None:
        was, now = self._selected, manifest["trace_count"]
        if was is None or was == now:
            return None
        return (
            f"{_selects(manifest)}, but its evidence says {was:,} for this window ({_change(was, now)}). "
            f"{CAUSE} {self._cause(manifest, was > now)}."
        )

    @cached_property
    def _selected(self) -> int | None:
        """What `derive` counted, unless the window or a rule was edited since."""
        contract = self.recipe.contract
        evidence, count = contract.evidence, contract.evidence.get("selected")
        if not isinstance(count, int) or evidence.get("window") != contract.source_window.written():
            return None
        if "rules_sha256" in evidence:
            return count if evidence["rules_sha256"] == contract.rules_sha256 else None
        # Without that hash, another count of the very same traces is put down to an edit.
        is_edited = (
            not evidenced_thresholds(contract) or evidence.get("snapshot") == self.snapshot.fingerprint
        )
        return None if is_edited else count

    def _cause(self, manifest: dict[str, Any], is_fewer: bool) -> str:
        rows, contract = self.snapshot.rows, self.recipe.contract
        removed = {line["rule"]: line["removed"] for line in manifest["funnel"]}
        if not manifest["funnel"][0]["remaining"]:
            return "the source has no trace in the window, so it has expired or is another source"
        present = self.snapshot.engine.rows(rows.select(day=rows.started_at.date()).distinct())
        days = {str(day["day"]) for entry in evidenced_thresholds(contract) for day in entry.get("daily", ())}
        if gone := sorted(days - {str(row["day"]) for row in present}):
            return (
                f"the source has no trace on {listed(gone, 7)}, so those days expired or it is another source"
            )
        if contract.evidence.get("snapshot") == self.snapshot.fingerprint:
            if is_fewer and (deleted := removed["exclude deleted_user_data"]):
                return f"traces were marked deleted since ({deleted:,} in all), or traceeval.yml differs"
            return "the traces are the same, so traceeval.yml or the counting rules differ"
        what = "the source has lost traces" if is_fewer else "traces or spans arrived late"
        # Only release 0.1.0 wrote evidence without that hash.
        older = "" if "rules_sha256" in contract.evidence else ", or the counting rules changed since"
        return f"{what}, or it is another source, or traceeval.yml differs{older}"


def _selects(manifest: dict[str, Any]) -> str:
    count = manifest["trace_count"]
    return f"{manifest['selection_id']} selects {counted(count, 'trace') if count else 'no trace'}"


def _change(was: int, now: int) -> str:
    return f"{abs(now - was):,} {'fewer' if now < was else 'more'}"
