"""A path to solve, set up once for every method of solving it."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrobust.linear._certificate import Criterion, Points, certify
from jaxrobust.linear._descent import Point
from jaxrobust.linear._loss import Loss
from jaxrobust.linear._strengths import CONVEX_STRIDE, GRID_SIZE, Ladder, grid_stride, top_strength
from jaxrobust.penalties import Penalty


class Model(NamedTuple):
    """All that a path depends on besides the loss, the penalty and its strengths."""

    factors: ArrayLike  # Finite: a column is left out by being zero.
    used: ArrayLike  # False for the zero columns.
    null_coef: ArrayLike  # The fit of the unpenalised columns alone.
    variance: ArrayLike  # Of the response.
    response_scale: ArrayLike  # Its root mean square, as the loss holds it.
    depth: ArrayLike  # Where a sparse penalty's default grid ends, as a share of λ_max.
    tol: ArrayLike


class Task(NamedTuple):
    """What stays fixed along a path. The loss is kept apart, since it is too large to copy."""

    penalty: Penalty
    factors: Array
    criterion: Criterion
    ladder: Ladder


class Origin(NamedTuple):
    """The null fit, the strength from which a path leaves it, and whether zeros can stay."""

    null: Point
    top: Array
    sparse: Array


def set_up(
    loss: Loss, model: Model, penalty: Penalty, lams: ArrayLike | None
) -> tuple[Task, Origin]:
    """Set up the path through the decreasing ``lams``, or through the default grid."""
    factors, used, null_coef, variance, response_scale, depth, tol = map(jnp.asarray, model)
    variance = jnp.where(variance > 0, variance, 1)
    penalty = penalty.for_response(variance)
    gradient = loss.gradient(null_coef)
    sizes = jnp.abs(gradient)
    largest = sizes.max(), (sizes / jnp.sqrt(loss.diagonal)).max()
    criterion = Criterion(tol, *largest, response_scale, jnp.minimum(factors.max(), 1))
    # When the null fit is exact, its gradient is rounding error, which must not set the grid.
    signal = sizes > criterion.floor(null_coef, loss.diagonal)
    diagonal = jnp.where(used, loss.diagonal, 0)
    top, sparse = top_strength(penalty, jnp.where(signal, gradient, 0), diagonal, factors, variance)
    stride = grid_stride(sparse, depth)
    if lams is None:
        lams = top * jnp.exp(-stride * jnp.arange(GRID_SIZE, dtype=top.dtype))
    ladder = Ladder.down_to(jnp.asarray(lams), top, CONVEX_STRIDE if penalty.convex else stride)
    return Task(penalty, factors, criterion, ladder), Origin(
        Point(null_coef, gradient), top, sparse
    )


def check(
    loss: Loss, task: Task, lams: Array, coef: Array, columns: Array | None = None
) -> tuple[Points, Array]:
    """Certify a stack of solutions that are zero outside ``columns``. Also give each gradient."""
    gradient = loss.gradient(coef, columns)
    if columns is not None:
        coef = jnp.zeros_like(gradient).at[:, columns].set(coef)
    certify_one = partial(certify, task.penalty, task.criterion, task.factors, loss.diagonal)
    return Points(coef, *jax.vmap(certify_one)(lams, coef, gradient)), gradient
