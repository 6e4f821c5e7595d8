"""Scores of held-out rows. Each takes y as ``[K, n]`` and a stack of predictors ``[L, K, n]``."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrobust._checks import require_choice
from jaxrobust.linear._families import Family, Gaussian, Huber

# As in glmnet, probabilities count as at least this, so that one row cannot decide a deviance.
_LEAST_CHANCE = 1e-5
# The cap on Huber's deviance, in upper quartiles. Under normal errors it lies 5 deviations out.
_OUTLYING = 20


def row_deviances(
    family: Family, y: np.ndarray, eta: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Give each row's deviance. Huber's is capped, so that outliers cannot decide a choice."""
    deviance = family.deviance(y, eta)
    if not isinstance(family, Huber):
        return deviance
    options: Any = {"weights": weights, "method": "inverted_cdf", "keepdims": True}
    return np.minimum(deviance, _OUTLYING * np.quantile(deviance, 0.75 + 1e-12, -1, **options))


def _misclassified(family: Family, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    return (eta[:, 0] > 0) != y[0] if len(y) == 1 else eta.argmax(1) != y.argmax(0)


_ROW_LOSSES: dict[str, Callable[[Family, np.ndarray, np.ndarray], np.ndarray]] = {
    "mse": lambda family, y, eta: ((family.mean(eta) - y) ** 2).sum(1),
    "mae": lambda family, y, eta: np.abs(family.mean(eta) - y).sum(1),
    "misclassification": _misclassified,
}


def read_metric(metric: str | None, family: Family) -> str:
    """Give the metric's name, or the family's default."""
    if metric is None:
        return "mse" if isinstance(family, Gaussian) else "deviance"
    require_choice(
        "metric", metric, ["deviance", *_ROW_LOSSES, "auc"][: 5 if family.labelled else 3]
    )
    return metric


def score(
    metric: str, family: Family, y: np.ndarray, eta: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Give each model's score. An AUC is NaN if the rows are all of one class."""
    if metric == "deviance":
        losses = row_deviances(family, y, eta, weights)
        if family.labelled:
            losses = losses.clip(-2 * np.log1p(-_LEAST_CHANCE), -2 * np.log(_LEAST_CHANCE))
        return np.average(losses, axis=-1, weights=weights)
    if metric != "auc":
        return np.average(_ROW_LOSSES[metric](family, y, eta), axis=-1, weights=weights)
    scores = eta if len(y) == 1 else family.mean(eta)
    mixed = [k for k, members in enumerate(y) if 0 < members.sum() < len(members)]
    areas = [_area(scores[:, k], y[k], weights) for k in mixed]
    return np.mean(areas, axis=0) if areas else np.full(len(eta), np.nan)


def _area(scores: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give the chance that a positive row outscores a negative one; a tie counts as a half."""
    ups, downs, wins = weights * positive, weights * (1 - positive), 0
    for tie_break in positive, -positive:
        order = np.lexsort((np.broadcast_to(tie_break, scores.shape), scores))
        wins += (ups[order] * np.cumsum(downs[order], axis=-1)).sum(-1)
    return wins / (2 * ups.sum() * downs.sum())
