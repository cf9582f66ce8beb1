"""The end of a review: its terms, the audit trail, and how to rebuild the dataset."""

import re
import shlex
from collections.abc import Iterator
from importlib.metadata import version

from traceeval.analyses.filters import TOTAL
from traceeval.analyses.tables import percent
from traceeval.common.wording import counted
from traceeval.contracts.selection import WINDOW_STEP
from traceeval.display.hiding import mask_texts
from traceeval.display.units import UNKNOWN, in_units
from traceeval.exports.manifest import ACCEPTED
from traceeval.reviews.markup import bullets, code, joined, label, masked, table, text
from traceeval.reviews.opening import basis, either
from traceeval.reviews.subject import NAMES, Subject, Threshold, exactly, said

SOURCE_VARIABLE = "TRACEEVAL_SOURCE"
# By a pattern of the words that call for each.
_TERMS = {
    "trace": "A **trace** is all that was recorded about one request. Its **latency** is how long it took.",
    "scenario": "A **scenario** is a kind of request, such as one feature of the application.",
    "contract": "A **contract** is the saved, versioned file of rules that choose the requests.",
    "record": "An **export** is the dataset's folder. A **record** is one request in it, with the question "
    "and the answer. It is **incomplete** when a part of those is missing.",
    r"\bp\d\d": "**p95** is the value that 95% of requests stay at or below, and likewise p50 or p99. "
    "The **tail** is the requests beyond it.",
    "segment": "A **step** is a part of a request's work, such as a model call or a tool. A **segment** is "
    "the requests that share something, such as a release or an hour.",
    r"&lt;[A-Z_]+_\d+&gt;": "A name in angle brackets stands for a **masked** value. Its number holds "
    "only in this review.",
    "interval": "A **95% interval** is the range in which a figure may lie, as it rests on only so many"
    " requests.",
    "stratum": "A **stratum** is a group that is sampled by itself, so that rare kinds are not missed.",
    "hash": "A **hash** is a fingerprint: two exports with the same one hold the same thing.",
}
_LEFT_OUT = {
    "synthetic_traffic": "not test traffic",
    "missing_root_input": "its question was recorded",
    "deleted_user_data": "not from a user whose data is deleted",
    "not_eval_eligible": "not marked as unfit for evals",
}
_HASHES = {
    "filter_sha256": "The rules",
    "trace_id_sha256": "The chosen traces",
    "sample_trace_id_sha256": "The sample",
    "records_sha256": "The records",
    "pricing_sha256": "The price table",
    "mapping_sha256": "The mapping of attributes",
}


def terms(document: str) -> Iterator[str]:
    """Only those that the document uses."""
    yield "## Terms"
    yield bullets(meaning for word, meaning in _TERMS.items() if re.search(word, document))


def audit_trail(subject: Subject) -> Iterator[str]:
    yield "## Audit trail"
    yield from _rules(subject)
    if subject.thresholds:
        yield from _thresholds(subject)
    yield from _records(subject)
    manifest = subject.export.manifest
    yield "### Hashes"
    yield bullets(
        f"{what} (`{name}`): {text(manifest[name])}" for name, what in _HASHES.items() if manifest.get(name)
    )


def _rules(subject: Subject) -> Iterator[str]:
    contract = subject.contract
    words = {rule.key: said(rule) for rule in contract.rules.rules}
    words |= {f"exclude {name}": meaning for name, meaning in _LEFT_OUT.items()}
    words |= {WINDOW_STEP: "started in the window", "any_of": "one of the alternatives below"}
    lines = [
        [
            words.get(line["rule"], line["rule"]),
            line["rule"],
            f"{line['removed']:,}",
            f"{line['remaining']:,}",
        ]
        for line in subject.export.manifest["funnel"]
    ]
    yield "### Rules, and the traces that each removed"
    yield table(["rule", "in the contract", "removed", "left"], lines)
    yield table(["alternatives"], [[branch] for branch in either(subject)])
    notes = ["A value that is not known fails its rule."]
    if any(rule.column == TOTAL for rule in contract.rules.all_rules()):
        notes.append(f"A lower bound on cost counts the {joined(contract.cost_states)} parts that are known.")
    if contract.pricing_version:
        notes.append(f"Estimates use the price table {text(contract.pricing_version)}.")
    yield " ".join(notes)


