"""The gate's statistics, on seeded traffic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import fisher_exact

from benchmarks.gate import (
    conversations,
    drift_trials,
    false_failures,
    few_values,
    tail_sampled,
    trials,
    whole,
)
from traceeval.analyses.regression import PASSED, REGRESSION, TOO_FEW, Sample, fisher, verdicts


@given(*[st.integers(0, 300)] * 4)
def test_fisher_agrees_with_scipy(a, b, c, d):
    expected = fisher_exact([[c, d + 1], [a, b + 1]], alternative="greater").pvalue
    assert fisher(a / (a + b + 1), a + b + 1, c / (c + d + 1), c + d + 1) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (whole, whole),
        (few_values, few_values),
        (tail_sampled, tail_sampled),
        (tail_sampled, whole),
        (conversations, conversations),
    ],
)
def test_unchanged_traffic_seldom_fails(old, new):
    assert false_failures(old, new, 2000, 100) <= 0.05


@pytest.mark.parametrize("traffic", [whole, few_values, conversations])
def test_unchanged_traffic_seldom_drifts(traffic):
    assert false_failures(traffic, traffic, 2000, 100, drift_trials) <= 0.05


@pytest.mark.parametrize(
    ("factor", "tolerance", "verdict"),
    [(1.3, 0, REGRESSION), (1.3, 0.1, REGRESSION), (1.3, 0.4, PASSED), (1, 0, PASSED), (0.5, 0, PASSED)],
)
def test_only_a_rise_beyond_the_tolerance_fails(factor, tolerance, verdict):
    random = np.random.default_rng(1)
    old, new = whole(random, 20_000), whole(random, 20_000)
    assert verdicts(trials(old, new._replace(values=new.values * factor), tolerance)) == [verdict] * 3


def test_a_fixed_price_that_doubles_fails_though_nothing_lies_above_it():
    old = Sample.of(np.full(1000, 1.0), np.ones(1000))
    new = Sample.of(np.array([2.0] * 999 + [3.0]), np.ones(1000))
    assert verdicts(trials(old, new)) == [REGRESSION] * 3
    assert verdicts(trials(old, old)) == [PASSED] * 3


def test_a_quantile_passes_only_if_it_could_have_failed():
    random = np.random.default_rng(2)
    assert verdicts(trials(whole(random, 100), whole(random, 100))) == [PASSED, PASSED, TOO_FEW]
    assert verdicts(trials(whole(random, 10_000), whole(random, 4))) == [TOO_FEW] * 3
