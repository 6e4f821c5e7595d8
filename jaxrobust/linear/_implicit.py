"""Derivatives of a solution, from its stationarity on its support.

Off the support a coefficient stays at zero under a small change, so its derivative is zero. On
it, the implicit function theorem gives one linear system with the objective's Hessian.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from jaxrobust.linear._goal import Goal, Point
from jaxrobust.linear._groups import Groups
from jaxrobust.linear._rows import RowLoss
from jaxrobust.penalties import Penalty

_MAX_ITERATIONS = 2000


def differentiable(
    loss: RowLoss, penalty: Penalty, groups: Groups, lams: Array, used: Array, coef: Array
) -> Array:
    """Give the stationary point ``coef``, as a function of the loss, the penalty and ``lams``."""
    goal = lax.stop_gradient(Goal(penalty, groups, lams, groups.total(loss.diagonal), 0 * lams))
    active = used & ((groups.norm(coef) > 0) | ~goal.kinked())
    eps = float(jnp.finfo(coef.dtype).eps)

    def stationarity(at: Array) -> Array:
        # A norm has no derivative at zero, so there the penalty is evaluated just beside it.
        beside = at + jnp.where(groups.norm(coef) > 0, 0, jnp.where(active, eps**2, 1))
        slope = penalty.slope(groups.norm(beside), lams)
        pull = groups.rescale(beside, lambda c: jnp.where(c < 0, -slope, slope))
        return jnp.where(active, loss.gradient(jnp.where(active, at, 0)) + pull, at)

    def solve_linear(hessian: Callable[[Array], Array], rhs: Array) -> Array:
        local = lax.stop_gradient(loss).on(None)
        quadratic = local.quadratic_at(local.predictor(coef))
        diagonal = groups.share(groups.total(quadratic.diagonal))
        bend = goal.derivatives(Point(coef, jnp.zeros_like(coef)))[1].convex()
        shift = bend.map(lambda value: value + eps**0.55 * diagonal)

        def precondition(vector: Array) -> Array:
            if not local.forms_hessian:
                return vector / diagonal
            return jnp.where(active, quadratic.solve(active, shift, vector), vector)

        def system(vector: Array) -> Array:
            return hessian(vector) + eps * diagonal * vector

        return cg(system, rhs, tol=eps**0.8, maxiter=_MAX_ITERATIONS, M=precondition)[0]

    return lax.custom_root(stationarity, coef, lambda _, start: start, solve_linear)


@jax.jit
def differentiable_path(
    loss: RowLoss,
    penalty: Penalty,
    groups: Groups,
    lams: Array,
    factors: Array,
    used: Array,
    coef: Array,
) -> Array:
    """Do the same for each strength in turn."""

    def one(point: tuple[Array, Array]) -> Array:
        return differentiable(loss, penalty, groups, point[0] * factors, used, point[1])

    return lax.map(one, (lams, coef))
