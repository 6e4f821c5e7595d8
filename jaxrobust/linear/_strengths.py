"""The strengths of a path: the default grid, and the rungs that lead down to any grid."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrobust.penalties import Penalty

GRID_SIZE = 100
# A penalty with no λ_max spans these multiples of the mean eigenvalue of XᵀX/n.
_RIDGE_TOP, _RIDGE_BOTTOM = 1e3, 1e-4
# Where a sparse penalty's default grid ends, as a share of λ_max.
TALL_DEPTH, WIDE_DEPTH = 1e-4, 1e-2
# The gap in log λ between rungs where the route does not matter. Wider gaps make worse guesses.
CONVEX_STRIDE = 0.17
# A gap between two of the caller's strengths gets rungs if it is wider than this many strides.
_WIDEST_GAP = 1.5
_MOST_RUNGS_PER_GAP = 200


def top_strength(
    penalty: Penalty,
    gradient: Array,
    bounds: Array,
    diagonal: Array,
    factors: Array,
    variance: Array,
) -> tuple[Array, Array]:
    """Give the strength at which a path starts, and whether the penalty ever holds zeros.

    ``gradient`` is each group's norm at the null fit, and ``bounds`` its curvature. ``diagonal``
    is each column's curvature, or zero if it is left out.
    """
    used = diagonal > 0
    sparse = jnp.isfinite(penalty.lam_max(jnp.ones_like(variance), jnp.ones_like(variance)))
    entries = penalty.lam_max(gradient, bounds) / factors
    lam_max = jnp.where(used & (factors > 0) & (gradient != 0), entries, 0).max()
    # At its very threshold, a penalty that jumps has two solutions. The margin picks zero.
    lam_max *= 1 + 256 * jnp.finfo(lam_max.dtype).eps
    mean_eigenvalue = diagonal.sum() / used.sum().astype(diagonal.dtype)
    typical_factor = jnp.exp(jnp.log(factors).mean(where=factors > 0))
    ridge_top = _RIDGE_TOP * mean_eigenvalue * penalty.lam_unit(variance) / typical_factor
    top = jnp.where(sparse, lam_max, ridge_top)
    # With nothing to explain, every strength gives the null fit.
    return jnp.where(top > 0, top, 1), sparse


def grid_stride(sparse: Array, depth: Array) -> Array:
    """Give the default grid's gap in log λ; a sparse penalty's ends at ``depth`` times its top."""
    return -jnp.log(jnp.where(sparse, depth, _RIDGE_BOTTOM / _RIDGE_TOP)) / (GRID_SIZE - 1)


class Ladder(NamedTuple):
    """Decreasing strengths, with rungs wherever two are far apart.

    A non-convex path depends on the route taken, so even one strength is reached from the top,
    by way of the default grid's points. The rungs lie at whole strides below the top. They are
    computed on demand, which keeps their number out of every shape.
    """

    lams: Array
    lowest: Array  # The last rung before each strength.
    positions: Array
    stride: Array

    @classmethod
    def down_to(cls, lams: Array, top: Array, stride: ArrayLike) -> "Ladder":
        """Lay rungs from ``top`` through the decreasing ``lams``; zeros at the end get none."""
        stride = jnp.asarray(stride, lams.dtype)
        ends = jnp.maximum((jnp.log(top) - jnp.log(lams)) / stride, -1)
        starts = jnp.append(-jnp.ones_like(top), ends[:-1])
        first = jnp.floor(starts + 1.01)
        counts = jnp.minimum(jnp.ceil(ends - 0.01) - first, _MOST_RUNGS_PER_GAP)
        counts = jnp.where(ends - starts > _WIDEST_GAP, counts, 0)
        rungs = jnp.where(lams > 0, counts + 1, 0).astype(jnp.int32)
        lowest = top * jnp.exp(-stride * (first + counts - 1))
        return cls(lams, lowest, jnp.cumsum(rungs, dtype=jnp.int32) - 1, stride)

    @property
    def length(self) -> Array:
        return self.positions[-1] + 1

    def at(self, rungs: Array) -> tuple[Array, Array]:
        """Give each rung's strength, and its index in ``lams``: past the end if it has none."""
        index = jnp.searchsorted(self.positions[:-1], rungs, method="compare_all")
        ahead = self.positions[index] - rungs
        between = self.lowest[index] * jnp.exp(self.stride * (ahead - 1).astype(self.lams.dtype))
        lams = jnp.where(ahead > 0, between, self.lams[index])
        return lams, jnp.where(ahead == 0, index, len(self.lams))
