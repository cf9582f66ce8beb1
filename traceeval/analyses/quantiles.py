"""Exact nearest-rank quantiles with distribution-free 95% intervals, from one query."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import lru_cache
from typing import Any

import ibis
import ibis.expr.types as ir
import numpy as np

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import engine_of
from traceeval.clickhouse.sql import MONEY
from traceeval.errors import TraceevalError

Level = str | float | Decimal | Fraction
Levels = Level | Sequence[Level]
Number = int | Decimal

EACH_TAIL = 0.025
Z = 1.959964
NEAR = 12  # ranks fetched around each normal approximation, which is within a few of the exact one
# A tail sampler keeps the far tail whole, so unseen traces are taken to be at most this share of a tail.
MOST_UNSEEN = 0.85
# Money sorts several times faster as 64-bit counts of 1e-12 dollars, which hold this much.
NARROW_MONEY_LIMIT = 9_000_000


def parse_level(level: Level) -> Fraction:
    """`p99`, `p99.9` or 0.99, as an exact fraction."""
    text = str(level).strip().lower()
    try:
        exact = level if isinstance(level, Fraction) else Fraction(Decimal(text.removeprefix("p")))
    except (InvalidOperation, ValueError, OverflowError):
        exact = Fraction(0)
    exact = exact / 100 if text.startswith("p") else exact
    if not 0 < exact < 1 or exact.denominator > 10**8:
        raise TraceevalError(f"{level!r} is not a quantile. Write it like p99, p99.9 or 0.99.")
    return exact


def parse_levels(levels: Levels) -> list[Fraction]:
    """One level or several, in order."""
    return sorted({parse_level(level) for level in ([levels] if isinstance(levels, Level) else levels)})


def level_name(level: Fraction) -> str:
    return f"p{(Decimal(level.numerator * 100) / level.denominator).normalize():f}"


def needed_for_interval(level: Fraction) -> int:
    """The fewest values that give this quantile an interval with both ends."""
    return math.ceil(math.log(EACH_TAIL) / math.log(max(level, 1 - level)))


def interval_ranks(n: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The ranks that each miss the true quantile at most 2.5% of the time; 0 or n + 1 for an open end."""
    low, high = np.array([_binomial_ends(int(each), level) for each in n], np.int64).reshape(-1, 2).T
    return low, high + 1


@lru_cache(maxsize=2**14)
def _binomial_ends(n: int, level: float) -> tuple[int, int]:
    """The binomial's 2.5% and 97.5% points. Importing SciPy for them would take longer than the query."""
    reach = int(8 * math.sqrt(n * level * (1 - level))) + 30  # beyond it, the chances add up to nothing
    counts = np.arange(max(int(n * level) - reach, 0), min(int(n * level) + reach, n) + 1)
    ratios = (n - counts[:-1]) / counts[1:] * level / (1 - level)  # of each count's chance to the one before
    logs = np.append(0, np.log(ratios).cumsum())
    reached = np.exp(logs - logs.max()).cumsum()
    low, high = counts[np.searchsorted(reached / reached[-1], [EACH_TAIL, 1 - EACH_TAIL])]
    return low, high


@dataclass(frozen=True)
class Quantile:
    """An end that is None is open. With no values, all three are."""

    value: Number | None = None
    low: Number | None = None
    high: Number | None = None


@dataclass
class Distribution:
    n: int
    mean: float | None
    max: Number | None
    quantiles: dict[Fraction, Quantile] = field(default_factory=dict)

    def evidence(self, level: Fraction) -> dict[str, Any]:
        """A threshold at this quantile, as a contract records it."""
        found = self.quantiles[level]
        return {
            "value": found.value,
            "quantile": level_name(level),
            "interval": [found.low, found.high],
            "n": self.n,
        }


@dataclass
class Group:
    keys: dict[str, Any]
    traces: int
    metrics: dict[str, Distribution]
    extras: dict[str, Any]


