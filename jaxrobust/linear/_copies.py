"""Columns that repeat an earlier one, up to sign.

A descent treats copies alike, so it would split a coefficient among them. A concave penalty
charges more for the parts than for the whole, which makes that split a saddle or a poor minimum.
"""

import numpy as np

from jaxrobust.linear._loss import DesignLoss, GramLoss
from jaxrobust.linear._rows import RowLoss

_ROUNDING = 1e-12
# A copy's factor is multiplied by this, which keeps it out of the model and the working set. It is
# then stationary at its true factor too: its gradient is its original's, which is at most the
# slope of a concave penalty at zero.
_HANDICAP = 1e3


def without_copies(loss: GramLoss | DesignLoss | RowLoss, factors: np.ndarray) -> np.ndarray:
    """Give factors under which only the first of equal columns with equal factors can enter."""
    matrix = np.asarray(loss.gram if isinstance(loss, GramLoss) else loss.X)
    matrix = matrix.T if isinstance(loss, RowLoss) else matrix
    # einsum leaves the BLAS threads asleep. Woken, they would spin against XLA's.
    signature = np.abs(np.einsum("i,ij", np.sin(np.arange(1, len(matrix) + 1) ** 1.5), matrix))
    order = np.lexsort((signature, factors))
    left, right = order[:-1], order[1:]
    alike = signature[right] - signature[left] <= 1e-9 * signature[right]
    alike &= (factors[left] == factors[right]) & (factors[left] > 0)
    if not alike.any():
        return factors
    first, second = (matrix[:, side[alike]] for side in (left, right))
    if isinstance(loss, GramLoss):
        moments = np.asarray(loss.moments) / (np.abs(loss.moments).max() or 1)
        size = np.abs(first).max(0)
        first, second = (
            np.vstack([columns, size * moments[side[alike]]])
            for columns, side in ((first, left), (second, right))
        )
    gaps = np.minimum(np.abs(first - second).max(0), np.abs(first + second).max(0))
    alike[alike] = gaps <= _ROUNDING * np.abs(first).max(0)
    originals = np.minimum.reduceat(order, np.flatnonzero(np.append(True, ~alike)))
    handicapped = _HANDICAP * factors
    handicapped[originals] = factors[originals]
    return handicapped
