"""The bridge penalty, a power of the coefficient's size."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrobust._checks import require
from jaxrobust.penalties._base import Parameter, Penalty
from jaxrobust.penalties._search import monotone_newton


def _scaled_power(scale: Array, size: Array, power: Array) -> Array:
    """Give ``scale · size^power``, taking ``0 · ∞`` as zero."""
    return scale * jnp.where((scale == 0) & (size == 0), 1, size) ** power


class Bridge(Penalty):
    """The bridge penalty, ``λ|θ|^q`` (Frank and Friedman, 1993).

    Args:
        q: The power, above 0. The penalty is sparse up to 1, and convex from 1.

    >>> print(Bridge(q=0.5).prox([1.4, 4.25], lam=1.0).round(4))
    [0. 4.]
    """

    q: Parameter = 0.5
    singular = True

    def check(self) -> Any:
        return require("q", self.q, lambda q: (q > 0) & (q < np.inf), "finite and greater than 0")

    @property
    def concave(self) -> Any:
        return self.q <= 1

    def profile(self, size: Array, lam: Array) -> Array:
        return lam * size**self.q

    def slope(self, size: Array, lam: Array) -> Array:
        return _scaled_power(lam * self.q, size, self.q - 1)

    def curvature(self, size: Array, lam: Array) -> Array:
        return _scaled_power(lam * self.q * (self.q - 1), size, self.q - 2)

    def shrink(self, size: Array, lam: Array, step: Array) -> Array:
        q, strength = self.q, step * lam
        moves = (strength < self.lam_max(size, jnp.ones_like(size))) & (size > 0) & (strength > 0)
        # With x = size · exp(u), stationarity reads exp(u) + exp(pull + (q - 1)u) = 1. That is
        # convex in u for every q, so Newton's method descends to its largest root.
        pull = jnp.where(moves, jnp.log(strength * q) + (q - 2) * jnp.log(size), -jnp.inf)

        def newton_step(u: Array) -> Array:
            force = jnp.exp(pull + (q - 1) * u)
            return u - (jnp.expm1(u) + force) / (jnp.exp(u) + (q - 1) * force)

        start = jnp.where(q > 1, jnp.minimum(0, -pull / (q - 1)), 0)
        root = size * jnp.exp(monotone_newton(newton_step, start, -1))
        return jnp.where(moves | (strength == 0), root, 0)

    def lam_max(self, gradient: Array, curvature: Array) -> Array:
        q = jnp.minimum(self.q, 1)
        size = gradient / curvature / (2 - q)
        return jnp.where(self.q > 1, jnp.inf, curvature * size * (2 * (1 - q) * size) ** (1 - q))

    def lam_unit(self, variance: Array) -> Array:
        return variance ** (1 - self.q / 2)
