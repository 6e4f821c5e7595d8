"""Scores of held-out rows. Each takes y as ``[K, n]`` and a stack of predictors ``[L, K, n]``."""

from collections.abc import Callable

import numpy as np

from jaxrobust._checks import require_choice
from jaxrobust.linear._families import Family, Gaussian

# As in glmnet, probabilities count as at least this, so that one row cannot decide a deviance.
_LEAST_CHANCE = 1e-5


def _deviance(family: Family, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    deviance = family.deviance(y, eta)
    if not family.labelled:
        return deviance
    return deviance.clip(-2 * np.log1p(-_LEAST_CHANCE), -2 * np.log(_LEAST_CHANCE))


def _misclassified(family: Family, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    return (eta[:, 0] > 0) != y[0] if len(y) == 1 else eta.argmax(1) != y.argmax(0)


_ROW_LOSSES: dict[str, Callable[[Family, np.ndarray, np.ndarray], np.ndarray]] = {
    "mse": lambda family, y, eta: ((family.mean(eta) - y) ** 2).sum(1),
    "mae": lambda family, y, eta: np.abs(family.mean(eta) - y).sum(1),
    "deviance": _deviance,
    "misclassification": _misclassified,
}


def read_metric(metric: str | None, family: Family) -> str:
    """Give the metric's name, or the family's default."""
    if metric is None:
        return "mse" if isinstance(family, Gaussian) else "deviance"
    require_choice("metric", metric, [*_ROW_LOSSES, "auc"][: 5 if family.labelled else 3])
    return metric


def score(
    metric: str, family: Family, y: np.ndarray, eta: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Give each model's score. An AUC is NaN if the rows are all of one class."""
    if metric != "auc":
        return np.einsum("li,i", _ROW_LOSSES[metric](family, y, eta), weights / weights.sum())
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
