"""The strengths of a path: the default grid, and the rungs that lead down to any grid."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrobust.penalties import Penalty

GRID_SIZE = 100
# A penalty with no λ_max spans these multiples of the mean eigenvalue of XᵀX/n.
_RIDGE_TOP, _RIDGE_BOTTOM = 1e3, 1e-4
# The widest gap in log λ between two rungs. The default grids are all just finer than this.
_WIDEST_GAP = math.log(1 / 0.84)
_MOST_RUNGS_PER_GAP = 64


def top_strength(
    penalty: Penalty, gradient: Array, diagonal: Array, factors: Array, variance: Array
) -> tuple[Array, Array]:
    """Give the strength at which a path starts, and whether the penalty ever holds zeros.

    ``gradient`` is that of the null fit, and ``diagonal`` is zero for columns that are left out.
    """
    used = diagonal > 0
    sparse = jnp.isfinite(penalty.lam_max(jnp.ones_like(variance), jnp.ones_like(variance)))
    entries = penalty.lam_max(jnp.abs(gradient), jnp.where(used, diagonal, 1)) / factors
    lam_max = jnp.where(used & (factors > 0) & (gradient != 0), entries, 0).max()
    # At its very threshold, a penalty that jumps has two solutions. The margin picks zero.
    lam_max *= 1 + 256 * jnp.finfo(lam_max.dtype).eps
    mean_eigenvalue = diagonal.sum() / used.sum().astype(diagonal.dtype)
    top = jnp.where(sparse, lam_max, _RIDGE_TOP * mean_eigenvalue * penalty.lam_unit(variance))
    # With nothing to explain, every strength gives the null fit.
    return jnp.where(top > 0, top, 1), sparse


def default_grid(top: Array, sparse: Array, depth: Array) -> Array:
    """Give log-spaced strengths from ``top`` down; to ``depth`` times it for sparse penalties."""
    depth = jnp.where(sparse, depth, _RIDGE_BOTTOM / _RIDGE_TOP)
    return top * depth ** jnp.linspace(0, 1, GRID_SIZE, dtype=top.dtype)


class Ladder(NamedTuple):
    """Decreasing strengths, with log-spaced rungs wherever two are far apart.

    A non-convex path depends on the route taken, so even one strength is reached from the top.
    The rungs are computed on demand, which keeps their number out of every shape.
    """

    lams: Array
    spacings: Array
    positions: Array

    @classmethod
    def down_to(cls, lams: Array, top: Array) -> "Ladder":
        """Lay rungs from ``top`` through the decreasing ``lams``; zeros at the end get none."""
        above = jnp.minimum(jnp.append(top, lams[:-1]), top)
        gaps = jnp.where(lams > 0, jnp.maximum(jnp.log(above) - jnp.log(lams), 0), 0)
        counts = jnp.clip(jnp.ceil(gaps / _WIDEST_GAP), 1, _MOST_RUNGS_PER_GAP)
        rungs = jnp.where(lams > 0, counts, 0).astype(jnp.int32)
        return cls(lams, gaps / counts, jnp.cumsum(rungs, dtype=jnp.int32) - 1)

    @property
    def length(self) -> Array:
        return self.positions[-1] + 1

    def at(self, rungs: Array) -> tuple[Array, Array]:
        """Give each rung's strength, and its index in ``lams``: past the end if it has none."""
        index = jnp.searchsorted(self.positions[:-1], rungs, method="compare_all")
        ahead = self.positions[index] - rungs
        rise = self.spacings[index] * jnp.maximum(ahead, 0).astype(self.lams.dtype)
        return self.lams[index] * jnp.exp(rise), jnp.where(ahead == 0, index, len(self.lams))
