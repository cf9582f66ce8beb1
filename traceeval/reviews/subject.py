"""What a review is about: a contract, its export, how far that is verified, and the traffic behind it."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from traceeval.analyses.filters import OPERATORS, TOTAL, Rule
from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import parse_level
from traceeval.common.documents import plain_decimal
from traceeval.contracts.evidence import METRICS, before_thresholds, evidenced_thresholds, rule_of
from traceeval.contracts.model import Contract
from traceeval.contracts.shares import daily_shares
from traceeval.display.units import in_units
from traceeval.exports import Export
from traceeval.reviews.markup import joined, label
from traceeval.reviews.verdict import Verdict
from traceeval.snapshots.data import SnapshotData

NAMES = {LATENCY: "latency", TOTAL: "cost", COST: "cost"}


@dataclass(frozen=True)
class Threshold:
    """A derived threshold, and how it cuts the review's own window. None is not known."""

    entry: dict[str, Any]
    """Its evidence, which may be of another window."""
    n: int | None = None
    n_unknown: int | None = None
    share: float | None = None
    daily: tuple[float, ...] = ()

    @property
    def rule(self) -> Rule:
        return rule_of(self.entry)


@dataclass(frozen=True)
class Subject:
    contract: Contract
    folder: Path
    """Of the contract's other versions."""
    export: Export
    verdict: Verdict
    snapshot: SnapshotData | None
    """The contract's window, unless no source was read or it no longer gives the export."""

    @cached_property
    def traffic(self) -> Population | None:
        """The traces that pass every rule but the thresholds."""
        return before_thresholds(self.contract, self.snapshot) if self.snapshot else None

    @property
    def by(self) -> list[str]:
        rules = self.contract.rules.all_rules()
        return ["scenario"] if any(rule.column == "scenario" for rule in rules) else []

    @property
    def metrics(self) -> list[str]:
        """Those that the contract bounds, or else latency."""
        bounded = {rule.column for rule in self.contract.rules.all_rules()}
        return [metric for column, metric in METRICS.items() if column in bounded] or [LATENCY]

    def tail(self, metric: str) -> str:
        """The quantile of the metric's thresholds, if they share one above the median; else p95."""
        entries = [each.entry for each in self.thresholds if METRICS[each.rule.column] == metric]
        level, *others = {entry.get("quantile") or "p95" for entry in entries} or ["p95"]
        return "p95" if others or parse_level(level) <= 0.5 else level

    @property
    def moved(self) -> bool:
        """Whether the thresholds were derived on another window."""
        return self.contract.evidence.get("window") != self.contract.source_window.written()

    @cached_property
    def thresholds(self) -> list[Threshold]:
        entries = evidenced_thresholds(self.contract)
        if not (entries and self.traffic):
            return [Threshold(entry) if self.moved else _as_recorded(entry) for entry in entries]
        counted = self.traffic.aggregate("scenario", {"traces": self.traffic.rows.count()})
        sizes = dict(zip(counted.scenario, counted.traces, strict=True)) | {None: counted.traces.sum()}
        asked = [(entry.get("scenario"), entry["metric"], rule_of(entry).value) for entry in entries]
        found = []
        for entry, days in zip(entries, daily_shares(self.traffic, asked), strict=True):
            n = sum(day.n for day in days)
            share = sum(day.weight_above for day in days) / sum(day.weight for day in days) if n else None
            daily = tuple(day.weight_above / day.weight for day in days)
            found.append(Threshold(entry, n, int(sizes.get(entry.get("scenario"), 0)) - n, share, daily))
        return found


def _as_recorded(entry: dict[str, Any]) -> Threshold:
    daily = tuple(float(day["share_at_or_above"]) for day in entry.get("daily", ()))
    return Threshold(entry, entry["n"], entry.get("n_unknown"), float(entry["share_at_or_above"]), daily)


def said(rule: Rule) -> str:
    """As in `latency is at least 8 s`, masked."""
    values = [
        exactly(value, rule.column) for value in (rule.value if rule.operator == "in" else [rule.value])
    ]
    verb = "is" if rule.operator == "in" else OPERATORS[rule.operator]
    return f"{NAMES.get(rule.column, rule.column)} {verb} {joined(values, 'or')}"


def exactly(value: Any, column: str) -> str:
    """A rule's value with its unit, never rounded."""
    if isinstance(value, str | bool):
        return label(column, value) or str(value).lower()
    return (
        in_units(value, column, exact=True)
        if column.endswith(("_ms", "_usd"))
        else plain_decimal(Decimal(value))
    )


def without_folders(snapshot: SnapshotData) -> SnapshotData:
    """Its notes may name files of the source, and a review is sent round."""
    return replace(snapshot, notes=[re.sub(r"(?<![\w.:/])/[^,()]*/", "", note) for note in snapshot.notes])
