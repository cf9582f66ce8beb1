"""Exact nearest-rank quantiles with distribution-free 95% intervals, from one query."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any

import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import ibis.expr.types as ir
import numpy as np
from scipy.special import bdtr

from traceeval.clickhouse import MONEY, agg, arrays, collect, const, fn, sql, struct, when
from traceeval.clickhouse.engine import Engine
from traceeval.clickhouse.layers import project
from traceeval.errors import TraceevalError

Level = str | float | Decimal | Fraction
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


def level_name(level: Fraction) -> str:
    return f"p{(Decimal(level.numerator * 100) / level.denominator).normalize():f}"


def needed_for_interval(level: Fraction) -> int:
    """The fewest values that give this quantile an interval with both ends."""
    return math.ceil(math.log(EACH_TAIL) / math.log(max(level, 1 - level)))


def interval_ranks(n: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The ranks that each miss the true quantile at most 2.5% of the time; 0 or n + 1 for an open end."""

    def binomial_quantile(probability: float, z: float) -> np.ndarray:
        # The normal approximation is within a few ranks; the exact distribution settles the rest.
        guess = np.floor(n * level + z * np.sqrt(n * level * (1 - level)))
        tried = np.clip(guess[:, None] + np.arange(-3, 5), 0, n[:, None])
        reached = bdtr(tried, n[:, None], level) >= probability
        return tried[np.arange(len(n)), reached.argmax(axis=1)].astype(np.int64)

    return binomial_quantile(EACH_TAIL, -Z), binomial_quantile(1 - EACH_TAIL, Z) + 1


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


@dataclass
class Group:
    keys: dict[str, Any]
    traces: int
    metrics: dict[str, Distribution]
    extras: dict[str, Any]


def distributions(
    engine: Engine,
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
    aggregates = {"traces": agg("count", type=dt.int64)}
    aggregates |= {f"extra{n}": value for n, value in enumerate((extras or {}).values())}
    narrowed = [narrow_money and value.type().is_decimal() for value in metrics.values()]
    for n, value in enumerate(metrics.values()):
        known = fn("assumeNotNull", value)
        known = fn("reinterpretAsInt64", known, type=dt.int64) if narrowed[n] else known
        item = known if weight is None else struct(value=known, weight=weight)
        aggregates[f"values{n}"] = fn("arraySort", collect(item, value.notnull()))
    keys = {f"key{n}": value.op() for n, value in enumerate(by.values())}
    grouped = ops.Aggregate(
        rows.op(), keys, {name: value.op() for name, value in aggregates.items()}
    ).to_expr()

    columns = {name: grouped[name] for name in grouped.columns if not name.startswith("values")}
    for n in range(len(metrics)):
        summary = (_neighbourhoods if weight is None else _weighted)(grouped[f"values{n}"], levels)
        columns |= {f"{name}{n}": value for name, value in summary.items()}
    found = engine.arrow(engine.to_sql(project(grouped, **columns)))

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


def _neighbourhoods(ordered: arrays.Array, levels: Sequence[Fraction]) -> dict[str, ir.Value]:
    """The sorted values near each quantile and its interval's ends, whose exact ranks SQL cannot find."""
    n = arrays.size(ordered)
    centres = [(float(level), z * math.sqrt(level * (1 - level))) for level in levels for z in (0, -Z, Z)]
    firsts = arrays.each(
        lambda level, spread: fn(
            "toInt64", fn("greatest", level * n + spread * fn("sqrt", n) - NEAR // 2, 1)
        ),
        *(sql(str([centre[side] for centre in centres] or [0.5]), "array<float64>") for side in (0, 1)),
    )
    ranks = fn("arrayFlatten", arrays.each(lambda first: fn("range", first, first + NEAR), firsts))
    is_money = ordered.type().value_type.is_decimal()
    return {
        "n": n,
        "mean": fn("arrayReduce", "avg", ordered) if is_money else fn("arrayAvg", _floats(ordered)),
        "max": arrays.element(ordered, -1),
        "firsts": firsts,
        "near": arrays.pick(ordered, ranks),
    }


def _floats(values: arrays.Array) -> arrays.Array:
    return fn("CAST", values, "Array(Float64)", type="array<float64>")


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


def _weighted(ordered: arrays.Array, levels: Sequence[Fraction]) -> dict[str, ir.Value]:
    """Estimates for the traffic before sampling, with Woodruff's interval."""
    values, weights = arrays.field(ordered, "value"), arrays.field(ordered, "weight")
    running = fn("arrayCumSum", weights)
    squares = fn("arrayCumSum", arrays.each(lambda weight: weight * weight, weights))
    heaviest = fn("arrayMax", weights, type="float64")
    total, all_squares = arrays.element(running, -1), arrays.element(squares, -1)

    def rank(share: Any) -> ir.IntegerValue:
        # The slack keeps float rounding from moving a rank that whole weights hit exactly.
        target = total * share * (1 - 1e-12)
        return arrays.count(lambda weight: weight < target, running) + 1

    weighted_sum = arrays.total(lambda value, weight: value * weight, _floats(values), weights)
    summary = {"n": arrays.size(values), "mean": weighted_sum / total, "max": arrays.element(values, -1)}
    for place, exact in enumerate(levels):
        level = float(exact)
        at = rank(const(level))
        # Towards either end, the estimate's own trace lies on the other side, and it may be a heavy one.
        down, up = (
            (below * (1 - level) ** 2 + (all_squares - below) * level**2) / (total * total)
            for below in (arrays.element(squares, at - 1), arrays.element(squares, at))
        )
        fall, rise = (fn("sqrt", side) * Z + up / (2 * level * (1 - level)) for side in (down, up))
        # A thin control group often has no trace above a high quantile, so the variance misses them all.
        # So the upper end also allows for unseen traces of the heaviest weight, as a score interval does.
        unseen = heaviest / total * (Z * level) ** 2 / 2
        score = unseen + fn("sqrt", unseen * unseen + up * Z**2)
        rise = fn("greatest", rise, fn("least", score, MOST_UNSEEN * (1 - level)))
        summary[f"value{place}_"] = arrays.element(values, at)
        summary[f"low{place}_"] = when(fall < level, arrays.element(values, rank(level - fall)), None)
        summary[f"high{place}_"] = when(rise < 1 - level, arrays.element(values, rank(level + rise)), None)
    return summary


def _read_weighted(found: Any, metric: int, levels: Sequence[Fraction], narrowed: bool) -> list[Distribution]:
    summaries = _summaries(found, metric, narrowed)
    for place, level in enumerate(levels):
        columns = (found[f"{name}{place}_{metric}"].to_pylist() for name in ("value", "low", "high"))
        for summary, *values in zip(summaries, *columns, strict=True):
            summary.quantiles[level] = Quantile(*(_exact(value, narrowed) for value in values if summary.n))
    return summaries
