"""Minimise a quadratic plus a penalty, for one strength on one working set.

The method is nonlinear conjugate gradients within an orthant: a coefficient that would cross
zero stops there. With the diagonal as its preconditioner, an iteration is one product with the
Hessian. With a Cholesky factor on the support it is an active-set Newton method, which collinear
columns cannot slow down. A step is taken only if it lowers the objective.

Retries are iterations like any other, not inner loops: that halves the time to compile and run.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrobust.linear._certificate import coordinate_moves, least_subgradient
from jaxrobust.linear._loss import Quadratic
from jaxrobust.linear._reduce import reduce_together
from jaxrobust.penalties import Penalty

# Along a direction of no or negative curvature, a step is at most this many times the one that
# is sure to descend. Longer steps leave saddles sooner, and are refused more often.
_LONGEST_REACH = 100
_BACKTRACK = 4
_LARGEST_SCALE = 8
# Added to a Newton system's diagonal, in units in the last place, so that collinear columns can
# be factored. Each failure to factor multiplies it by the same number.
_DAMPING = 32
# Which violating columns may join a Newton step: all, the worst, none until the support's own
# columns have converged, or none.
_ALL, _WORST, _WAIT, _NONE = range(4)


class Point(NamedTuple):
    """Coefficients, and the gradient of the loss there."""

    coef: Array
    gradient: Array


class Subproblem(NamedTuple):
    """One strength's objective; ``lams`` and ``tolerance`` hold a value per column."""

    quadratic: Quadratic
    penalty: Penalty
    lams: Array
    tolerance: Array

    def rises(self, start: Point, end: Point) -> Array:
        """Give terms whose sum is the objective's change, less its rounding error."""
        before, after = (self.penalty.profile(jnp.abs(at.coef), self.lams) for at in (start, end))
        loss = (end.coef - start.coef) * (start.gradient + end.gradient) / 2
        change = after - before * (1 + 16 * jnp.finfo(before.dtype).eps)
        return loss + jnp.where(self.lams == 0, 0, change)

    def kinked(self) -> Array:
        """Tell, for each column, whether a step must stop at zero."""
        zero = jnp.zeros_like(self.lams)
        kinked = self.penalty.slope(zero, self.lams) > 0
        if self.penalty.singular:
            return kinked | jnp.isinf(self.penalty.curvature(zero, self.lams))
        return kinked

    def derivatives(self, point: Point) -> tuple[Array, Array]:
        """Give the least subgradient, and the penalty's curvature."""
        size = jnp.abs(point.coef)
        subgradient = least_subgradient(*point, self.penalty.slope(size, self.lams))
        curvature = self.penalty.curvature(size, self.lams)
        if not self.penalty.singular:
            return subgradient, curvature
        held = (size == 0) & self.kinked() | ~jnp.isfinite(curvature)
        return jnp.where(held, 0, subgradient), jnp.where(held, 0, curvature)

    def excess(self, point: Point) -> Array:
        """Give how far each column is beyond its tolerance."""
        subgradient, curvature = self.derivatives(point)
        if self.penalty.singular:
            # This is the proximal residual to first order; doubling leaves room for the rest.
            subgradient = (
                2 * subgradient / (1 + jnp.maximum(curvature, 0) / self.quadratic.diagonal)
            )
        return jnp.abs(subgradient) - self.tolerance


class Outcome(NamedTuple):
    point: Point
    iterations: Array
    settled: Array


class _Iterate(NamedTuple):
    point: Point
    step: Array  # The last change of the coefficients,
    subgradient: Array  # and the subgradient before it.
    scale: Array  # How long a step along the plain direction is expected to be.
    reach: Array
    caution: "_Caution | None"
    iterations: Array
    settled: Array


class _Caution(NamedTuple):
    """What Newton's method has learnt from the steps that it could not take."""

    failures: Array  # Factorings that failed in a row.
    admits: Array


