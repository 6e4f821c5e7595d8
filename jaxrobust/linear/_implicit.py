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

    def goal(self, lam: Array) -> Goal:
        ones = jnp.ones_like(self.factors)
        return Goal(self.penalty, self.groups, lam * self.factors, ones, 0 * ones)

    def active(self, lam: Array, coef: Array) -> Array:
        return self.used & self.goal(lam).movable(coef)

    def stationarity(self, lam: Array, active: Array, coef: Array) -> Array:
        """Give the gradient on the active columns, and the coefficient itself on the others."""
        # A norm has no derivative at zero, so there the penalty is evaluated just beside it.
        nudge = jnp.where(active, float(jnp.finfo(coef.dtype).eps) ** 2, 1.0)
        beside = coef + jnp.where(self.groups.norm(lax.stop_gradient(coef)) > 0, 0, nudge)
        gradient = self.loss.gradient(jnp.where(active, coef, 0)) + self.goal(lam).pull(beside)
        return jnp.where(active, gradient, coef)

    def solve(self, lam: Array, active: Array, coef: Array, rhs: Array) -> Array:
        """Invert the Hessian by conjugate gradients, preconditioned with the engine's system."""
        local, eps = self.loss.on(None), float(jnp.finfo(coef.dtype).eps)
        quadratic = local.quadratic_at(local.predictor(coef))
        diagonal = self.groups.share(self.groups.total(quadratic.diagonal))
        bend = self.goal(lam).derivatives(Point(coef, 0 * coef))[1].convex()
        damping = Method(newton=True, damped=True).damping(coef.dtype) * diagonal
        shift = bend.map(lambda value: value + damping)
        hessian = jax.linearize(partial(self.stationarity, lam, active), coef)[1]

        def precondition(vector: Array) -> Array:
            if not local.forms_hessian:
                return vector / diagonal
            return jnp.where(active, quadratic.solve(active, shift, vector), vector)

        def system(vector: Array) -> Array:
            return hessian(vector) + eps * diagonal * vector

        return cg(system, rhs, tol=eps**0.8, maxiter=_MAX_ITERATIONS, M=precondition)[0]


@jax.custom_jvp
def differentiable(objective: Objective, lams: Array, coef: Array) -> Array:
    """Give a stack of stationary points, as a function of the objective and the strengths."""
    return coef


@differentiable.defjvp
def _differentiable_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (objective, lams, _), coef = primals, differentiable(*primals)
    active = jax.vmap(objective.active)(lams, coef)

    def stationarity(objective: Objective, lams: Array, coef: Array) -> Array:
        return jax.vmap(objective.stationarity)(lams, active, coef)

    def solve(_: object, rhs: Array) -> Array:
        # One strength at a time, so that only one Hessian is held.
        return lax.map(lambda point: objective.solve(*point), (lams, active, coef, rhs))

    push = jax.jvp(partial(stationarity, coef=coef), primals[:2], tangents[:2])[1]
    hessian = jax.linearize(partial(stationarity, objective, lams), coef)[1]
    return coef, lax.custom_linear_solve(hessian, -push, solve, symmetric=True)
