"""Means, scales and covariances of a user's columns, on the host and in float64."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrobust._checks import require_finite

# Rows are centred in blocks of about this many entries, which stay in cache for their product.
_BLOCK_ENTRIES = 2**17
# A column is constant if its spread is within rounding error of its mean.
CONSTANT = 4 * np.finfo(float).eps
# The squares of spreads in this range are far from overflow and underflow.
_SMALLEST, _LARGEST = 1e-100, 1e100
# A variance found by subtraction is trusted down to this share of what it was subtracted from.
_TRUSTED = 1e-6


def aligned(shape: tuple[int, int]) -> np.ndarray:
    """Give an empty array on a 64-byte boundary, which JAX on a CPU uses without a copy."""
    size = shape[0] * shape[1]
    buffer = np.empty(size + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + size].reshape(shape)


def _pivot(X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Give a typical value of each column. Taking it off makes a constant column exactly zero."""
    # Few rows with most of the weight can put the mean many deviations away from any other row.
    if weights is not None:
        return X[weights.argmax()]
    first, middle, last = X[0], X[len(X) // 2], X[-1]
    return np.maximum(np.minimum(first, middle), np.minimum(np.maximum(first, middle), last))


def centre(
    X: np.ndarray, weights: np.ndarray | None, out: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the centred columns, and their means and variances. The weights have mean 1."""
    pivot, n = _pivot(X, weights), len(X)
    matrix = aligned(X.shape) if out is None else out
    rows = max(_BLOCK_ENTRIES // 4 // X.shape[1], 64)  # Short blocks make transposing faster.
    for start in range(0, n, rows):
        matrix[start : start + rows] = X[start : start + rows] - pivot
    # einsum leaves the BLAS threads asleep. Woken, they would spin against XLA's.
    shift = matrix.mean(0) if weights is None else np.einsum("i,ij", weights, matrix) / n
    matrix -= shift
    if weights is None:
        return matrix, pivot + shift, np.einsum("ij,ij->j", matrix, matrix) / n
    return matrix, pivot + shift, np.einsum("i,ij,ij->j", weights, matrix, matrix) / n


class Totals(NamedTuple):
    """Weighted sums of X, and of its products with itself and with y, about a pivot."""

    pivot: np.ndarray
    gram: np.ndarray
    sums: np.ndarray  # [2, p]: of X, and of X times y.
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, pivot: Any = None
    ) -> "Totals":
        """Sum over all rows. y should be centred."""
        n, p = X.shape
        pivot = _pivot(X, weights) if pivot is None else pivot
        root = np.ones(n) if weights is None else np.sqrt(weights)
        rows = max(_BLOCK_ENTRIES // p, 2 * p)
        gram, sums, sides = aligned((p, p)), np.zeros((2, p)), np.stack([root, root * y])
        for start in range(0, n, rows):
            block = X[start : start + rows] - pivot
            if weights is not None:
                block *= root[start : start + rows, None]
            if start:
                gram += block.T @ block
            else:
                np.matmul(block.T, block, out=gram)
            sums += sides[:, start : start + rows] @ block
        return cls(pivot, gram, sums, y, root if weights is None else weights)

    def without(self, X: np.ndarray, dropped: np.ndarray) -> "Totals | None":
        """Subtract the rows in this mask, or give None if too few digits would be left."""
        weights = np.where(dropped, 0, self.weights)
        if not dropped.any():
            return self._replace(gram=np.positive(self.gram, out=aligned(self.gram.shape)))
        part = self.of(X[dropped], self.y[dropped], self.weights[dropped], self.pivot)
        gram, sums = np.subtract(self.gram, part.gram, out=part.gram), self.sums - part.sums
        left = gram.diagonal() - sums[0] ** 2 / weights.sum()
        lost = np.flatnonzero(left < _TRUSTED * self.gram.diagonal())
        values = X[:, lost][~dropped]
        y_left = (weights * (self.y - np.average(self.y, weights=weights)) ** 2).sum()
        if (values != values[0]).any() or y_left < _TRUSTED * (self.weights * self.y**2).sum():
            return None
        # The lost columns are constant in the rows that are left.
        pivot = self.pivot.copy()
        pivot[lost], gram[lost], gram[:, lost], sums[:, lost] = values[0], 0, 0, 0
        return Totals(pivot, gram, sums, self.y, weights)

    def covariances(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the covariances of X with itself, in place, and with y; and the means of X."""
        weight, gram = self.weights.sum(), self.gram
        shift, moments = self.sums / weight
        gram *= 1 / weight
        gram -= shift[:, None] * shift
        return gram, moments - shift * ((self.weights * self.y).sum() / weight), self.pivot + shift


def spreads(
    name: str,
    X: np.ndarray,
    variances: np.ndarray,
    weights: np.ndarray | None,
    names: Sequence[Hashable] | None = None,
) -> np.ndarray:
    """Give standard deviations, and refuse the data if they cannot be trusted."""
    spread = np.sqrt(np.maximum(variances, 0))
    if not np.isfinite(spread).all():
        require_finite(name, X, names)
    suspects = np.flatnonzero(~((spread > _SMALLEST) & (spread < _LARGEST)))
    values = X[:, suspects] if weights is None else X[:, suspects][weights > 0]
    if (varies := (values != values[0]).any(0)).any():
        column = int(suspects[varies][0])
        label = f"Column {column if names is None else repr(names[column])} of X"
        raise ValueError(
            f"{label if name == 'X' else name} varies on a scale outside {_SMALLEST:g} to "
            f"{_LARGEST:g}, whose squares float64 cannot be trusted with. Change its units."
        )
    return spread


def is_tall(X: np.ndarray, used: np.ndarray) -> bool:
    """Tell whether the distinct rows outnumber the columns in use."""
    columns, seen = np.flatnonzero(used), set[bytes]()
    if len(X) <= len(columns):
        return False
    for start in range(0, len(X), len(columns) + 1):
        block = X[start : start + len(columns) + 1].take(columns, axis=1)
        seen.update(map(np.ndarray.tobytes, block + 0.0))  # Adding zero turns -0 into 0.
        if len(seen) > len(columns):
            return True
    return False