def descend(problem: Subproblem, start: Point, lead: Array, limit: Array, newton: bool) -> Outcome:
    """Try the step ``lead``, then descend to the tolerance or for ``limit`` iterations."""
    if not problem.penalty.singular:
        return _descend_smoothly(problem, start, lead, limit, newton)

    # Derivatives say nothing at a singular penalty's zero, so descents on the support alternate
    # with proximal jumps that change it.
    def descend_and_aim(state: tuple[Outcome, Array]) -> tuple[Outcome, Array]:
        (start, used, _), lead = state
        point, iterations, _ = _descend_smoothly(problem, start, lead, limit - used, newton)
        quadratic, penalty, lams, tolerance = problem
        moves = coordinate_moves(penalty, lams, *point, quadratic.diagonal)
        settled = (quadratic.diagonal * jnp.abs(moves) <= tolerance).all()
        return Outcome(point, used + iterations, settled), _jump(problem, point, moves)

    def unsettled(state: tuple[Outcome, Array]) -> Array:
        outcome, _ = state
        return ~outcome.settled & (outcome.iterations < limit)

    outcome = Outcome(start, jnp.zeros_like(limit), jnp.bool_(False))
    return lax.while_loop(unsettled, descend_and_aim, (outcome, lead))[0]


def _jump(problem: Subproblem, start: Point, moves: Array) -> Array:
    """Pick the best of all the moves, a share of each, and the largest alone."""
    gains = problem.quadratic.diagonal * moves**2
    product = problem.quadratic.product(moves)
    share = jnp.minimum(gains.sum() / (moves * product).sum(), 1)
    largest = jnp.where(_is_largest(gains), moves, 0)

    def rise(step: Array, change: Array) -> Array:
        return problem.rises(start, Point(start.coef + step, start.gradient + change)).sum()

    best, lowest = largest, rise(largest, problem.quadratic.diagonal * largest)
    for length in (share, 1):
        height = rise(length * moves, length * product)
        best, lowest = jnp.where(height < lowest, length * moves, best), jnp.fmin(height, lowest)
    return best


def _is_largest(values: Array) -> Array:
    return lax.iota(jnp.int32, len(values)) == lax.argmax(values, 0, jnp.int32)


def _descend_smoothly(
    problem: Subproblem, start: Point, lead: Array, limit: Array, newton: bool
) -> Outcome:
    kinked = problem.kinked()

    def advance(state: _Iterate) -> _Iterate:
        coef, gradient = state.point
        leading = state.iterations == 0
        subgradient, curvature = problem.derivatives(state.point)
        if state.caution is None:
            stiffness = problem.quadratic.diagonal + jnp.maximum(curvature, 0)
            direction = _conjugate(state, subgradient, -subgradient / stiffness)
            # Bending the direction in advance lets many coefficients reach zero in one step.
            direction = state.scale * direction
            direction = jnp.where(kinked & (coef * (coef + direction) < 0), -coef, direction)
            caution = None
        else:
            direction, caution = _newton(problem, state, state.caution, subgradient, curvature)
        direction = jnp.where(leading, lead, direction)

        product = problem.quadratic.product(direction)
        nearness = jnp.where(kinked & (coef * direction < 0), -direction / coef, 0)
        fall, bend, convex_bend, nearest = reduce_together(
            sums=[
                -direction * subgradient,
                direction * (product + curvature * direction),
                direction * (product + jnp.maximum(curvature, 0) * direction),
            ],
            maxima=[nearness],
        )
        stiffness = jnp.maximum(jnp.abs(bend), jnp.abs(convex_bend) / state.reach)
        wanted = jnp.where(fall > 0, fall / stiffness, 0)
        length = jnp.where(leading, 1, jnp.minimum(wanted, 1 / nearest))
        lands = (nearness * length >= 1 - 4 * jnp.finfo(coef.dtype).eps) & ~leading
        trial = Point(jnp.where(lands, 0, coef + length * direction), gradient + length * product)

        accepted = problem.rises(state.point, trial).sum() <= 0
        settled = accepted & (problem.excess(trial).max() <= 0)
        point = Point(
            *(jnp.where(accepted, *pair) for pair in zip(trial, state.point, strict=True))
        )
        step = jnp.where((point.coef == 0) | leading, 0, point.coef - coef)
        reach = jnp.where(
            accepted | leading,
            jnp.minimum(state.reach * _BACKTRACK, _LONGEST_REACH),
            jnp.fmin(state.reach, length * jnp.abs(convex_bend) / fall) / _BACKTRACK,
        )
        shorter = state.scale / _BACKTRACK
        scale = jnp.where(
            accepted, jnp.clip(state.scale * wanted, shorter, _LARGEST_SCALE), shorter
        )
        scale = jnp.where(leading, 1, scale)
        if caution is not None:
            # Letting columns in just after one has left would zigzag.
            blocked = (length < wanted) & ~leading
            caution = caution._replace(admits=jnp.where(blocked, _WAIT, caution.admits))
            retry = (fall == 0) & ~leading
            step, reach = jnp.where(retry, state.step, step), jnp.where(retry, state.reach, reach)
            subgradient = jnp.where(retry, state.subgradient, subgradient)
        return _Iterate(
            point, step, subgradient, scale, reach, caution, state.iterations + 1, settled
        )

    def unsettled(state: _Iterate) -> Array:
        return ~state.settled & (state.iterations < limit)

    one, none = jnp.ones((), lead.dtype), jnp.zeros_like(limit)
    caution = _Caution(none, none) if newton else None
    first = _Iterate(start, lead, lead, one, _LONGEST_REACH * one, caution, none, jnp.bool_(False))
    final = lax.while_loop(unsettled, advance, first)
    return Outcome(final.point, final.iterations, final.settled)