def distributions(
    rows: ir.Table,
    by: Mapping[str, ir.Value],
    metrics: Mapping[str, ir.NumericValue],
    levels: Sequence[Fraction],
    *,
    weight: ir.NumericValue | None = None,
    extras: Mapping[str, ir.Scalar] | None = None,
    narrow_money: bool = False,
) -> list[Group]:
    """Each metric's distribution in each group, in the order of the groups' keys with NULL last.

    `extras` are further aggregates of `rows` for the same pass. NULL values are left out of a metric.
    """
    aggregates = {"traces": rows.count()}
    aggregates |= {f"extra{n}": value for n, value in enumerate((extras or {}).values())}
    narrowed = [narrow_money and value.type().is_decimal() for value in metrics.values()]
    for n, value in enumerate(metrics.values()):
        known = ch.money_units(ch.not_null(value)) if narrowed[n] else ch.not_null(value)
        item = known if weight is None else ch.struct(value=known, weight=weight)
        aggregates[f"values{n}"] = item.collect(where=value.notnull()).sort()
    keys = [value.name(f"key{n}") for n, value in enumerate(by.values())]
    grouped = rows.aggregate(by=keys, **aggregates)

    columns = {name: grouped[name] for name in grouped.columns if not name.startswith("values")}
    for n in range(len(metrics)):
        summary = (_neighbourhoods if weight is None else _weighted)(grouped[f"values{n}"], levels)
        columns |= {f"{name}{n}": value for name, value in summary.items()}
    engine = engine_of(rows)
    found = engine.arrow(engine.to_sql(grouped.select(**columns)))

    read = _read_ranks if weight is None else _read_weighted
    summaries = [read(found, n, levels, narrowed[n]) for n in range(len(metrics))]
    plain = found.select([name for name in found.column_names if name.startswith(("key", "traces", "extra"))])
    groups = [
        Group(
            {name: row[f"key{n}"] for n, name in enumerate(by)},
            row["traces"],
            {name: summary[place] for name, summary in zip(metrics, summaries, strict=True)},
            {name: row[f"extra{n}"] for n, name in enumerate(extras or {})},
        )
        for place, row in enumerate(plain.to_pylist())
        if row["traces"]
    ]
    return sorted(groups, key=lambda group: [(key is None, key) for key in group.keys.values()])


