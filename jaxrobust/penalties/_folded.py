"""The folded concave penalties, MCP and SCAD: the lasso near zero, and flat far from it."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrobust._checks import require
from jaxrobust.penalties._base import Parameter, Penalty, limit_product, require_positive
from jaxrobust.penalties._search import best_of


def _capped(size: Array, cap: Array) -> Array:
    """The minimum, with the derivative from the right where the two meet."""
    return jnp.where(size < cap, size, cap)


class MCP(Penalty):
    """The minimax concave penalty: ``λ|θ| - θ²/2γ`` up to ``|θ| = γλ``, then ``γλ²/2``.

    Args:
        gamma: The inverse of the concavity. Infinity gives the lasso.

    >>> print(MCP(gamma=3.0).prox([0.5, 2.0, 4.0], lam=1.0))
    [0.  1.5 4. ]
    """

    gamma: Parameter = 3.0
    singular, concave = False, True

    def check(self) -> Any:
        return require_positive("gamma", self.gamma)

    def profile(self, size: Array, lam: Array) -> Array:
        size = _capped(size, limit_product(self.gamma, lam))
        return size * (lam - size / (2 * self.gamma))

    def slope(self, size: Array, lam: Array) -> Array:
        slope = lam - size * (1 / self.gamma)
        return jnp.where(slope > 0, slope, 0)

    def shrink(self, size: Array, lam: Array, step: Array) -> Array:
        firm = jnp.clip((size - step * lam) / (1 - step / self.gamma), 0, size)
        hard = jnp.where(size > lam * jnp.sqrt(step * self.gamma), size, 0)
        return jnp.where(step < self.gamma, firm, hard)


class SCAD(Penalty):
    """The smoothly clipped absolute deviation (Fan and Li, 2001).

    Its slope is ``λ`` up to ``|θ| = λ``, and falls linearly to zero at ``|θ| = aλ``.

    Args:
        a: Where the penalty turns flat, in units of λ; above 2. Infinity gives the lasso.

    >>> print(SCAD(a=3.0).prox([0.5, 1.5, 2.5, 4.0], lam=1.0))
    [0.  0.5 2.  4. ]
    """

    a: Parameter = 3.7
    singular, concave = False, True

    def check(self) -> Any:
        return require("a", self.a, lambda a: a > 2, "greater than 2")

    def profile(self, size: Array, lam: Array) -> Array:
        linear = _capped(size, lam)
        return lam * linear + self._tail().profile(size - linear, lam)

    def slope(self, size: Array, lam: Array) -> Array:
        return self._tail().slope(size - _capped(size, lam), lam)

    def shrink(self, size: Array, lam: Array, step: Array) -> Array:
        inner = jnp.clip(size - step * lam, 0, lam)
        outer = lam + self._tail().shrink(jnp.maximum(size - lam, 0), lam, step)
        continuous = jnp.where(inner < lam, inner, outer)
        jumping = best_of(self.profile, size, lam, step, inner, outer)
        return jnp.where(step < self.a - 1, continuous, jumping)

    def _tail(self) -> MCP:
        """Beyond ``|θ| = λ``, SCAD is a shifted MCP."""
        return MCP(self.a - 1)
