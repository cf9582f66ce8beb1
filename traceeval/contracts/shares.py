"""How much of the traffic is at or above a threshold, day by day."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import ibis.expr.types as ir

from traceeval.analyses.filters import TOTAL, Rule, reaches_own_bound
from traceeval.analyses.metrics import COST
from traceeval.analyses.population import Population


def threshold_rule(metric: str, value: Decimal) -> Rule:
    return Rule(TOTAL if metric == COST else metric, "gte", value)


def at_least(
    population: Population, metric: str, value: Decimal | Mapping[str | None, Decimal]
) -> ir.BooleanValue:
    """The test of one threshold, or of one for each scenario. A scenario of None means all."""
    values = value if isinstance(value, Mapping) else {None: value}
    rules = [threshold_rule(metric, each) for each in values.values()]
    if None in values:
        return rules[0].test(population.rows, population.cost_states)
    return reaches_own_bound(population.rows, list(map(str, values)), rules, population.cost_states)


@dataclass(frozen=True)
class DayShare:
    """The traces of one day with a known value, and those at or above a threshold."""

    day: str
    n: int
    above: int
    weight: float
    weight_above: float
    squares: float
    squares_above: float


@dataclass(frozen=True)
class Share:
    value: float = 0
    n: int = 0
    size: float = 0
    """How many unweighted traces would give the share as exactly. If all weigh the same, it is `n`."""

    @staticmethod
    def over(days: Sequence[DayShare]) -> "Share":
        if not days:
            return Share()
        weight, above = sum(day.weight for day in days), sum(day.weight_above for day in days)
        squares, squares_above = sum(day.squares for day in days), sum(day.squares_above for day in days)
        share = above / weight
        variance = (squares_above * (1 - share) ** 2 + (squares - squares_above) * share**2) / weight**2
        size = share * (1 - share) / variance if variance > 0 and 0 < share < 1 else weight**2 / squares
        return Share(share, sum(day.n for day in days), size)


def share_evidence(days: Sequence[DayShare], weighted: bool) -> dict[str, Any]:
    """How a threshold held, as a contract records it."""
    share = Share.over(days)
    return {
        **({"effective_n": max(round(share.size), 1)} if weighted else {}),
        "share_at_or_above": _rounded(share.value),
        "daily": [
            {"day": day.day, "n": day.n, "share_at_or_above": _rounded(day.weight_above / day.weight)}
            for day in days
        ],
    }


def _rounded(share: float) -> Decimal:
    return Decimal(f"{share:.4g}")


def daily_shares(
    population: Population, thresholds: Sequence[tuple[str | None, str, Decimal]]
) -> list[list[DayShare]]:
    """For each (scenario, metric, value), how it held day by day. A scenario of None means all."""
    rows, weight = population.rows, population.weight
    by_scenario = any(scenario is not None for scenario, _, _ in thresholds)
    aggregates = {}
    names = list(dict.fromkeys(metric for _, metric, _ in thresholds))
    for metric in names:
        own = {scenario: value for scenario, name, value in thresholds if name == metric}
        known, above = population.metric(metric).notnull(), at_least(population, metric, own)
        for suffix, chosen in (("", known), ("_above", above)):
            count = aggregates[f"{metric} n{suffix}"] = rows.count(where=chosen)
            for part, value in (("weight", weight), ("squares", weight * weight)):
                aggregates[f"{metric} {part}{suffix}"] = (
                    value.sum(where=chosen) if population.weighted else count
                )
    keys = population.groups(["day", "scenario"] if by_scenario else ["day"])
    found: dict[str | None, list[dict[str, Any]]] = {}
    for row in sorted(
        population.snapshot.engine.rows(rows.group_by(**keys).aggregate(**aggregates)),
        key=lambda row: row["day"],
    ):
        found.setdefault(row.get("scenario"), []).append(row)
    parts = ("n", "n_above", "weight", "weight_above", "squares", "squares_above")
    return [
        [
            DayShare(row["day"], *(row[f"{metric} {part}"] for part in parts))
            for row in found.get(scenario, [])
            if row[f"{metric} n"]
        ]
        for scenario, metric, _ in thresholds
    ]
