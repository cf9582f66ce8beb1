"""How surprising it is that a segment has so many of the tail's traces.

Evidence is in nats: chance gives that much with a probability of at most `exp(-evidence)`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy


def evidence(hits: Any, size: Any, other_hits: Any, other_size: Any) -> Any:
    """Half the G statistic of two proportions if the first is the higher, and else 0."""
    pooled = np.clip((hits + other_hits) / np.maximum(size + other_size, 1e-12), 1e-12, 1 - 1e-12)
    total = sum(
        scipy.special.rel_entr(np.maximum(k, 0), n * pooled)
        + scipy.special.rel_entr(np.maximum(n - k, 0), n * (1 - pooled))
        for k, n in ((hits, np.maximum(size, 1e-12)), (other_hits, np.maximum(other_size, 1e-12)))
    )
    return np.where(hits * other_size > other_hits * size, total, 0)


def effective(weights: np.ndarray, in_tail: np.ndarray) -> np.ndarray:
    """Weights scaled to add up to Kish's effective sample size, in the tail and outside it.

    A sampler keeps more of the tail than of the rest. As in a case-control study, that leaves odds ratios be.
    """
    scaled = weights.copy()
    for part in (in_tail, ~in_tail):
        if part.any():
            scaled[part] *= weights[part].sum() / (weights[part] ** 2).sum()
    return scaled


def clustered_evidence(
    inside: np.ndarray,
    outside: np.ndarray,
    in_tail: np.ndarray,
    weights: np.ndarray,
    clusters: Iterable[tuple[np.ndarray, float]],
) -> float:
    """The evidence when traces of one cluster, such as a user or an hour, are correlated.

    A segment of few clusters is then expected to stray, however many traces it has. That is the same as
    having fewer traces to compare it with. `clusters` are each trace's code, and the correlation.
    """
    shares = [weights * part / (weights @ part) for part in (inside, outside)]
    sizes = [
        min(1 / (share @ share), weights @ part)
        for share, part in zip(shares, (inside, outside), strict=True)
    ]
    contrast = shares[0] - shares[1]
    shared = sum(
        correlation * max(0, (np.bincount(codes, contrast) ** 2).sum() - contrast @ contrast)
        for codes, correlation in clusters
    )
    others = 1 / (1 / sizes[1] + shared)
    return float(evidence(sizes[0] * (shares[0] @ in_tail), sizes[0], others * (shares[1] @ in_tail), others))


def correlations(
    nestings: Iterable[Sequence[np.ndarray]], strata: np.ndarray, in_tail: np.ndarray, weights: np.ndarray
) -> list[tuple[np.ndarray, float]]:
    """What each kind of cluster adds to the correlation. A nesting lists kinds from the widest inwards."""
    found = []
    for nesting in nestings:
        wider = 0.0
        for codes in nesting:
            own = max(wider, _correlation(codes, strata, in_tail, weights))
            found.append((codes, own - wider))
            wider = own
    return found


def _correlation(codes: np.ndarray, strata: np.ndarray, in_tail: np.ndarray, weights: np.ndarray) -> float:
    """DerSimonian and Laird's estimate, pooled over the strata, each of which has its own rate."""
    excess = scale = 0.0
    overall = _sensitivity(weights @ in_tail / weights.sum())
    for stratum in np.unique(strata):
        own, hits, weight = (values[strata == stratum] for values in (codes, in_tail, weights))
        rate = weight @ hits / weight.sum()
        if hits.all() or not hits.any():
            continue
        totals, squares, residuals = (
            np.bincount(own, each) for each in (weight, weight**2, weight * (hits - rate))
        )
        seen = totals > 0
        sizes = totals[seen] ** 2 / squares[seen]
        spread = (residuals[seen] ** 2 / squares[seen]).sum() / (rate * (1 - rate))
        # A stratum with few traces in the tail, or few outside it, says little.
        say = rate * (1 - rate)
        excess += say * (spread - (len(sizes) - 1))
        pairs = sizes.sum() - sizes @ sizes / sizes.sum() - (len(sizes) - 1)
        scale += say * pairs * max(1, _sensitivity(rate) / overall)
    return float(np.clip(excess / scale, 0, 1)) if scale > 1e-6 else 0.0


def _sensitivity(rate: float) -> float:
    """Clusters that differ alike in speed are more correlated where more traces are in the tail.

    This is the factor under a probit model. It brings a slow segment's estimate back to the usual rate.
    """
    return float(np.exp(-(scipy.special.ndtri(rate) ** 2)) / (rate * (1 - rate)))
