"""What a contract's thresholds rest on, and the traffic that they cut."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from traceeval import charts
from traceeval.analyses.filters import TOTAL, Rule, Where, parse_number
from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.population import Population
from traceeval.analyses.tables import interval_text, percent
from traceeval.analyses.tails import LEVELS, Tails
from traceeval.common.wording import listed
from traceeval.contracts.funnel import Funnel
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import Selection
from traceeval.contracts.shares import daily_shares, share_evidence, threshold_rule
from traceeval.display.results import UNKNOWN, Result
from traceeval.display.units import in_units
from traceeval.snapshots.data import SnapshotData

METRICS = {LATENCY: LATENCY, TOTAL: COST}
MAX_DAY_COLUMNS = 10


class Evidence(Result):
    """One row per threshold, as `derive` recorded it. The charts and the funnel are of the snapshot."""

    def __init__(self, contract: Contract, snapshot: SnapshotData | None = None) -> None:
        self.contract, self._snapshot = contract, snapshot
        self.entries = evidenced_thresholds(contract)
        if self.entries and snapshot and contract.evidence.get("window") != contract.source_window.written():
            self.entries = _measured_thresholds(contract, snapshot)  # the window was moved by hand
        rows = pd.DataFrame([_row(entry) for entry in self.entries]).dropna(axis=1, how="all")
        if self.entries:
            notes = ["The share is of the traces with a known value, at or above the threshold."]
            if "weighted" in contract.evidence:
                notes.append("The store was sampled, so these are weighted estimates.")
        else:
            notes = ["The contract has no evidence for its rules as they stand: they were set by hand."]
        if contract.evidence.get("rules_sha256") == contract.rules_sha256:
            notes += contract.evidence.get("notes", [])
        super().__init__(f"Thresholds of {contract.title}", rows, notes)

    @property
    def daily(self) -> Result:
        """The share at or above each threshold, by UTC day; for a long window, its range."""
        rows = []
        shares = [{day["day"]: day["share_at_or_above"] for day in e.get("daily", ())} for e in self.entries]
        days = sorted({day for own in shares for day in own})
        for entry, own in zip(self.entries, shares, strict=True):
            cells = {day[5:] if days[0][:4] == days[-1][:4] else day: own.get(day) for day in days}
            if len(days) > MAX_DAY_COLUMNS:
                cells = {
                    "lowest day": min(own.values(), default=None),
                    "highest day": max(own.values(), default=None),
                }
            subject = {"scenario": entry.get("scenario"), "metric": entry["metric"]}
            rows.append(subject | {day: percent(share and float(share)) for day, share in cells.items()})
        return Result(
            "Share at or above each threshold, by UTC day", pd.DataFrame(rows).dropna(axis=1, how="all")
        )

    @property
    def snapshot(self) -> SnapshotData:
        assert self._snapshot, "this needs a snapshot"
        return self._snapshot

    @property
    def funnel(self) -> Funnel:
        return Selection(self.contract, self.snapshot).funnel

    def chart(self, metric: str | None = None) -> "charts.Chart":
        """The thresholds on the distribution of the traces that pass every other rule."""
        bounded = {rule.column for rule in _bounds(self.contract.rules.all_rules())}
        metric = metric or (COST if bounded == {TOTAL} else LATENCY)
        by = (
            "scenario" if any(rule.column == "scenario" for rule in self.contract.rules.all_rules()) else None
        )
        tails = Tails(before_thresholds(self.contract, self.snapshot), by, [metric], LEVELS)
        return tails.chart(metric, self.contract)


def _row(entry: dict[str, Any]) -> dict[str, Any]:
    wanted = entry.get("wanted_traces")
    low, high = entry.get("interval", (None, None))
    counts = (entry.get(name) for name in ("n_partial", "n_unknown"))
    return {
        "scenario": entry.get("scenario"),
        "metric": entry["metric"],
        "threshold": in_units(rule_of(entry).value, entry["metric"], exact=True),
        "basis": entry.get("quantile") or (f"top {wanted}" if wanted else "fixed value"),
        "95% interval": interval_text(low, high, lambda end: in_units(end, entry["metric"]))
        if "interval" in entry
        else UNKNOWN,
        "n": entry["n"],
        **dict(zip(("n_partial", "n_unknown"), counts, strict=True)),
        "share": percent(float(entry["share_at_or_above"])),
    }


def evidenced_thresholds(contract: Contract) -> list[dict[str, Any]]:
    """The evidence for each threshold. There is none once a threshold was changed by hand."""
    where = contract.rules
    stated = {
        (part.scenario or where.scenario, rule) for part in (where, *where.any_of) for rule in part.rules
    }
    stated |= {(None, rule) for _, rule in stated}
    try:
        entries = list(contract.evidence["thresholds"])
        holds = all(
            (entry.get("scenario"), rule_of(entry)) in stated
            and entry["n"] > 0
            and 0 <= entry["share_at_or_above"] <= 1
            for entry in entries
        )
    except (AttributeError, KeyError, TypeError, ValueError):  # `evidence` may hold anything
        return []
    return entries if holds else []


def measured(contract: Contract, snapshot: SnapshotData) -> dict[str, Any]:
    """The evidence for a contract's rules as they stand."""
    summary = Selection(contract, snapshot).summary()
    entries = _measured_thresholds(contract, snapshot)
    before = {entry.get("scenario") for entry in evidenced_thresholds(contract)}
    if gone := sorted(filter(None, before - {entry.get("scenario") for entry in entries})):
        summary["notes"] = [f"This window has no trace to measure for {listed(gone)}."]
    return summary | ({"thresholds": entries} if entries else {})


