"""Estimates and errors from counts ``[..., 3]`` of pairs: both +1, both -1, and different."""

from typing import Any, NamedTuple

import numpy as np
import scipy.stats

_UPPER_QUANTILE = 0.975
Z = float(scipy.stats.norm.ppf(_UPPER_QUANTILE))


class Estimate(NamedTuple):
    """A Monte Carlo estimate, its standard error, and the ends of its 95% interval."""

    value: Any
    se: Any
    low: Any
    high: Any

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=12):
            value, se, low, high = (np.array2string(np.asarray(field)) for field in self)
        return f"{value} ± {se} (95%: {low} to {high})"


def proportion(share: Any, trials: Any) -> Estimate:
    """Give Wilson's interval, and an error that is not zero when the share is 0 or 1."""
    padded = trials + Z**2
    centre = (share * trials + Z**2 / 2) / padded
    half = Z * np.sqrt(trials * share * (1 - share) + Z**2 / 4) / padded
    low, high = np.where(share > 0, centre - half, 0), np.where(share < 1, centre + half, 1)
    return Estimate(share, np.sqrt(centre * (1 - centre) / padded), low[()], high[()])


def normal(value: Any, se: Any, quantile: Any = Z) -> Estimate:
    """Give the symmetric interval of a covariance, which lies in [-1, 1]."""
    return Estimate(value, se, *(np.clip(value + side * quantile * se, -1, 1) for side in (-1, 1)))


def _split(counts: np.ndarray) -> tuple[Any, ...]:
    return (*np.moveaxis(counts.astype(float), -1, 0), counts.sum(-1).astype(float))


def _falling(x: Any, terms: int) -> Any:
    return np.prod([x - step for step in range(terms)], axis=0)


def flip_probability(counts: np.ndarray) -> Estimate:
    """Estimate the chance that the outputs differ."""
    _, _, differ, total = _split(counts)
    return proportion(differ / total, total)


def mean_output(counts: np.ndarray) -> tuple[Any, Any]:
    """Estimate the mean output without bias, and likewise the variance of that estimate."""
    plus, minus, _, total = _split(counts)
    mean = (plus - minus) / total
    return mean, ((plus + minus) / total - mean**2) / (total - 1)


def where_odd(odd: Any, flip: Estimate, general: Estimate) -> Estimate:
    """Give the covariance: ``1 - 2 · flip`` where the mean is known to be zero."""
    known = 1 - 2 * flip.value, 2 * flip.se, 1 - 2 * flip.high, 1 - 2 * flip.low
    return Estimate(*(np.where(odd, *pair)[()] for pair in zip(known, general, strict=True)))


def covariance(counts: np.ndarray, odd: Any) -> Estimate:
    """Estimate the covariance without bias. With the three chances a, c, d, it is ``4ac - d²``."""
    plus, minus, differ, total = _split(counts)
    value = (4 * plus * minus - _falling(differ, 2)) / _falling(total, 2)
    # The delta method, with two pairs added to each kind so that the error is never zero.
    a, c, d = ((count + 2) / (total + 6) for count in (plus, minus, differ))
    variance = 16 * a * c * (a + c) + 4 * d**3 - 4 * (4 * a * c - d**2) ** 2
    general = normal(value, np.sqrt(variance / (total - 1)))
    return where_odd(odd, flip_probability(counts), general)


def flip_noise(counts: np.ndarray) -> Any:
    """Estimate the variance of `flip_probability` without bias."""
    _, _, differ, total = _split(counts)
    return differ * (total - differ) / (total**2 * (total - 1))


def covariance_noise(counts: np.ndarray, odd: Any) -> Any:
    """Estimate the variance of `covariance` without bias, from one of the squared covariance."""
    plus, minus, differ, total = _split(counts)
    square = (
        16 * _falling(plus, 2) * _falling(minus, 2)
        - 8 * plus * minus * _falling(differ, 2)
        + _falling(differ, 4)
    ) / _falling(total, 4)
    return np.where(odd, 4 * flip_noise(counts), covariance(counts, odd).value ** 2 - square)


def student_quantile(draws: int) -> float:
    """Give the multiple of a mean's error that its 95% interval reaches."""
    return float(scipy.stats.t.ppf(_UPPER_QUANTILE, draws - 1))


def average(terms: np.ndarray, least_se: Any = 0) -> Estimate:
    """Estimate the mean of independent terms along the last axis."""
    draws = terms.shape[-1]
    se = np.maximum(terms.std(-1, ddof=1) / np.sqrt(draws), least_se)
    return normal(terms.mean(-1), se, student_quantile(draws))


def variance_terms(values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Give terms whose mean estimates the variance of the true values behind noisy ones."""
    draws = values.shape[-1]
    return (values - values.mean(-1, keepdims=True)) ** 2 * (draws / (draws - 1)) - noise