def _neighbourhoods(ordered: ir.ArrayValue, levels: Sequence[Fraction]) -> dict[str, ir.Value]:
    """The sorted values near each quantile and its interval's ends, whose exact ranks SQL cannot find."""
    n = ch.size(ordered)
    centres = [(float(level), z * math.sqrt(level * (1 - level))) for level in levels for z in (0, -Z, Z)]
    firsts = ch.array_map(
        lambda level, spread: ch.to_integer(ibis.greatest(level * n + spread * n.sqrt() - NEAR // 2, 1)),
        *(ch.constants([centre[side] for centre in centres] or [0.5], "float64") for side in (0, 1)),
    )
    near = [ch.run_of(ordered, ch.element(firsts, place), NEAR) for place in range(1, len(centres) + 1)]
    is_money = ordered.type().value_type.is_decimal()
    return {
        "n": n,
        "mean": ch.array_mean(ordered if is_money else _floats(ordered)),
        "max": ch.element(ordered, -1),
        "firsts": firsts,
        "near": ibis.array(near).flatten() if near else firsts,
    }


def _floats(values: ir.ArrayValue) -> ir.ArrayValue:
    return ch.cast(values, "array<!float64>")


def _exact(value: Any, narrowed: bool) -> Any:
    return Decimal(value).scaleb(-MONEY.scale) if narrowed and value is not None else value


def _summaries(found: Any, metric: int, narrowed: bool) -> list[Distribution]:
    counts, means, largest = (found[f"{name}{metric}"].to_pylist() for name in ("n", "mean", "max"))
    unit = 10**MONEY.scale if narrowed else 1
    return [
        Distribution(n, mean / unit, _exact(most, narrowed)) if n else Distribution(0, None, None)
        for n, mean, most in zip(counts, means, largest, strict=True)
    ]


def _read_ranks(found: Any, metric: int, levels: Sequence[Fraction], narrowed: bool) -> list[Distribution]:
    summaries = _summaries(found, metric, narrowed)
    n = np.array([summary.n for summary in summaries], dtype=np.int64)
    if not levels or not summaries:
        return summaries
    ranks = np.stack(
        [
            rank
            for level in levels
            for rank in (-(-n * level.numerator // level.denominator), *interval_ranks(n, float(level)))
        ],
        axis=1,
    )
    firsts, near = (found[f"{name}{metric}"].combine_chunks().flatten() for name in ("firsts", "near"))
    places = np.arange(ranks.size) * NEAR + ranks.ravel() - firsts.to_numpy()
    picked = near.take(np.ma.masked_array(places, ((ranks < 1) | (ranks > n[:, None])).ravel()))
    values = iter(_exact(value, narrowed) for value in picked.to_pylist())
    for summary in summaries:
        summary.quantiles = {level: Quantile(next(values), next(values), next(values)) for level in levels}
    return summaries


def _weighted(ordered: ir.ArrayValue, levels: Sequence[Fraction]) -> dict[str, ir.Value]:
    """Estimates for the traffic before sampling, with Woodruff's interval."""
    values, weights = ch.field(ordered, "value"), ch.field(ordered, "weight")
    running = ch.running_sum(weights)
    squares = ch.running_sum(ch.array_map(lambda weight: weight * weight, weights))
    heaviest = ch.array_max(weights)
    total, all_squares = ch.element(running, -1), ch.element(squares, -1)

    def rank(share: Any) -> ir.IntegerValue:
        # The slack keeps float rounding from moving a rank that whole weights hit exactly.
        target = total * share * (1 - 1e-12)
        return ch.array_count(lambda weight: weight < target, running) + 1

    weighted_sum = ch.array_sum(ch.array_map(lambda value, weight: value * weight, _floats(values), weights))
    summary = {"n": ch.size(values), "mean": weighted_sum / total, "max": ch.element(values, -1)}
    for place, exact in enumerate(levels):
        level = float(exact)
        at = rank(level)
        # Towards either end, the estimate's own trace lies on the other side, and it may be a heavy one.
        down, up = (
            (below * (1 - level) ** 2 + (all_squares - below) * level**2) / (total * total)
            for below in (ch.element(squares, at - 1), ch.element(squares, at))
        )
        fall, rise = (side.sqrt() * Z + up / (2 * level * (1 - level)) for side in (down, up))
        # A thin control group often has no trace above a high quantile, so the variance misses them all.
        # So the upper end also allows for unseen traces of the heaviest weight, as a score interval does.
        unseen = heaviest / total * (Z * level) ** 2 / 2
        score = unseen + (unseen * unseen + up * Z**2).sqrt()
        rise = ibis.greatest(rise, ibis.least(score, MOST_UNSEEN * (1 - level)))
        summary[f"value{place}_"] = ch.element(values, at)
        summary[f"low{place}_"] = (fall < level).ifelse(ch.element(values, rank(level - fall)), None)
        summary[f"high{place}_"] = (rise < 1 - level).ifelse(ch.element(values, rank(level + rise)), None)
    return summary


def _read_weighted(found: Any, metric: int, levels: Sequence[Fraction], narrowed: bool) -> list[Distribution]:
    summaries = _summaries(found, metric, narrowed)
    for place, level in enumerate(levels):
        columns = (found[f"{name}{place}_{metric}"].to_pylist() for name in ("value", "low", "high"))
        for summary, *values in zip(summaries, *columns, strict=True):
            summary.quantiles[level] = Quantile(*(_exact(value, narrowed) for value in values if summary.n))
    return summaries
