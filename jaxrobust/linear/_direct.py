"""The solutions that have a closed form: least squares, and ridge."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrobust._checks import is_traced
from jaxrobust._precision import matmul
from jaxrobust.linear._certificate import Points
from jaxrobust.linear._engine import Report, follow
from jaxrobust.linear._loss import DesignLoss, GramLoss, Loss
from jaxrobust.linear._task import Model, Task, check, set_up
from jaxrobust.penalties import Penalty, Ridge


@jax.jit
def least_squares(X: ArrayLike, y: ArrayLike, needed: ArrayLike = True) -> tuple[Array, Array]:
    """Give the fit of least norm and the rank of X; or zeros, at no cost, if not ``needed``."""
    X, y = jnp.asarray(X), jnp.asarray(y)
    norms = jnp.sqrt((X**2).sum(0))

    def fit(state: tuple[Array, Array]) -> tuple[Array, Array]:
        # On unit columns, the rank does not depend on each column's units. Tying X to the state
        # keeps the compiler from moving the decomposition out of the loop.
        scale = jnp.where(norms > 0, norms, 1) + state[0]
        left, values, right = jnp.linalg.svd(X / scale[None], full_matrices=False)
        kept = values > jnp.finfo(X.dtype).eps * (4 + len(values) ** 0.5) * values[0]
        coef = matmul(jnp.where(kept, matmul(y, left) / values, 0), right) / scale
        # Of all the exact fits, the one in the row space of X has the least norm.
        basis, _ = jnp.linalg.qr(right.T * scale[:, None])
        shortest = matmul(basis, jnp.where(kept, matmul(coef, basis), 0))
        rank = kept.sum(dtype=jnp.int32)
        coef = jnp.where(rank < (norms > 0).sum(dtype=jnp.int32), shortest, coef)
        return jnp.where(norms > 0, coef, 0), rank

    # Under vmap, lax.cond would run its branch even if no lane needs it.
    start = jnp.zeros_like(norms), jnp.int32(-1)
    return lax.while_loop(lambda state: needed & (state[1] < 0), fit, start)


@jax.jit
def with_unpenalized(loss: Loss, task: Task, points: Points, coef: ArrayLike) -> Points:
    """Put the unpenalised fit ``coef``, with its certificate, wherever the strength is zero."""
    zero, coef = task.ladder.lams == 0, jnp.asarray(coef)
    fit, _ = check(loss, task._replace(penalty=Ridge()), jnp.zeros(1, coef.dtype), coef[None])
    return Points(
        jnp.where(zero[:, None], fit.coef, points.coef),
        jnp.where(zero, fit.residual, points.residual),
        jnp.where(zero, fit.converged, points.converged),
    )


def ridge(
    loss: GramLoss | DesignLoss,
    model: Model,
    penalty: Penalty,
    lams: ArrayLike | None,
    report: Report | None = None,
) -> tuple[Task, Points]:
    """Solve ridge with equal factors: in closed form, unless that fails its certificate.

    It can fail where columns differ so much in scale that small eigenvalues are lost.
    """
    task, points = _ridge(loss, model, penalty, lams)
    if not is_traced(points) and np.asarray(points.converged).all():
        return task, points
    sound = points.converged.all()
    _, followed = follow(loss, model, penalty, jnp.where(sound, 0, task.ladder.lams), report)
    return task, jax.tree.map(partial(jnp.where, sound), points, followed)


@jax.jit
def _ridge(
    loss: GramLoss | DesignLoss, model: Model, penalty: Penalty, lams: ArrayLike | None
) -> tuple[Task, Points]:
    """Solve every strength from one eigendecomposition, with one step of refinement."""
    task, _ = set_up(loss, model, penalty, lams)
    lams = task.ladder.lams
    if isinstance(loss, GramLoss):
        solve = _shifted_solver(loss.gram, lams)
        coef = solve(loss.moments[None])
        coef -= solve(loss.gradient(coef) + lams[:, None] * coef)
    else:
        X, y = loss.X, loss.y[None]
        solve = _shifted_solver(matmul(X, X.T) / len(X), lams)
        dual = solve(y)
        coef = matmul(dual, X) / len(X)
        coef -= matmul(solve(matmul(coef, X.T) + lams[:, None] * dual - y), X) / len(X)
    points, _ = check(loss, task, lams, jnp.where(jnp.asarray(model.used)[None], coef, 0))
    # Zero strengths are padding, or are left to `least_squares`.
    return task, points._replace(converged=points.converged | (lams == 0))


def _shifted_solver(matrix: Array, lams: Array) -> Callable[[Array], Array]:
    """Give a function that solves ``(matrix + λ) x = row`` for each strength and its row."""
    values, vectors = jnp.linalg.eigh(matrix)
    # The null space adds nothing to the coefficients, except rounding error divided by λ.
    real = values > 4 * jnp.finfo(matrix.dtype).eps * values[-1]
    inverse = jnp.where(real[None], 1 / (values[None] + lams[:, None]), 0)
    return lambda rows: matmul(matmul(rows, vectors) * inverse, vectors.T)
