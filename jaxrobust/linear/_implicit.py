"""Derivatives of a solution, from its stationarity on its support.

Off the support a coefficient stays at zero under a small change, so its derivative is zero. On
it, the implicit function theorem gives one linear system with the objective's Hessian.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from jaxrobust.linear._descent import Method
from jaxrobust.linear._goal import Goal, Point
from jaxrobust.linear._groups import Groups
from jaxrobust.linear._rows import RowLoss
from jaxrobust.penalties import Penalty

_MAX_ITERATIONS = 2000


class Objective(NamedTuple):
    """All that a solution depends on, besides its strength."""

    loss: RowLoss
    penalty: Penalty
    groups: Groups
    factors: Array
    used: Array

    def stationarity(self, active: Array, lam: Array, coef: Array) -> Array:
        """Give the gradient on the active columns, and the coefficient itself on the others."""
        # A norm has no derivative at zero, so there the penalty is evaluated just beside it.
        nudge = jnp.where(active, float(jnp.finfo(coef.dtype).eps) ** 2, 1.0)
        beside = coef + jnp.where(self.groups.norm(lax.stop_gradient(coef)) > 0, 0, nudge)
        slope = self.penalty.slope(self.groups.norm(beside), lam * self.factors)
        pull = self.groups.rescale(beside, lambda c: jnp.where(c < 0, -slope, slope))
        return jnp.where(active, self.loss.gradient(jnp.where(active, coef, 0)) + pull, coef)


@jax.custom_jvp
def differentiable(objective: Objective, lams: Array, coef: Array) -> Array:
    """Give a stack of stationary points, as a function of the objective and the strengths."""
    return coef


@differentiable.defjvp
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (objective, lams, _), (d_objective, d_lams, _) = primals, tangents
    coef = differentiable(*primals)

    def change(point: tuple[Array, Array, Array]) -> Array:
        lam, d_lam, coef = point
        goal = Goal(
            objective.penalty, objective.groups, lam * objective.factors, 1 + 0 * coef, coef
        )
        active = objective.used & ((goal.groups.norm(coef) > 0) | ~goal.kinked())
        pushed = partial(Objective.stationarity, active=active, coef=coef)
        push = jax.jvp(lambda of, at: pushed(of, lam=at), (objective, lam), (d_objective, d_lam))[1]
        hessian = jax.linearize(partial(objective.stationarity, active, lam), coef)[1]
        solve = partial(_solve, objective.loss, goal, active, coef)
        return lax.custom_linear_solve(hessian, -push, solve, symmetric=True)

    return coef, lax.map(change, (lams, d_lams, coef))


def _solve(
    loss: RowLoss, goal: Goal, active: Array, coef: Array, hessian: Any, rhs: Array
) -> Array:
    """Solve by conjugate gradients, preconditioned with the engine's Newton system."""
    local, eps = loss.on(None), float(jnp.finfo(coef.dtype).eps)
    quadratic = local.quadratic_at(local.predictor(coef))
    diagonal = goal.groups.share(goal.groups.total(quadratic.diagonal))
    bend = goal.derivatives(Point(coef, 0 * coef))[1].convex()
    damping = Method(newton=True, damped=True).damping(coef.dtype) * diagonal
    shift = bend.map(lambda value: value + damping)

    def precondition(vector: Array) -> Array:
        if not local.forms_hessian:
            return vector / diagonal
        return jnp.where(active, quadratic.solve(active, shift, vector), vector)

    def system(vector: Array) -> Array:
        return hessian(vector) + eps * diagonal * vector

    return cg(system, rhs, tol=eps**0.8, maxiter=_MAX_ITERATIONS, M=precondition)[0]
