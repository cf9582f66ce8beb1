"""From an answer of `why` to one of its traces, and to a contract that selects them."""

from collections.abc import Mapping
from typing import Any

from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.why import Why
from traceeval.analyses.why.findings import Finding, Segment
from traceeval.api.snapshot import Snapshot
from traceeval.contracts.model import Contract
from traceeval.display.hiding import Hider
from traceeval.display.kernel import say
from traceeval.errors import TraceevalError
from traceeval.workspace.session import in_scenario

THRESHOLDS = {LATENCY: "latency", COST: "cost"}


def example_of(why: Why) -> str | None:
    """A trace of the first segment, or else of the first step."""
    return next((ids[0] for ids in why.rows.trace_ids if ids), None)


def contract_for(why: Why, week: Snapshot, name: str, where: Mapping[str, Any] | None = None) -> Contract:
    """Selects the first scenario's tail, within its first segment that a contract can name."""
    finding = next((each for each in why.findings if each.n), None)
    if finding is None:
        raise TraceevalError("These traces have no tail, so there is nothing to select.")
    if why.metric not in THRESHOLDS:
        raise TraceevalError(f"A contract's threshold is of latency or cost, not of {why.metric}.")
    if Hider().cell("scenario", finding.key[0]) != finding.key[0]:
        raise TraceevalError("The scenario's name holds personal data, which a contract must not.")
    words, rules = why.words(), dict(where or {})
    if segment := _nameable(finding):
        rules |= segment.where
        say(f"It selects the tail of {words.group(finding.key)} {words.segment(segment.label)}.")
    else:
        say(f"It selects the whole tail of {words.group(finding.key)}, as it has no segment to name.")
    if segment and segment.since and segment.until:
        window = max(segment.since, week.window.since), min(segment.until, week.window.until)
        week = Snapshot.take(week.source, *window, week.prices)
    options: dict[str, Any] = {THRESHOLDS[why.metric]: finding.cut}
    return week.derive(name, where=in_scenario(rules, finding.key[0]), **options)  # type: ignore[arg-type]


def _nameable(finding: Finding) -> Segment | None:
    """A contract is shared as it is, so it names no user and no value that masking would hide."""
    for segment in finding.segments:
        is_public = segment.column != "user_id" and Hider().cell(*segment.label) == segment.value
        if is_public and (segment.where or segment.since):
            return segment
    return None
