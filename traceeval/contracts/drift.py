"""Whether a contract's thresholds still mark the same share of new traffic."""

from pathlib import Path
from typing import Any

import pandas as pd
from scipy.special import betaincinv

from traceeval.analyses.metrics import COST
from traceeval.common.window import Moment
from traceeval.common.workspace import HERE
from traceeval.contracts.evidence import before_thresholds, evidenced_thresholds, rule_of
from traceeval.contracts.model import Contract, load_contract
from traceeval.contracts.shares import DayShare, daily_shares
from traceeval.display.results import Result
from traceeval.errors import TraceevalError
from traceeval.snapshots.data import SnapshotData
from traceeval.sources.source import TraceSource

TOLERANCE = 1.25
FITS, DRIFTED, NO_TRACES = "fits", "drifted", "no traces"


class Drift(Result):
    """One row per threshold. It has drifted when the share changed beyond both chance and the tolerance."""

    def __init__(self, contract: Contract, snapshot: SnapshotData, tolerance: float = TOLERANCE) -> None:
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
        population = before_thresholds(contract, snapshot)
        daily = daily_shares(
            population, [(e.get("scenario"), e["metric"], rule_of(e).value) for e in entries]
        )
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
    path: Path, source: TraceSource, since: Moment | None, until: Moment | None, tolerance: float
) -> Drift:
    """Drift under the contract's own price table, by default on the traffic after its window."""

    contract = load_contract(path)
    prices = contract.prices(path.parent, HERE.contracts)
    start = since or (None if until else contract.window.until)
    return Drift(contract, SnapshotData.take(source, start, until, prices), tolerance)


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
