"""What the results that choose among a path's points share."""

from typing import Any

import numpy as np

from jaxrobust.linear._path import Path

# Scores that agree to this share are tied, so that rounding error does not break the tie.
_TIED = 1e-10


def lowest(path: Path, values: np.ndarray, allowed: np.ndarray) -> tuple[Any, ...]:
    """Give the index of the allowed point of least value. A tie goes to the greatest strength."""
    allowed = allowed & ~np.isnan(values) & (values < np.inf)
    if not allowed.any():
        raise ValueError(
            "No point can be selected: each failed to converge, has no finite score, or is ruled "
            "out. Try larger strengths, or Lasso() with a penalty on every column."
        )
    least = values[allowed].min()
    tied = allowed & (values <= least + _TIED * abs(np.nan_to_num(least)))
    return np.unravel_index(np.where(tied, path.lams, -1).argmax(), values.shape)


def describe(model: Path) -> str:
    """Describe one model in a line."""
    return f"{model.penalty!r} at lam={model.lams:.4g}, with {model.nonzero} non-zero"
