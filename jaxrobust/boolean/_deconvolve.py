"""The share of true values below a threshold, from estimates that each carry sampling noise."""

from collections.abc import Callable

import numpy as np

from jaxrobust.boolean._statistics import Estimate, proportion

_CELLS = 120
# Estimates closer than this share of their range count as one, which bounds the work.
_RESOLUTION = 1 / 600
# More steps sharpen separate peaks, and make the answer noisier.
_EM_STEPS = 100
_RESAMPLES = 100

LogLikelihood = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def share_below(
    values: np.ndarray, se: np.ndarray, noise: np.ndarray, delta: float, likelihood: LogLikelihood
) -> Estimate:
    """Fit the law of the true values as a mixture on a grid, and give its mass below ``delta``.

    EM starts from the estimates, shrunk until their variance is the true values'. One fit is
    lumpy, so the value is the mean over a bootstrap of the draws, which also gives the error.

    Args:
        values: One estimate a draw.
        se: Their standard errors.
        noise: Unbiased estimates of their sampling variances.
        delta: The threshold.
        likelihood: Maps columns of estimates and errors and a row of true values to log densities.
    """
    draws, low, span = len(values), values.min(), np.ptp(values)
    if not low <= delta < low + span:
        return proportion(float(delta >= low), draws)
    bins = np.rint([(values - low) / (span * _RESOLUTION), 8 * np.log(se)]).T
    _, group, sizes = np.unique(bins, axis=0, return_inverse=True, return_counts=True)
    values, se, noise = (np.bincount(group.ravel(), x) / sizes for x in (values, se, noise))

    # The threshold is an edge between cells, and belongs to the one below.
    width = span / _CELLS
    lowest = int(np.ceil((low - delta) / width))
    cells = lowest + np.arange(_CELLS + 2)
    atoms = np.clip(delta + (cells - 0.5) * width, low, low + span)
    log_density = likelihood(values[:, None], se[:, None], atoms[None])
    density = np.exp(np.maximum(log_density - log_density.max(1, keepdims=True), -300))

    resampled = np.random.default_rng(0).multinomial(draws, sizes / draws, _RESAMPLES)
    weights = np.vstack([sizes, resampled]) / draws
    mean = (weights @ values)[:, None]
    variance = (weights * (values - mean) ** 2).sum(1) * draws / (draws - 1)
    kept = np.sqrt(np.clip(1 - weights @ noise / np.maximum(variance, 1e-300), 0, 1))
    shrunk = mean + kept[:, None] * (values - mean)
    places = np.clip(np.ceil((shrunk - delta) / width).astype(int) - lowest, 0, len(cells) - 1)
    mass = np.array([np.bincount(*row, len(cells)) for row in zip(places, weights, strict=True)])
    previous = mass
    for step in range(_EM_STEPS):
        # Nesterov's momentum, on the logarithms: plain EM needs thousands of steps.
        ahead = mass * (mass / np.where(previous > 0, previous, 1)) ** (step / (step + 3))
        fitted = ahead * ((weights / (ahead @ density.T + 1e-300)) @ density)
        previous, mass = mass, np.maximum(fitted, 1e-30) * (mass > 0)

    shares = np.clip(mass[:, cells <= 0].sum(1), 0, 1)
    share, se = shares.mean(), shares.std()
    counted, (low, high) = proportion(share, draws), np.quantile(shares, [0.025, 0.975])
    low, high = min(counted.low, low), max(counted.high, high)
    return Estimate(share, max(se, counted.se), low, high)
