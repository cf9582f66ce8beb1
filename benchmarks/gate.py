"""How often the gate fails unchanged traffic, and the smallest regression that it catches.

Run `python -m benchmarks.gate`. A gate here has 3 scenarios, 2 metrics and 3 quantiles, as by default.
"""

from collections.abc import Callable

import numpy as np

from traceeval.analyses.regression import (
    REGRESSION,
    Sample,
    Trial,
    design_effect,
    quantile_trial,
    share_trial,
    verdicts,
)

LEVELS = (0.5, 0.95, 0.99)
SERIES = 6
SIGMA = 0.6  # log-normal, with p99 four times the median
Draw = Callable[[np.random.Generator, int], Sample]
Test = Callable[[Sample, Sample], list[Trial]]


def whole(random: np.random.Generator, n: int) -> Sample:
    return Sample.of(np.ceil(random.lognormal(7, SIGMA, n)), np.ones(n))


def few_values(random: np.random.Generator, n: int) -> Sample:
    return Sample.of(random.choice([1.0, 2, 5, 9], n, p=[0.5, 0.45, 0.04, 0.01]), np.ones(n))


def tail_sampled(random: np.random.Generator, n: int) -> Sample:
    """The slowest 2% and the 1% that failed are kept, and one in 20 of the rest."""
    values = whole(random, n).values
    weights = np.where((values > 3760) | (random.random(n) < 0.01), 1.0, 20.0)
    kept = random.random(n) < 1 / weights
    return Sample.of(values[kept], weights[kept])


def conversations(random: np.random.Generator, n: int) -> Sample:
    """Sessions of 5 turns on average. Each has a size of its own, and grows with every turn."""
    session = (random.random(n) < 0.2).cumsum()
    turn = np.arange(n) - session.searchsorted(session)
    values = random.lognormal(7, 0.4, n)[session] * (1 + turn / 5) * random.lognormal(0, 0.2, n)
    return Sample.of(np.ceil(values), np.ones(n), random.integers(1, 2**63, n, np.uint64)[session])


def without_sessions(random: np.random.Generator, n: int) -> Sample:
    return Sample.of(*conversations(random, n)[:2])


def trials(old: Sample, new: Sample, tolerance: float = 0) -> list[Trial]:
    return [quantile_trial(old, new, level, tolerance) for level in LEVELS]


def drift_trials(old: Sample, new: Sample) -> list[Trial]:
    """A threshold at p95 of the old side, with no tolerance."""
    cut = old.quantile(0.95)
    repeats = design_effect([new], cut)
    then, now = ((np.mean(side.values >= cut), len(side.values) / repeats) for side in (old, new))
    return [share_trial(*then, *now, 1)]


def false_failures(old: Draw, new: Draw, n: int, runs: int, trials: Test = trials) -> float:
    random = np.random.default_rng(n)
    gates = ([t for _ in range(SERIES) for t in trials(old(random, n), new(random, n))] for _ in range(runs))
    return sum(REGRESSION in verdicts(gate) for gate in gates) / runs


def smallest_caught(n: int, runs: int) -> list[float]:
    """For each quantile, the rise in one series that fails it in 80% of runs."""
    random = np.random.default_rng(n)
    others = [Trial(1, 0, True)] * (SERIES * len(LEVELS) - 1)
    found = np.zeros((runs, len(LEVELS)))
    for run in range(runs):
        old, new = whole(random, n), whole(random, n)
        for place, level in enumerate(LEVELS):
            low, high = 0.0, 50 / n**0.5
            for _ in range(9):
                rise = (low + high) / 2
                trial = quantile_trial(old, new._replace(values=new.values * (1 + rise)), level, 0)
                low, high = (low, rise) if verdicts([trial, *others])[0] == REGRESSION else (rise, high)
            found[run, place] = high
    return list(np.quantile(found, 0.8, axis=0))


if __name__ == "__main__":
    cases = [(whole, whole, n) for n in (50, 1000)] + [(few_values, few_values, 1000)]
    cases += [(tail_sampled, tail_sampled, 5000), (tail_sampled, whole, 2000), (whole, tail_sampled, 2000)]
    cases += [(each, each, n) for each in (conversations, without_sessions) for n in (1000, 5000)]
    for old, new, n in cases:
        print(f"{old.__name__} against {new.__name__}, {n:,}: {false_failures(old, new, n, 1000):.1%} fail")
    print(f"whole against whole, 100,000: {false_failures(whole, whole, 100_000, 100):.1%} fail")
    for each in (whole, few_values, conversations):
        print(
            f"drift, {each.__name__}, 2,000: {false_failures(each, each, 2000, 1000, drift_trials):.1%} fail"
        )
    for n, runs in ((1000, 400), (100_000, 60)):
        print(f"{n:,} traces:", *(f"{rise:.1%}" for rise in smallest_caught(n, runs)))