def _conjugate(state: _Iterate, subgradient: Array, direction: Array) -> Array:
    """Add Hestenes and Stiefel's multiple of the last step, unless it would spoil the descent."""
    turn = jnp.where(state.point.coef == 0, 0, subgradient - state.subgradient)
    overlap, bend, fall, drift = reduce_together(
        [-direction * turn, state.step * turn, -direction * subgradient, state.step * subgradient]
    )
    # After a step along negative curvature, it pays to keep going.
    momentum = jnp.where(bend < 0, jnp.abs(overlap / bend), overlap / bend)
    useful = (bend != 0) & (momentum > 0) & (momentum * drift < 0.9 * fall)
    return direction + jnp.where(useful, momentum, 0) * state.step


def _newton(
    problem: Subproblem, state: _Iterate, caution: _Caution, subgradient: Array, curvature: Array
) -> tuple[Array, _Caution]:
    """Give Newton's direction on the support and its entrants, or zero to ask for a retry."""

    def solve() -> tuple[Array, _Caution]:
        outside = (state.point.coef == 0) & problem.kinked()
        excess = jnp.abs(subgradient) - problem.tolerance
        inner, outer = reduce_together(
            maxima=[jnp.where(outside, 0, excess), jnp.where(outside, excess, 0)]
        )
        admits = jnp.where((inner <= 0) & (caution.admits == _WAIT), _WORST, caution.admits)
        bar = jnp.where(admits == _ALL, 0, jnp.where(admits == _WORST, outer, jnp.inf))
        entering = outside & (excess > 0) & (excess >= bar)
        # Where the Hessian is not positive definite, the penalty's concavity is left out of it.
        damping = jnp.finfo(excess.dtype).eps * _DAMPING ** (
            1 + caution.failures.astype(excess.dtype)
        )
        shift = jnp.where(caution.failures == 0, curvature, jnp.maximum(curvature, 0))
        shift = shift + damping * problem.quadratic.diagonal
        direction = problem.quadratic.solve(~outside | entering, shift, -subgradient)
        # An entrant may only move against its subgradient.
        checksum, wrong = reduce_together(
            [direction], [jnp.where(entering, direction * subgradient, 0)]
        )
        failed, refused = jnp.isnan(checksum), wrong > 0
        direction = jnp.where(
            caution.failures > 0, _conjugate(state, subgradient, direction), direction
        )
        retry = failed | refused
        admits = jnp.where(retry, admits, jnp.minimum(admits, _WORST))
        admits = jnp.where(refused, jnp.where(admits == _ALL, _WORST, _NONE), admits)
        failures = jnp.where(retry, caution.failures + failed.astype(jnp.int32), 0)
        return jnp.where(retry, 0, direction), _Caution(failures, admits)

    return lax.cond(state.iterations == 0, lambda: (subgradient, caution), solve)
