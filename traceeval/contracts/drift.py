"""Whether a contract's thresholds still mark the same share of new traffic."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import scipy

from traceeval.analyses import regression
from traceeval.analyses.gate import Verdicts, parse_tolerance, samples_of
from traceeval.analyses.metrics import as_list
from traceeval.analyses.population import Population
from traceeval.analyses.tables import percent, ratio
from traceeval.contracts.evidence import before_thresholds, evidenced_thresholds, rule_of
from traceeval.contracts.model import Contract, load_contract
from traceeval.contracts.rolling import priced_for
from traceeval.contracts.shares import Share, daily_shares
from traceeval.display.results import Result
from traceeval.errors import TraceevalError
from traceeval.snapshots.data import SnapshotData

TOLERANCE = 1.25
FITS, DRIFTED, NO_TRACES = "fits", "drifted", "no traces"
Entry = dict[str, Any]


class Drift(Result):
    """One row per threshold. It has drifted when the share changed beyond both chance and the tolerance."""

    def __init__(self, contract: Contract, snapshot: SnapshotData, tolerance: float | str) -> None:
        allowed = _ratio(tolerance)
        title, rows, pairs, notes = _shares(contract, snapshot)
        # Split between the thresholds, so that many of them raise no more false alarms than one.
        judged = [_judge(then, now, 0.05 / len(pairs), allowed) for then, now in pairs]
        rows = rows.join(pd.DataFrame(judged, columns=["share_low", "share_high", "verdict"]))
        self.ok = bool((rows.verdict == FITS).all())
        self.exit_code = 0 if self.ok else 1
        advice = [] if self.ok else ["Derive the contract again on new traffic; that makes its next version."]
        super().__init__(title, rows, notes + advice)

    def readable(self) -> pd.DataFrame:
        return self.rows.assign(
            **{name: self.rows[name].map(percent) for name in self.rows if "share" in name}
        )


class DriftGate(Verdicts):
    """The same shares, of which only a rise fails."""

    def __init__(self, contract: Contract, snapshot: SnapshotData, tolerance: float | str) -> None:
        allowed = _ratio(tolerance)
        title, rows, pairs, notes = _shares(contract, snapshot)
        trials = [regression.share_trial(a.value, a.size, b.value, b.size, allowed) for a, b in pairs]
        rows = rows.assign(
            relative=ratio(rows.share_now, rows.share_then) - 1,
            p_value=[trial.p_value for trial in trials],
            verdict=regression.verdicts(trials),
        )
        reading = f"A regression is a share that is over {allowed:g} times what it was, beyond chance."
        traces = [then.n for then, _ in pairs]
        super().__init__(title, rows, ["scenario", "metric"], traces, [reading, *notes])


def drift(
    snapshot: SnapshotData,
    contract: Contract | str | Path,
    tolerance: float | str = TOLERANCE,
    *,
    fail_on: str | None = None,
) -> Drift | DriftGate:
    """Whether the thresholds of a derived contract still fit this traffic.

    Args:
        contract: A contract that `derive` or `roll` made, or its path.
        tolerance: How far the share of traces past a threshold may change: a ratio, or such as "25%".
        fail_on: "higher" makes it a gate, which an improvement passes.

    Examples:
        >>> week.drift(week.derive("eval-slow", latency="p95")).ok
        True
    """
    if fail_on not in (None, "higher"):
        raise TraceevalError(f"`fail_on` is {fail_on!r}. Use 'higher', or leave it out.")
    contract = contract if isinstance(contract, Contract) else load_contract(contract)
    return (DriftGate if fail_on else Drift)(contract, snapshot, tolerance)


def _shares(
    contract: Contract, snapshot: SnapshotData
) -> tuple[str, pd.DataFrame, list[tuple[Share, Share]], list[str]]:
    """A title, a row for each threshold, its share then and now, and notes."""
    if not (entries := evidenced_thresholds(contract)):
        raise TraceevalError(
            f"{contract.title} has no `evidence` for its thresholds. Run `traceeval derive` or `roll`."
        )
    population = before_thresholds(contract, priced_for(contract, snapshot))
    daily = daily_shares(population, [(e.get("scenario"), e["metric"], rule_of(e).value) for e in entries])
    pairs = []
    for entry, days, repeats in zip(entries, daily, _design_effects(population, entries), strict=True):
        then, now = _then(entry), Share.over(days)
        pairs.append((replace(then, size=then.size / repeats), replace(now, size=now.size / repeats)))
    rows = pd.DataFrame(
        {
            "scenario": entry.get("scenario"),
            "metric": entry["metric"],
            "threshold": entry["value"],
            "share_then": then.value,
            "n": now.n,
            "share_now": now.value if now.n else None,
        }
        for entry, (then, now) in zip(entries, pairs, strict=True)
    )
    return f"Drift of {contract.title}, {snapshot.window}", rows, pairs, population.notes()


def _design_effects(population: Population, entries: list[Entry]) -> list[float]:
    """For each threshold. The evidence has no sessions, so those of the new traffic stand for both."""
    by = ["scenario"] if any("scenario" in entry for entry in entries) else []
    groups, _ = samples_of(population, by, as_list([entry["metric"] for entry in entries]))
    found = (groups.get((entry.get("scenario"),) if by else ()) for entry in entries)
    return [
        regression.design_effect([group[1][entry["metric"]]], float(rule_of(entry).value)) if group else 1
        for entry, group in zip(entries, found, strict=True)
    ]


def _ratio(tolerance: float | str) -> float:
    if str(tolerance).strip().endswith("%"):
        return 1 + parse_tolerance(tolerance)
    with suppress(ValueError, TypeError):
        if float(tolerance) >= 1:
            return float(tolerance)
    raise TraceevalError("The tolerance is a ratio of shares. Give 1 or more, such as 1.25, or write 25%.")


def _then(entry: Entry) -> Share:
    return Share(float(entry["share_at_or_above"]), entry["n"], float(entry.get("effective_n") or entry["n"]))


def _judge(then: Share, now: Share, alpha: float, allowed: float) -> tuple[float | None, float | None, str]:
    if not now.n:
        return None, None, NO_TRACES
    (low, high), (then_low, then_high) = _interval(now, alpha), _interval(then, alpha)
    rose = low > then_high and now.value > then.value * allowed
    fell = high < then_low and now.value < then.value / allowed
    return low, high, DRIFTED if rose or fell else FITS


def _interval(share: Share, alpha: float) -> tuple[float, float]:
    """Clopper and Pearson's."""
    hits, misses = share.value * share.size, (1 - share.value) * share.size
    low = scipy.special.betaincinv(hits, misses + 1, alpha / 2) if hits else 0.0
    high = scipy.special.betaincinv(hits + 1, misses, 1 - alpha / 2) if misses else 1.0
    return float(low), float(high)
