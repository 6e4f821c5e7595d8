"""Centre, scale and weight a user's data on the host, in float64, and keep the way back."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np

from jaxrobust._checks import require_finite
from jaxrobust.linear._loss import DesignLoss, GramLoss

# Rows are centred in blocks of about this many entries, which stay in cache for their product.
_BLOCK_ENTRIES = 2**17
# A column is constant if its spread is within rounding error of its mean.
_CONSTANT = 4 * np.finfo(float).eps
# The squares of spreads in this range are far from overflow and underflow.
_SMALLEST, _LARGEST = 1e-100, 1e100


@dataclasses.dataclass(frozen=True)
class Design:
    """Least squares on the solver's scale: ``root · (X - mean) / scale`` against ``y``.

    A column that is constant or left out has an infinite scale, which makes it zero.
    """

    X: np.ndarray
    y: np.ndarray
    root: np.ndarray | None
    mean: np.ndarray
    scale: np.ndarray
    y_mean: float
    variance: float
    loss: GramLoss | DesignLoss

    @classmethod
    def build(
        cls,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None,
        scaled: np.ndarray,
        excluded: np.ndarray,
        fit_intercept: bool,
        names: Sequence[Hashable] | None,
    ) -> Self:
        """Standardise the columns marked ``scaled``. Rows without weight are dropped."""
        given, root = X, None
        if weights is not None:
            if not weights.all():
                require_finite("X", X, names)
                X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
            weights = weights / weights.max()
            root = np.sqrt(weights / weights.mean())
        n, p = X.shape

        with np.errstate(all="ignore"):
            centred, (y_mean,), (variance,) = _centre(y[:, None], root)
            y_centred = centred[:, 0] * (np.sqrt(variance) > _CONSTANT * abs(y_mean))
            if p <= n:
                gram, moments, mean = _covariances(X, y_centred, root)
                variances = gram.diagonal()
            else:
                matrix, mean, variances = _centre(X, root)
            spread = np.sqrt(np.maximum(variances, 0))
        if not np.isfinite(spread).all():
            require_finite("X", given, names)
        _require_range("X", X, spread, names)
        _require_range("y", y[:, None], np.sqrt([variance]), None)

        constant = spread <= _CONSTANT * np.abs(mean)
        unused = excluded | (constant if fit_intercept else constant & (mean == 0))
        scale = np.where(unused, np.inf, np.where(scaled & ~constant, spread, 1))
        # Without an intercept, the means go back in.
        x_kept, y_kept = (0 * mean, 0.0) if fit_intercept else (mean / scale, y_mean)
        unit = np.ones(n) if root is None else root
        y = y_centred + y_kept * unit
        diagonal = np.where(unused, 1, (spread / scale) ** 2 + x_kept**2)
        loss: GramLoss | DesignLoss
        if p <= n:
            gram *= 1 / scale
            gram *= 1 / scale[:, None]
            if not fit_intercept:
                gram += np.outer(x_kept, x_kept)
            loss = GramLoss(gram, moments / scale + x_kept * y_kept, diagonal)  # type: ignore[arg-type]
        else:
            matrix *= 1 / scale
            if not fit_intercept:
                matrix += np.outer(unit, x_kept)
            loss = DesignLoss(matrix, y, diagonal)  # type: ignore[arg-type]
        return cls(X, y, root, mean * fit_intercept, scale, y_mean - y_kept, variance, loss)

    @property
    def used(self) -> np.ndarray:
        """Whether each column takes part in the fit."""
        return np.isfinite(self.scale)

    def matrix(self, columns: np.ndarray) -> np.ndarray:
        """Give these columns on the solver's scale."""
        matrix = self.X[:, columns]
        if self.mean.any():
            matrix = _centre(matrix, self.root)[0]
        elif self.root is not None:
            matrix *= self.root[:, None]
        return matrix / self.scale[columns]

    def is_tall(self) -> bool:
        """Tell whether the distinct rows outnumber the columns in use."""
        columns, seen = np.flatnonzero(self.used), set[bytes]()
        if len(self.X) <= len(columns):
            return False
        for start in range(0, len(self.X), len(columns) + 1):
            block = self.X[start : start + len(columns) + 1].take(columns, axis=1)
            seen.update(map(np.ndarray.tobytes, block + 0.0))  # Adding zero turns -0 into 0.
            if len(seen) > len(columns):
                return True
        return False

    def restore(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the coefficients and the intercepts on the data's own scale."""
        coef = coef / self.scale
        return coef, self.y_mean - np.einsum("...j,j", coef, self.mean)


def _pivot(X: np.ndarray) -> np.ndarray:
    """Give a typical value of each column. Taking it off makes a constant column exactly zero."""
    first, middle, last = X[0], X[len(X) // 2], X[-1]
    return np.maximum(np.minimum(first, middle), np.minimum(np.maximum(first, middle), last))


def _centre(X: np.ndarray, root: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the centred, weighted columns, and their means and variances."""
    pivot = _pivot(X)
    matrix = np.subtract(X, pivot, out=_aligned(X.shape))
    shift = matrix.mean(0) if root is None else root**2 @ matrix / len(X)
    matrix -= shift
    if root is not None:
        matrix *= root[:, None]
    return matrix, pivot + shift, np.einsum("ij,ij->j", matrix, matrix) / len(X)


def _covariances(
    X: np.ndarray, y: np.ndarray, root: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the covariances of X with itself and with a centred, weighted y; and the means of X."""
    n, p = X.shape
    unit = np.ones(n) if root is None else root
    pivot = _pivot(X)
    # Few rows with most of the weight can put the mean many deviations away from the pivot.
    if root is not None:
        pivot = X[root.argmax()]
    rows = max(_BLOCK_ENTRIES // p, 2 * p)
    gram, sums, sides = _aligned((p, p)), np.zeros((2, p)), np.stack([unit, y])
    for start in range(0, n, rows):
        block = X[start : start + rows] - pivot
        if root is not None:
            block *= root[start : start + rows, None]
        if start:
            gram += block.T @ block
        else:
            np.matmul(block.T, block, out=gram)
        sums += sides[:, start : start + rows] @ block
    shift, moments = sums / n
    gram *= 1 / n
    gram -= shift[:, None] * shift
    return gram, moments - shift * (unit @ y / n), pivot + shift


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Give an empty array on a 64-byte boundary, which JAX on a CPU uses without a copy."""
    size = shape[0] * shape[1]
    buffer = np.empty(size + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + size].reshape(shape)


def _require_range(
    name: str, X: np.ndarray, spread: np.ndarray, names: Sequence[Hashable] | None
) -> None:
    suspects = np.flatnonzero(~((spread > _SMALLEST) & (spread < _LARGEST)))
    if len(suspects) and (varies := (X[:, suspects] != X[0, suspects]).any(0)).any():
        column = int(suspects[varies][0])
        label = f"Column {column if names is None else repr(names[column])} of X"
        raise ValueError(
            f"{label if name == 'X' else name} varies on a scale outside {_SMALLEST:g} to "
            f"{_LARGEST:g}, whose squares float64 cannot be trusted with. Change its units."
        )