def _measured_thresholds(contract: Contract, snapshot: SnapshotData) -> list[dict[str, Any]]:
    where = contract.rules
    stated = [(e.get("scenario"), e["metric"], rule_of(e).value) for e in evidenced_thresholds(contract)] or [
        (part.scenario or where.scenario, METRICS[rule.column], rule.value)
        for part in (where, *where.any_of)
        for rule in _bounds(part.rules)
    ]
    # Rules written by hand may bound one metric twice for the same traces, and then have no one share.
    is_mixed = len({scenario is None for scenario, _, _ in stated}) != 1
    if is_mixed or len({each[:2] for each in stated}) < len(stated):
        return []
    population = before_thresholds(contract, snapshot)
    return [
        ({"scenario": scenario} if scenario else {})
        | {"metric": metric, "value": value, "n": sum(day.n for day in days)}
        | share_evidence(days, population.weighted)
        for (scenario, metric, value), days in zip(stated, daily_shares(population, stated), strict=True)
        if days
    ]


def _bounds(rules: Iterable[Rule]) -> list[Rule]:
    return [rule for rule in rules if rule.operator == "gte" and rule.column in METRICS]


def rule_of(entry: dict[str, Any]) -> Rule:
    return threshold_rule(entry["metric"], parse_number(entry["value"]))


def before_thresholds(contract: Contract, snapshot: SnapshotData) -> Population:
    """The traffic before the derived rules or, lacking those, before the latency and cost bounds."""
    thresholds = {rule_of(entry) for entry in evidenced_thresholds(contract)} or set(
        _bounds(contract.rules.all_rules())
    )
    wider = contract.changed(where=_without(contract.rules, thresholds).written(), evidence=None)
    return Population(
        snapshot, Selection(wider, snapshot).traffic, contract.cost_states, snapshot.facts.weighted
    )


def _without(where: Where, thresholds: set[Rule]) -> Where:
    branches = tuple(_without(branch, thresholds) for branch in where.any_of)
    left = [rule for branch in branches for rule in branch.rules]
    if not all(branch.rules for branch in branches):
        branches = ()
    elif left and all(rule.column == "scenario" for rule in left):  # one test in place of hundreds
        branches = (Where((Rule("scenario", "in", tuple(name for rule in left for name in rule.value)),)),)
    return Where(tuple(rule for rule in where.rules if rule not in thresholds), branches)
