"""The convex penalties: lasso, ridge and their mixture."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrobust._checks import require
from jaxrobust.penalties._base import Parameter, Penalty


class Lasso(Penalty):
    """The lasso, ``λ|θ|`` (Tibshirani, 1996).

    >>> print(Lasso().prox([-3.0, 0.5, 2.0], lam=1.0))
    [-2.  0.  1.]
    """

    singular, convex, concave = False, True, True

    def profile(self, size: Array, lam: Array) -> Array:
        return lam * size

    def shrink(self, size: Array, lam: Array, step: Array) -> Array:
        return jnp.maximum(size - step * lam, 0)


class Ridge(Penalty):
    """The ridge penalty, ``λθ²/2``.

    >>> print(Ridge().prox([-3.0, 0.5], lam=1.0))
    [-1.5   0.25]
    """

    singular, convex = False, True

    def profile(self, size: Array, lam: Array) -> Array:
        return lam * size**2 / 2

    def shrink(self, size: Array, lam: Array, step: Array) -> Array:
        return size / (1 + step * lam)


class ElasticNet(Penalty):
    """The elastic net, ``λ(r|θ| + (1 - r)θ²/2)``.

    Args:
        l1_ratio: The lasso's share ``r``, from 0 (ridge) to 1 (lasso).

    >>> print(ElasticNet(l1_ratio=0.5).prox([0.25, 2.0], lam=1.0))
    [0. 1.]
    """

    l1_ratio: Parameter = 0.5
    singular, convex = False, True

    def check(self) -> Any:
        return require("l1_ratio", self.l1_ratio, lambda r: (r >= 0) & (r <= 1), "between 0 and 1")

    def profile(self, size: Array, lam: Array) -> Array:
        return lam * (self.l1_ratio * size + (1 - self.l1_ratio) * size**2 / 2)

    def shrink(self, size: Array, lam: Array, step: Array) -> Array:
        thresholded = Lasso().shrink(size, lam * self.l1_ratio, step)
        return Ridge().shrink(thresholded, lam * (1 - self.l1_ratio), step)
