"""A penalty at one strength, as a descent and the certificate see it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrobust.linear._groups import Bend, Groups
from jaxrobust.penalties import Penalty


class Point(NamedTuple):
    """Coefficients, and the gradient of the loss there."""

    coef: Array
    gradient: Array

    def energy_to(self, end: "Point") -> Array:
        """Give the Hessian's quadratic form on the step to ``end``."""
        return ((end.coef - self.coef) * (end.gradient - self.gradient)).sum()


class Goal(NamedTuple):
    """The penalty to add to a loss, and how closely to solve. Arrays have a value per column."""

    penalty: Penalty
    groups: Groups
    lams: Array
    bounds: Array  # On the loss's curvature within each group.
    tolerance: Array
    # One number: a descent ends once its step's energy under the quadratic is about this large.
    trust: Array | None = None

    def has_strayed(self, start: Point, end: Point) -> Array | bool:
        """Tell whether a descent has reached the edge of its trust region."""
        return self.trust is not None and 2 * start.energy_to(end) >= self.trust

    def charges(self, start: Array, end: Array) -> Array:
        """Give terms whose sum is the penalty's change, less its rounding error."""
        before, after = (
            self.penalty.profile(self.groups.norm(coef), self.lams) for coef in (start, end)
        )
        change = after - before * (1 + 16 * jnp.finfo(before.dtype).eps)
        return jnp.where(self.lams == 0, 0, self.groups.share(change))

    def kinked(self) -> Array:
        """Tell, for each column, whether a step must stop at zero."""
        zero = jnp.zeros_like(self.lams)
        kinked = self.penalty.slope(zero, self.lams) > 0
        if self.penalty.singular:
            return kinked | jnp.isinf(self.penalty.curvature(zero, self.lams))
        return kinked

    def movable(self, coef: Array) -> Array:
        """Tell which coefficients a small change of the gradient would move."""
        return (self.groups.norm(coef) > 0) | ~self.kinked()

    def pull(self, coef: Array) -> Array:
        """Give the penalty's gradient, where the coefficients are not zero."""
        slope = self.penalty.slope(self.groups.norm(coef), self.lams)
        return self.groups.rescale(coef, lambda c: jnp.where(c < 0, -slope, slope))

    def subgradient(self, point: Point) -> Array:
        """Give the objective's subgradient of least size."""
        coef, gradient = point
        size = self.groups.norm(coef)
        slope = self.penalty.slope(size, self.lams)
        at_zero = self.groups.rescale(gradient, lambda g: g - jnp.clip(g, -slope, slope))
        return jnp.where(size == 0, at_zero, gradient + self.pull(coef))

    def derivatives(self, point: Point) -> tuple[Array, Bend]:
        """Give the least subgradient, and the penalty's Hessian."""
        size, subgradient = self.groups.norm(point.coef), self.subgradient(point)
        bend = Bend(self.penalty.curvature(size, self.lams))
        if self.groups.ids is not None:
            # A group leaves zero along minus its gradient, and is all but rigid across that ray.
            ray = self.groups.rescale(
                jnp.where(size == 0, -point.gradient, point.coef), jnp.ones_like
            )
            rigid = jnp.finfo(size.dtype).eps ** -0.4 * self.bounds
            at_zero = jnp.where(self.kinked(), rigid, bend.along)
            across = jnp.where(size == 0, at_zero, self.penalty.slope(size, self.lams) / size)
            bend = Bend(bend.along, across, ray, self.groups.ids)
        if not self.penalty.singular:
            return subgradient, bend
        held = (size == 0) & self.kinked() | ~jnp.isfinite(bend.along)
        return jnp.where(held, 0, subgradient), bend.map(lambda value: jnp.where(held, 0, value))

    def moves(self, point: Point) -> Array:
        """Give each group's proximal step, which is its best were the others held still."""
        target = point.coef - point.gradient / self.bounds
        prox = self.groups.rescale(
            target, lambda z: self.penalty.prox(z, self.lams, 1 / self.bounds)
        )
        return prox - point.coef

    def violations(self, point: Point) -> Array:
        """Give each group's distance from stationarity."""
        if self.penalty.singular:
            return self.bounds * self.groups.norm(self.moves(point))
        return self.groups.norm(self.subgradient(point))

    def excess(self, point: Point) -> Array:
        """Give how far each group that a smooth step can move is beyond its tolerance."""
        subgradient, bend = self.derivatives(point)
        if self.penalty.singular:
            # This is the proximal residual to first order; doubling leaves room for the rest.
            subgradient = 2 * subgradient / (1 + bend.convex().along / self.bounds)
        return self.groups.norm(subgradient) - self.tolerance
