"""One-sided tests for a gate: has a quantile risen by more than is allowed?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from traceeval.analyses.quantiles import EACH_TAIL

ALPHA = 0.02
"""The chance that any comparison of a gate fails on unchanged traffic. It leaves room under the promised 5%,
as ties and weights make the test inexact."""
NEAR = 10  # stored traces on each side of a cut
REGRESSION, PASSED, TOO_FEW, NOT_KNOWN = "regression", "passed", "too few traces", "not known"


class Sample(NamedTuple):
    """Values in rising order, and how many traces each stands for."""

    values: np.ndarray
    weights: np.ndarray
    sessions: np.ndarray
    """A number for each trace's session, or 0 if it has none."""

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray, sessions: np.ndarray | None = None) -> "Sample":
        """NaN is not known, and is left out."""
        order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
        sessions = np.zeros(len(values), np.uint64) if sessions is None else sessions
        return Sample(values[order], weights[order], sessions[order])

    def quantile(self, level: float) -> float:
        """By nearest rank, as `tails` takes it."""
        if not len(self.values):
            return math.nan
        running = self.weights.cumsum()
        return float(self.values[running.searchsorted(running[-1] * level * (1 - 1e-12))])


@dataclass(frozen=True)
class Trial:
    """One comparison. The default is one with no traces on a side."""

    p_value: float = 1
    least_p_value: float = 1
    """What the worst possible regression would give with this many traces."""
    has_enough: bool = False


def quantile_trial(old: Sample, new: Sample, level: float, tolerance: float) -> Trial:
    """Raise the old values by the tolerance, cut both sides at their joint quantile, and count above it."""
    if not (len(old.values) and len(new.values)):
        return Trial()
    old = old._replace(values=old.values + tolerance * np.abs(old.values))
    both = Sample.of(*map(np.concatenate, zip(old, new, strict=True)))
    cut, own = both.quantile(level), new.quantile(level)
    # Where many traces have one value, as with a fixed price, none may lie above the cut.
    takes_ties = cut == own and np.count_nonzero(both.values == cut) > 1

    def split(sample: Sample) -> list[np.ndarray]:
        return np.split(sample.weights, [sample.values.searchsorted(cut, "left" if takes_ties else "right")])

    pooled = split(both)
    share = pooled[1].sum() / both.weights.sum()

    def effective_size(sample: Sample) -> float:
        """How many unweighted traces would give the share as exactly."""
        lower, upper = split(sample)
        # A thin sample may have caught none of its heavy traces above the cut. So two of the heaviest
        # near it are added to each part, and the other side's weights count too.
        near = np.repeat(np.concatenate([lower[-NEAR:], upper[:NEAR]]).max(), 2)
        below, above = (
            max(_typical(np.concatenate([part, near])), _typical(joint))
            for part, joint in zip((lower, upper), pooled, strict=True)
        )
        return float(sample.weights.sum() / (above * (1 - share) + below * share))

    repeats = design_effect([old, new], cut if takes_ties else np.nextafter(cut, math.inf))
    sizes = effective_size(old) / repeats, effective_size(new) / repeats
    shares = [split(sample)[1].sum() / sample.weights.sum() for sample in (old, new)]
    has_risen = own > old.quantile(level)
    return Trial(
        fisher(shares[0], sizes[0], shares[1], sizes[1]) if has_risen else 1,
        _least_p_value(1 - level, *sizes),
        is_enough(1 - level, min(sizes)),
    )


def design_effect(sides: Sequence[Sample], cut: float) -> float:
    """How many traces tell as much as one independent trace about the share at or above a cut.

    The turns of a conversation are alike: one long session can fill a tail. This is the ratio of the
    cluster-robust variance to the plain one. Of two sides it is for their difference, so a session that
    is on both cancels out.
    """
    sessions = np.concatenate([side.sessions for side in sides])
    if not (known := sessions != 0).any():
        return 1
    parts = []
    for sign, side in zip((1, -1), sides, strict=False):
        weights, is_above = side.weights / side.weights.sum(), side.values >= cut
        parts.append(sign * weights * (is_above - np.average(is_above, weights=side.weights)))
    errors = np.concatenate(parts)
    sums = np.bincount(np.unique(sessions[known], return_inverse=True)[1], errors[known])
    together = sums @ sums + errors[~known] @ errors[~known]
    return max(float(together / (errors @ errors)), 1) if errors.any() else 1


def share_trial(old: float, old_size: float, new: float, new_size: float, ratio: float) -> Trial:
    """Whether a share is over `ratio` times what it was."""
    if not new_size or old * ratio >= 1:
        return Trial()
    # The same hits among fewer traces: the allowed share, and no surer than the old one.
    allowed, size = old * ratio, old_size / ratio
    return Trial(
        fisher(allowed, size, new, new_size),
        fisher(allowed, size, 1, new_size),
        is_enough(max(old, 1 / old_size), new_size),
    )


def is_enough(share: float, size: float) -> bool:
    """Whether a quantile with this share above it has a closed 95% interval."""
    return max(share, 1 - share) ** size <= EACH_TAIL


def fisher(old: float, old_size: float, new: float, new_size: float) -> float:
    """Fisher's exact test that the new share is the higher."""
    n_old, n_new = max(round(old_size), 1), max(round(new_size), 1)
    # Effective counts are not whole, so each is rounded against a finding.
    k_old, k_new = math.ceil(old * n_old - 1e-6), math.floor(new * n_new + 1e-6)
    hits = k_old + k_new
    counts = np.arange(k_new, min(hits, n_new) + 1)
    chances = _log_ways(n_new, counts) + _log_ways(n_old, hits - counts) - _log_ways(n_old + n_new, hits)
    return min(float(np.exp(chances).sum()), 1)


def verdicts(trials: Sequence[Trial]) -> list[str]:
    """By Holm's method, over the comparisons that could fail at all."""
    able = [place for place, trial in enumerate(trials) if trial.least_p_value <= ALPHA]
    bound = ALPHA / max(len(able), 1)
    found = [PASSED if trial.has_enough and trial.least_p_value <= bound else TOO_FEW for trial in trials]
    for rank, place in enumerate(sorted(able, key=lambda place: trials[place].p_value)):
        if trials[place].p_value > ALPHA / (len(able) - rank):
            break
        found[place] = REGRESSION
    return found


def _least_p_value(share: float, old_size: float, new_size: float) -> float:
    hits = share * (old_size + new_size)
    return fisher(max(hits - new_size, 0) / old_size, old_size, min(hits / new_size, 1), new_size)


def _typical(weights: np.ndarray) -> float:
    """The weight of the stored trace that stands for a typical real one."""
    return float(weights @ weights / weights.sum()) if len(weights) else 1


def _log_ways(n: int, k: np.ndarray | int) -> np.ndarray:
    return scipy.special.gammaln(n + 1) - scipy.special.gammaln(k + 1) - scipy.special.gammaln(n - k + 1)
