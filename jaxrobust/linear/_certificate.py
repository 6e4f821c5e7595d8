"""The test that a point must pass to count as converged."""

import enum
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrobust._precision import matmul
from jaxrobust.penalties import Penalty

DEFAULT_TOL = 1e-5
# Where the penalty has a threshold, the residual is also held to this multiple of tol times it.
_THRESHOLD_MULTIPLE = 100
# Rounding errors in a gradient are taken to reach this many units in the last place.
_ROUNDING_UNITS = 4


class Status(enum.IntEnum):
    """How the solver left a point."""

    CONVERGED = 0
    """The residual is within the tolerance."""
    NOT_CONVERGED = 1
    """The solver ran out of iterations, or of precision."""
    INVALID = 2
    """A kernel was traced with NaN, ∞ or a value out of range. The coefficients are NaN."""
    INTERPOLATED = 3
    """`Path.at` drew a line between two converged points. There is no certificate."""
    SEPARATED = 4
    """No finite optimum lies this way: the coefficients are where the gradient became too small."""


class Criterion(NamedTuple):
    """The tolerance, and the sizes that it is relative to."""

    tol: Array
    null_gradient: Array
    unit_gradient: Array  # The same, were each column scaled to a curvature of 1.
    response_scale: Array
    factor: Array  # The largest penalty factor up to 1, so that small ones loosen nothing.

    def tolerance(self, penalty: Penalty, lam: Array, coef: Array, diagonal: Array) -> Array:
        """Give the largest violation that each column may have at the strength ``lam``."""
        threshold = penalty.slope(jnp.zeros_like(lam), self.factor * lam)
        scale = jnp.where(threshold > 0, _THRESHOLD_MULTIPLE * threshold, jnp.inf)
        scale = jnp.minimum(self.null_gradient, scale)
        # A column in large units must not loosen the test of the others.
        wanted = self.tol * jnp.minimum(scale, self.unit_gradient * jnp.sqrt(diagonal))
        return jnp.maximum(wanted, self.floor(coef, diagonal))

    def floor(self, coef: Array, diagonal: Array) -> Array:
        """Give the rounding error to expect in each column's gradient."""
        fit_scale = self.response_scale + jnp.sqrt(matmul(diagonal, coef**2))
        return _ROUNDING_UNITS * jnp.finfo(coef.dtype).eps * fit_scale * jnp.sqrt(diagonal)


class Points(NamedTuple):
    """Solutions with their certificates, one per strength."""

    coef: Array
    residual: Array
    converged: Array