def _thresholds(subject: Subject) -> Iterator[str]:
    def cells(each: Threshold) -> list[str]:
        entry, column = each.entry, each.rule.column
        ends = " to ".join(in_units(end, column) for end in entry.get("interval", ()))
        return [
            label("scenario", entry.get("scenario")),
            f"{NAMES[column]} {exactly(each.rule.value, column)}",
            basis(entry) + (f" (95% interval {ends})" if ends else ""),
            UNKNOWN if each.n is None else f"{each.n:,}",
            UNKNOWN if each.n is None else f"{each.n_unknown or 0:,}",
            percent(each.share),
            f"{percent(min(each.daily))} to {percent(max(each.daily))}" if each.daily[1:] else "",
        ]

    header = ["scenario", "threshold", "set as", "known", "not known", "share", "share by day"]
    yield "### Thresholds"
    yield table(header, list(map(cells, subject.thresholds)))
    notes = [
        "Of this window's traces that pass every other rule and have a known value, the share is the part "
        "at or above the threshold."
    ]
    if subject.moved:
        notes.append("The thresholds and their intervals come from another window.")
    if subject.traffic:
        notes += map(masked, subject.traffic.notes())
    elif "weighted" in subject.contract.evidence:
        notes.append("The store was sampled, so shares are weighted estimates.")
    yield " ".join(notes)


def _records(subject: Subject) -> Iterator[str]:
    export, manifest = subject.export, subject.export.manifest
    yield "### Records"
    if sampling := subject.contract.sampling:
        yield f"Each stratum gives the traces with the lowest hashes under the seed {sampling.seed}."
        counts = ("candidates", "quota", "sampled")
        lines = [
            [_stratum(line["stratum"]), *(f"{line[name]:,}" for name in counts)]
            for line in manifest["strata"]
        ]
        yield table(["stratum", "chosen", "wanted", "sampled"], lines)
        if left := sum(line["candidates"] for line in manifest["strata"] if not line["sampled"]):
            yield f"The sample says nothing about the {counted(left, 'trace')} of strata that gave none."
    reasons = [[name, f"{n:,}", meaning or ""] for name, n, meaning in export.incomplete.rows.to_numpy()]
    yield (
        f"{export.incomplete.title}. No record is dropped for that."
        if reasons
        else "Every record is complete."
    )
    yield table(["reason", "records", "meaning"], reasons)
    hidden = joined([f"{count:,} {kind}" for kind, count in manifest["masked"].items()]) or "nothing"
    yield text(
        f"In the records, the masking policy {manifest['payload_policy_version']} replaced {hidden}. "
        "Masking can miss things, so treat them as confidential."
    )


def _stratum(name: str) -> str:
    """The export masked it, but the team's policy may hide more than the contract's."""
    return mask_texts([name], re.findall(r"(\w+)=(.*?)(?=, \w+=|$)", name))[0]


def rebuilding(subject: Subject, contract: str, source: str | None, config: str | None) -> Iterator[str]:
    """The paths are from the workspace. A source of None is one that the review does not name."""
    out = f"exports/{subject.contract.selection_id}"
    options = "--source " + (shlex.quote(source) if source else f'"${SOURCE_VARIABLE}"')
    options += f" --config {shlex.quote(config)}" if config else ""
    accept = " --accept-difference" if subject.export.manifest.get(ACCEPTED) else ""
    yield "## How to rebuild"
    yield (
        f"This review was written by traceeval {version('traceeval')}, which needs Python 3.11 or later. "
        "It is on no package registry, so install it from a clone of its repository:"
    )
    yield code("pip install .", "sh")
    yield (
        "Then go to the team's workspace, the folder that holds `contracts/`. "
        + ("" if source else f"Set `{SOURCE_VARIABLE}` to the traces' files or connection string. ")
        + "While the source has this window unchanged, these give an export with the hashes above:"
    )
    yield code(
        f"traceeval export {shlex.quote(contract)} {options} --out {out}{accept}\n"
        f"traceeval verify {out} {options}",
        "sh",
    )
    yield "With no workspace, give the export's folder in place of the contract, and another `--out`."
