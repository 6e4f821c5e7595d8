"""A user's data on the solver's scale, and the way back from it."""

from typing import Any

import numpy as np

from jaxrobust.linear._direct import least_squares
from jaxrobust.linear._families import Gaussian, median, robust_spread
from jaxrobust.linear._loss import DesignLoss, GramLoss
from jaxrobust.linear._moments import CONSTANT, Totals, aligned, centre, spreads
from jaxrobust.linear._problem import Problem
from jaxrobust.linear._rows import RowLoss
from jaxrobust.linear._support import fit_columns, room_for

# A `RowLoss` is padded to multiples of these, so that data of a similar size shares its programs.
_COLUMN_STEP, _ROW_STEP = 8, 64


class Design:
    """The columns ``(X - mean) / scale``. One that is constant or left out has an infinite scale.

    A row without weight stays, as zeros, so that all resamples of the data have one shape.
    """

    loss: GramLoss | DesignLoss | RowLoss
    used: np.ndarray  # Whether each of the solver's coefficients takes part in the fit.
    y_centre: float
    variance: float
    response_scale: float

    def __init__(self, problem: Problem, weights: np.ndarray | None) -> None:
        if weights is not None:
            weights = weights / weights.max()
            weights /= weights.mean()
        self.problem, self.weights = problem, weights

    def _scale(self, mean: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Set the means and scales. Give the means that are left, and the mean squares."""
        problem = self.problem
        spread = spreads("X", problem.X, variances, self.weights, problem.names)
        constant = spread <= CONSTANT * np.abs(mean)
        unused = np.isinf(problem.factors) | constant & (problem.fit_intercept | (mean == 0))
        self.scale = np.where(unused, np.inf, np.where(problem.scaled & ~constant, spread, 1))
        self.mean = mean * problem.fit_intercept
        left = (mean - self.mean) / self.scale
        return left, np.where(unused, 1, (spread / self.scale) ** 2 + left**2)

    def lay_out(self, values: np.ndarray, extra: Any) -> np.ndarray:
        """Give the solver's coefficients their column's value, or ``extra`` if they have none."""
        raise NotImplementedError

    def matrix(self, columns: np.ndarray) -> np.ndarray:
        """Give the columns of X in this mask on the solver's scale, times the weights' roots."""
        matrix = self.problem.X[:, columns]
        if self.mean.any():
            matrix = centre(matrix, self.weights)[0]
        if self.weights is not None:
            matrix *= np.sqrt(self.weights)[:, None]
        return matrix / self.scale[columns]

    def unpenalized(self, mask: np.ndarray) -> np.ndarray:
        """Fit the coefficients in this mask alone."""
        raise NotImplementedError

    def restore(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the coefficients and the intercepts on the data's own scale."""
        coef = coef / self.scale
        return coef, self.y_centre - np.einsum("...j,j", coef, self.mean)


class SquaresDesign(Design):
    """Least squares, whose intercept follows from the means. ``totals`` is used up."""

    def __init__(self, problem: Problem, weights: np.ndarray | None, totals: Totals | None) -> None:
        super().__init__(problem, weights)
        X, y, weights = problem.X, problem.target[0][:, None], self.weights
        root = np.ones(len(X)) if weights is None else np.sqrt(weights)
        centred, (y_mean,), variances = centre(y, weights)
        (y_spread,) = spreads("y", y, variances, weights)
        centred = centred[:, 0] * (y_spread > CONSTANT * abs(y_mean))
        self.y_centre, self.variance = y_mean * problem.fit_intercept, variances[0]
        self.y = root * (centred + (y_mean - self.y_centre))
        self.response_scale = np.sqrt((self.y**2).mean())

        if problem.has_gram:
            gram, moments, mean = (totals or Totals.of(X, centred, weights)).covariances()
            left, diagonal = self._scale(mean, gram.diagonal())
            gram *= 1 / self.scale
            gram *= 1 / self.scale[:, None]
            if not problem.fit_intercept:
                gram += np.outer(left, left)
            self.loss = GramLoss(gram, moments / self.scale + left * y_mean, diagonal)  # type: ignore[arg-type]
        else:
            matrix, mean, variances = centre(X, weights)
            left, diagonal = self._scale(mean, variances)
            matrix *= 1 / self.scale
            if not problem.fit_intercept:
                matrix += left
            if weights is not None:
                matrix *= root[:, None]
            self.loss = DesignLoss(matrix, self.y, diagonal)  # type: ignore[arg-type]
        self.used = np.isfinite(self.scale)

    def lay_out(self, values: np.ndarray, extra: Any) -> np.ndarray:
        return values

    def unpenalized(self, mask: np.ndarray) -> np.ndarray:
        coef = np.zeros(len(mask))
        if mask.any():
            coef[mask] = least_squares(self.matrix(mask), self.y)[0]
        return coef


class RowDesign(Design):
    """Any other family. After X's columns come the intercept's, and then zeros."""

    loss: RowLoss

    def __init__(self, problem: Problem, weights: np.ndarray | None) -> None:
        super().__init__(problem, weights)
        (n, p), family, y = problem.X.shape, problem.family, problem.target
        step = max(_ROW_STEP, 2 ** (n.bit_length() - 5))
        rows, self.width = n + -n % step, p + 1 + -(p + 1) % _COLUMN_STEP
        X = aligned((self.width, rows))
        X[p:], X[:p, n:] = 0, 0
        matrix, mean, variances = centre(problem.X, self.weights, out=X[:p, :n].T)
        left, squares = self._scale(mean, variances)
        matrix *= 1 / self.scale
        if not problem.fit_intercept:
            matrix += left
        kept = np.isfinite(self.scale)
        # An intercept's column as large as the others leaves the mean eigenvalue alone.
        self.unit = np.sqrt(squares[kept].mean()) if kept.any() else 1.0
        X[p, :n] = self.unit * problem.fit_intercept
        shares = np.full(n, 1 / n) if self.weights is None else self.weights / n
        matrix[shares == 0] = 0

        stiffness = family.stiffness(y, shares)
        self.y_centre, self.variance = 0.0, 1.0
        self.response_scale = (np.sqrt((y**2 * shares).sum()) or 1) / np.sqrt(stiffness)
        if family.located:
            spreads("y", y.T, centre(y.T, self.weights)[2], self.weights)
            self.y_centre = median(y[0], shares) * problem.fit_intercept
            self.response_scale = robust_spread(y[0], shares)
            self.variance = self.response_scale**2
        offset = np.zeros_like(y) if problem.offset is None or family.located else problem.offset
        padded = (
            np.pad(part * (shares > 0), ((0, 0), (0, rows - n)))
            for part in (y - self.y_centre, offset, shares[None])
        )
        y, offset, shares = padded
        self.intercepts = np.tile(np.arange(self.width) == p, len(y)) & problem.fit_intercept
        self.used = self.lay_out(kept, False) | self.intercepts
        diagonal = stiffness * self.lay_out(squares, self.unit**2)
        self.loss = RowLoss(X, y, offset, shares[0], family, diagonal)  # type: ignore[arg-type]

    def lay_out(self, values: np.ndarray, extra: Any) -> np.ndarray:
        extras = np.broadcast_to(extra, self.width)[len(values) :]
        return np.tile(np.append(values, extras), len(self.problem.y))

    def unpenalized(self, mask: np.ndarray) -> np.ndarray:
        problem, start = self.problem, np.zeros(len(mask))
        if problem.fit_intercept:
            start[self.intercepts] = self.loss.intercept_guess() / self.unit
        exact = problem.offset is None and not problem.family.located
        if not mask.any() or (exact and np.array_equal(mask, self.intercepts)):
            return start
        return np.asarray(
            fit_columns(self.loss, mask, start, self.response_scale, room_for(mask))[0]
        )

    def restore(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p, runs = len(self.scale), coef.reshape(*coef.shape[:-1], -1, self.width)
        coef, intercept = super().restore(runs[..., :p])
        intercept += self.unit * runs[..., p]
        if len(self.problem.y) == 1:
            return coef[..., 0, :], intercept[..., 0]
        return coef, intercept - intercept.mean(-1, keepdims=True)


def standardize(
    problem: Problem, weights: np.ndarray | None, totals: Totals | None = None
) -> Design:
    """Put the problem, with these weights for its rows, on the solver's scale."""
    with np.errstate(all="ignore"):
        if isinstance(problem.family, Gaussian):
            return SquaresDesign(problem, weights, totals)
        return RowDesign(problem, weights)
