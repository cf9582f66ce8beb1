"""What a review says."""

import shlex
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pandas as pd

from traceeval.analyses.filters import OPERATORS, TOTAL, Rule
from traceeval.analyses.metrics import COST, LATENCY
from traceeval.common.documents import plain_decimal
from traceeval.contracts.evidence import METRICS, Evidence
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import ALWAYS_EXCLUDED
from traceeval.display.results import Result, format_cell, mask_texts
from traceeval.exports import Export
from traceeval.exports.verifying import Verification
from traceeval.reviews.pages import Block, Code, Heading, Picture

_PINNED = (
    "filter_sha256", "trace_id_sha256", "sample_trace_id_sha256", "records_sha256",
    "pricing_version", "pricing_sha256", "mapping_sha256", "payload_policy_version",
)  # fmt: skip
_PICTURES = {LATENCY: ("latency", "Latency tail"), COST: ("cost", "Cost distribution")}


def summary(contract: Contract, export: Export, verification: Verification) -> Iterator[Block]:
    manifest = export.manifest
    incomplete = sum(manifest["payload_reasons"].values())
    yield Heading(f"Eval review: {contract.selection_id}", 1)
    if contract.description:
        yield from mask_texts([contract.description])
    yield (
        f"The contract selects {manifest['trace_count']:,} of the {manifest['funnel'][0]['remaining']:,} "
        f"traces from {contract.window} (UTC, the end left out). The dataset has "
        f"{manifest['record_count']:,} of them as records, {incomplete:,} incomplete."
    )
    yield f"Verification {'passed' if verification.ok else 'FAILED'}: {verification.title}."
    yield from mask_texts(verification.notes)


def thresholds(contract: Contract, evidence: Evidence, has_source: bool) -> Iterator[Block]:
    yield Heading("Thresholds and evidence")
    yield evidence
    if has_source:
        bounded = {rule.column for rule in contract.rules.all_rules()}
        for metric in [metric for column, metric in METRICS.items() if column in bounded] or [LATENCY]:
            yield Picture(*_PICTURES[metric], evidence.chart(metric))
    else:
        yield "No source was given, so the distributions are not drawn."
    if any(len(entry.get("daily", ())) > 1 for entry in evidence.entries):
        daily = evidence.daily
        yield f"{daily.title}:"
        yield daily


def rules(contract: Contract) -> Iterator[Block]:
    def said(rule: Rule) -> str:
        values = rule.value if rule.operator == "in" else [rule.value]
        listed = ", ".join(plain_decimal(v) if isinstance(v, Decimal) else format_cell(v) for v in values)
        verb = "is" if rule.operator == "in" and len(values) == 1 else OPERATORS[rule.operator]
        return f"{rule.column} {verb} {listed}"

    where = contract.rules
    lines = [("all of", said(rule)) for rule in where.rules]
    lines += sorted(("any of", " and ".join(map(said, branch.rules))) for branch in where.any_of)
    lines += [("none of", name) for name in dict.fromkeys([*contract.exclude, *ALWAYS_EXCLUDED])]
    notes = ["A value that is not known fails its rule."]
    if any(rule.column == TOTAL for rule in where.all_rules()):
        notes.append(f"A lower bound on cost counts its known {' and '.join(contract.cost_states)} parts.")
    table = pd.DataFrame(lines, columns=["a trace meets", "rule"])
    table.loc[table["a trace meets"].duplicated(), "a trace meets"] = ""
    yield Heading("Rules")
    yield Result("", table, notes)


def dataset(contract: Contract, export: Export) -> Iterator[Block]:
    yield Heading("Funnel")
    yield Picture("funnel", "Traces left after each rule", export.funnel.chart())
    yield export.funnel
    yield Heading("Strata")
    if contract.sampling:
        yield f"Each stratum gives the ids with the lowest hashes under the seed {contract.sampling.seed}."
        yield Picture("strata", "Candidates and sample of each stratum", export.strata.chart())
        yield export.strata
    else:
        yield "There is no sampling: every selected trace has a record."
    yield Heading("Incomplete payloads")
    yield f"{export.incomplete.title}. No record is dropped for that."
    yield export.incomplete


def provenance(contract: Contract, manifest: dict[str, Any], path: str, source: list[str]) -> Iterator[Block]:
    """`source` is the command's arguments that name it."""
    pinned = {name: manifest.get(name) for name in _PINNED}
    yield Heading("Hashes")
    yield Code("\n".join(f"{name:23} {value}" for name, value in pinned.items() if value))
    out = f"exports/{contract.selection_id}"
    commands = (["export", path, *source, "--out", out], ["verify", out, *source])
    yield Heading("Reproduce")
    yield "The same traces give a manifest with the hashes above:"
    yield Code("\n".join(shlex.join(["traceeval", *command]) for command in commands), "sh")
