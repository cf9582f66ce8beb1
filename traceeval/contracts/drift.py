"""Whether a contract's thresholds still mark the same share of new traffic."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from scipy.special import betaincinv

from traceeval.contracts.model import Contract, load_contract
from traceeval.contracts.rules import Rule, Where, parse_number
from traceeval.contracts.selection import Selection, prices_for
from traceeval.contracts.shares import DayShare, daily_shares, threshold_rule
from traceeval.display import Result
from traceeval.errors import TraceevalError
from traceeval.metrics import COST
from traceeval.population import Population
from traceeval.window import Moment

if TYPE_CHECKING:
    from traceeval.snapshot import Snapshot
    from traceeval.source import Source

TOLERANCE = 1.25
FITS, DRIFTED, NO_TRACES = "fits", "drifted", "no traces"


class Drift(Result):
    """One row per threshold. It has drifted when the share changed beyond both chance and the tolerance."""

    def __init__(self, contract: Contract, snapshot: "Snapshot", tolerance: float = TOLERANCE) -> None:
        if not tolerance >= 1:
            raise TraceevalError("The tolerance is a ratio of shares. Give 1 or more, such as 1.25.")
        if not (entries := evidenced_thresholds(contract)):
            raise TraceevalError(
                f"{contract.selection_id} has no `evidence` for its thresholds. Run `traceeval derive`."
            )
        priced = "estimated" in contract.cost_states and any(entry["metric"] == COST for entry in entries)
        if priced and contract.pricing_version != (snapshot.prices and snapshot.prices.version):
            raise TraceevalError(
                f"{contract.selection_id} and this snapshot price calls differently. Take the snapshot "
                f"with pricing={contract.pricing_version!r}."
            )
        derived_on = _without(contract.rules, {_rule(entry) for entry in entries})
        everyone = Selection(contract.changed(where=derived_on.written(), evidence=None), snapshot)
        population = Population(snapshot, everyone.traffic, contract.cost_states, snapshot.facts.weighted)
        daily = daily_shares(population, [(e.get("scenario"), e["metric"], _rule(e).value) for e in entries])
        # Split between the thresholds, so that many of them raise no more false alarms than one.
        alpha = 0.05 / len(entries)
        rows = pd.DataFrame(
            [_judge(entry, days, alpha, tolerance) for entry, days in zip(entries, daily, strict=True)]
        )
        self.ok = bool((rows.verdict == FITS).all())
        advice = [] if self.ok else ["Derive the contract again on new traffic; that makes its next version."]
        super().__init__(
            f"Drift of {contract.selection_id}, {snapshot.window}", rows, population.notes() + advice
        )


def drift_in_source(
    path: Path, source: "Source", since: Moment | None, until: Moment | None, tolerance: float
) -> Drift:
    """Drift under the contract's own price table, by default on the traffic after its window."""
    from traceeval.snapshot import take_snapshot

    contract = load_contract(path)
    prices = prices_for(contract, [path.parent, Path("contracts")])
    start = since or (None if until else contract.window.until)
    return Drift(contract, take_snapshot(source, start, until, prices), tolerance)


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
            (entry.get("scenario"), _rule(entry)) in stated
            and entry["n"] > 0
            and 0 <= entry["share_at_or_above"] <= 1
            for entry in entries
        )
    except (AttributeError, KeyError, TypeError, ValueError):  # `evidence` may hold anything
        return []
    return entries if holds else []


def _rule(entry: dict[str, Any]) -> Rule:
    return threshold_rule(entry["metric"], parse_number(entry["value"]))


def _without(where: Where, thresholds: set[Rule]) -> Where:
    """The rules that describe the population which the thresholds were derived on."""
    branches = tuple(_without(branch, thresholds) for branch in where.any_of)
    # Branches that `derive` made say no more than the scenarios, which a rule of their own lists.
    own = branches != where.any_of and all(
        rule.column == "scenario" for each in branches for rule in each.rules
    )
    kept = () if own else where.any_of
    return Where(tuple(rule for rule in where.rules if rule not in thresholds), kept)


def _judge(entry: dict[str, Any], days: list[DayShare], alpha: float, tolerance: float) -> dict[str, Any]:
    then = float(entry["share_at_or_above"])
    row = {
        "scenario": entry.get("scenario"),
        "metric": entry["metric"],
        "threshold": entry["value"],
        "share_then": then,
    }
    if not days:
        return row | {"n": 0, "share_now": None, "share_low": None, "share_high": None, "verdict": NO_TRACES}
    weight, above = sum(day.weight for day in days), sum(day.weight_above for day in days)
    squares, squares_above = sum(day.squares for day in days), sum(day.squares_above for day in days)
    now = above / weight
    variance = (squares_above * (1 - now) ** 2 + (squares - squares_above) * now**2) / weight**2
    # For traces that all weigh the same, this is their number.
    effective = now * (1 - now) / variance if variance > 0 and 0 < now < 1 else weight**2 / squares
    low, high = _share_interval(now, effective, alpha)
    then_low, then_high = _share_interval(then, entry["n"], alpha)
    drifted = (low > then_high and now > then * tolerance) or (high < then_low and now < then / tolerance)
    found = {"n": sum(day.n for day in days), "share_now": now, "share_low": low, "share_high": high}
    return row | found | {"verdict": DRIFTED if drifted else FITS}


def _share_interval(share: float, n: float, alpha: float) -> tuple[float, float]:
    """Clopper and Pearson's."""
    hits, misses = share * n, (1 - share) * n
    low = betaincinv(hits, misses + 1, alpha / 2) if hits else 0.0
    high = betaincinv(hits + 1, misses, 1 - alpha / 2) if misses else 1.0
    return float(low), float(high)
