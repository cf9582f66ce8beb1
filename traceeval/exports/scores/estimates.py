"""A weighted mean from a stratified sample, with its 95% interval."""

from typing import NamedTuple

import numpy as np
import scipy

TAIL = 0.025
# One imagined record is split between the worst and the best score, with this share at the end that is being
# sought. With equal weights, a half gives Jeffreys' interval and 1 gives Clopper and Pearson's.
LEANING = 0.6


class Sample(NamedTuple):
    """The labelled records."""

    values: np.ndarray
    weights: np.ndarray
    strata: np.ndarray
    """Numbered from 0, with no gaps."""


class Estimate(NamedTuple):
    estimate: float
    low: float
    high: float


def estimate(sample: Sample, chosen: np.ndarray, scale: tuple[float, float], unseen: float = 0) -> Estimate:
    """Of the `chosen` records' group, whose scores lie within `scale`.

    `unseen` is the share of the group that is in strata with no label. It may have any score.
    """
    if not chosen.any():
        return Estimate(np.nan, np.nan, np.nan)
    (least, most), weights = scale, sample.weights * chosen
    weights = weights / weights.sum()
    mean = float(np.clip(weights @ sample.values, *scale))
    if least == most:
        return Estimate(mean, np.nan, np.nan)
    shares = sample._replace(values=(sample.values - least) / (most - least), weights=weights)
    low, high = _lower_limit(shares), 1 - _lower_limit(shares._replace(values=1 - shares.values))
    low, high = low * (1 - unseen), high * (1 - unseen) + unseen
    return Estimate(mean, min(mean, least + low * (most - least)), max(mean, least + high * (most - least)))


def _lower_limit(sample: Sample) -> float:
    """From the beta distribution that has the estimate's mean and variance. The weights add up to 1."""
    values, weights, strata = sample
    mean = weights @ values
    # The variance of a ratio, by linearisation. A stratum with one record varies around the whole's mean.
    errors, counts = weights * (values - mean), np.bincount(strata)
    centres = np.where(counts > 1, np.bincount(strata, errors) / counts, 0)
    variance = ((errors - centres[strata]) ** 2) @ (counts / np.maximum(counts - 1, 1))[strata]
    # Few records tell the variance poorly, so it is raised as for Student's t, up to that of pure 0s and 1s.
    freedom = np.maximum(counts - 1, 1)[np.unique(strata[weights > 0])].sum()
    raised = variance * (scipy.special.stdtrit(freedom, TAIL) / scipy.special.ndtri(TAIL)) ** 2
    variance = max(variance, min(raised, mean * (1 - mean) * (weights**2).sum()))
    # Without the imagined record, a heavy stratum that happens to have no failure would look certain.
    imagined = (weights**3).sum() / (weights**2).sum()
    centre = (mean + imagined * (1 - LEANING)) / (1 + imagined)
    variance += (weights**2).sum() * (mean - centre) ** 2
    variance += imagined**2 * (LEANING * centre**2 + (1 - LEANING) * (1 - centre) ** 2)
    size = centre * (1 - centre) * (1 + imagined) ** 2 / variance
    return float(scipy.special.betaincinv(centre * size, (1 - centre) * size, TAIL))
