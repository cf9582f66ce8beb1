import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

from tests.analyses.roots import root, snapshot_of
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import (
    NARROW_MONEY_LIMIT,
    distributions,
    interval_ranks,
    level_name,
    needed_for_interval,
    parse_level,
)
from traceeval.clickhouse.embedded import local
from traceeval.errors import TraceevalError

LEVELS = [Fraction(n, 1000) for n in (1, 70, 280, 500, 550, 900, 950, 990, 999)]


@pytest.fixture
def measure(tmp_path):
    """The distribution of each list of values, from one query."""

    def run(samples, levels=LEVELS, weights=None):
        columns = {"g": np.repeat(range(len(samples)), [len(each) for each in samples])}
        columns |= {"v": np.concatenate(samples)} | ({"w": np.concatenate(weights)} if weights else {})
        pq.write_table(pa.table(columns), tmp_path / "values.parquet")
        rows = local().parquet([tmp_path / "values.parquet"])
        weight = rows.w.fill_null(1.0) if weights else None
        groups = distributions(rows, {"g": rows.g}, {"v": rows.v}, levels, weight=weight)
        return [group.metrics["v"] for group in groups]

    return run


def nearest_rank(values, level):
    return sorted(values)[math.ceil(level * len(values)) - 1]


@settings(max_examples=4)
@given(st.lists(st.lists(st.integers(0, 2**62), min_size=1, max_size=120), min_size=1, max_size=8))
def test_is_the_nearest_rank_and_weights_of_one_change_nothing(measure, samples):
    for weights in (None, [np.ones(len(each)) for each in samples]):
        for values, found in zip(samples, measure(samples, weights=weights), strict=True):
            assert [each.value for each in found.quantiles.values()] == [
                nearest_rank(values, p) for p in LEVELS
            ]
            assert (found.n, found.max) == (len(values), max(values))
            assert found.mean == pytest.approx(sum(values) / len(values))


def test_ranks_that_float_rounding_would_move(measure):
    for weights in (None, [np.ones(100)], [np.full(100, 0.1)]):
        (found,) = measure([range(1, 101)], weights=weights)
        assert [each.value for each in found.quantiles.values()] == [1, 7, 28, 50, 55, 90, 95, 99, 100]


def test_agrees_with_numpy_where_a_reservoir_would_estimate(measure):
    values = (np.random.default_rng(0).pareto(1.2, 200_003) * 1e6).astype(int)
    (found,) = measure([values])
    expected = np.quantile(values, [float(level) for level in LEVELS], method="inverted_cdf")
    assert [each.value for each in found.quantiles.values()] == list(expected)


def test_whole_weights_are_repeated_values(measure):
    random = np.random.default_rng(1)
    values, weights = random.integers(0, 10**6, 500), random.integers(1, 50, 500)
    (found,) = measure([values], weights=[weights.astype(float)])
    repeated = np.repeat(values, weights)
    assert [each.value for each in found.quantiles.values()] == [nearest_rank(repeated, p) for p in LEVELS]


@pytest.mark.parametrize("level", [1e-6, 0.001, 0.07, 0.5, 0.9, 0.95, 0.99, 0.999, 0.99999])
def test_interval_ranks_are_the_binomial_ones(level):
    n = np.unique([*range(1, 2000), *np.geomspace(2000, 10**7, 300).astype(int)])
    low, high = interval_ranks(n, level)
    assert (low == binom.ppf(0.025, n, level)).all()
    assert (high == binom.ppf(0.975, n, level) + 1).all()
    assert (binom.cdf(high - 1, n, level) - binom.cdf(low - 1, n, level) >= 0.95).all()


def test_the_query_returns_the_values_at_the_interval_ranks(measure):
    sizes = [*range(1, 400), 3687, 3688, 5000, 100_000]
    for n, found in zip(sizes, measure([np.arange(1, n + 1) for n in sizes]), strict=True):
        for level, quantile in found.quantiles.items():
            low, high = (int(rank[0]) for rank in interval_ranks(np.array([n]), float(level)))
            assert (quantile.low, quantile.high) == (low or None, high if high <= n else None)
            assert (None not in (quantile.low, quantile.high)) == (n >= needed_for_interval(level))


@pytest.mark.parametrize("n", [400, 1500])
def test_intervals_cover_a_heavy_tail(measure, n):
    random, levels, runs = np.random.default_rng(n), [Fraction(p, 100) for p in (50, 90, 99)], 1500
    found = measure(list(((1 + random.pareto(1.1, (runs, n))) * 1e6).astype(int)), levels)
    for level in levels:
        true = 1e6 * float(1 - level) ** (-1 / 1.1)
        covered = sum(each.quantiles[level].low <= true <= each.quantiles[level].high for each in found)
        # Fewer would happen once in a thousand simulations if coverage were exactly 95%.
        assert covered >= binom.ppf(0.001, runs, 0.95)


@pytest.mark.parametrize("largest", [1, NARROW_MONEY_LIMIT - 1, NARROW_MONEY_LIMIT, 9_300_000, 10**15])
@pytest.mark.parametrize("weight", [None, 2.0])
def test_amounts_stay_exact_at_any_size(largest, weight):
    amounts = [
        Decimal("0.000000000001"),
        Decimal("0.07"),
        largest - Decimal("0.000000000001"),
        Decimal(largest),
    ]
    week = snapshot_of([root(usd=each, sample_weight=weight) for each in [*amounts, None]])
    levels = [Fraction(n, 100) for n in (25, 50, 75, 99)]
    (group,) = Population.of(week).distributions(None, ["cost_usd"], levels)
    found = group.metrics["cost_usd"]
    assert [each.value for each in found.quantiles.values()] == amounts
    assert (found.n, found.max, found.mean) == (4, largest, pytest.approx(float(sum(amounts)) / 4))


def test_ibis_own_quantile_median_and_distinct_count_are_exact():
    roots = snapshot_of([root(ms) for ms in range(1, 101)]).roots
    latency = roots.end_to_end_latency_ms
    found = [each.execute() for each in (latency.quantile(0.99), latency.quantile(0.07), latency.median())]
    assert found == [99, 7, 50]
    assert "uniqExact" in local().to_sql(roots.aggregate(n=roots.trace_id.nunique()))


def test_levels_are_read_exactly():
    assert {parse_level(each) for each in ("p99.9", " P99.9", 0.999, Decimal("0.999"))} == {
        Fraction(999, 1000)
    }
    assert [level_name(parse_level(each)) for each in (0.5, "p99.9", 0.07)] == ["p50", "p99.9", "p7"]


@pytest.mark.parametrize("level", [0, 1, 99, "p100", "p", "nan", "inf", "fast", -0.5, "p1e-30"])
def test_a_level_that_is_no_quantile_is_refused(level):
    with pytest.raises(TraceevalError, match="not a quantile"):
        parse_level(level)
