"""Linear ROW along a path: the engine's descent, with the rows weighted afresh between its steps.

For fixed weights the thesis's objective (3.1) is a weighted logistic loss, and for fixed
coefficients its best weights are `row_weights`. Lowering it in both in turn lowers `row_loss`. The
weighted loss and ROW's have the same gradient, so the engine's certificate is ROW's too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrobust.linear._certificate import Points
from jaxrobust.linear._descent import Method
from jaxrobust.linear._goal import Point
from jaxrobust.linear._refine import Memory, minimize, remember
from jaxrobust.linear._rows import RowLoss
from jaxrobust.linear._sample import Sample, as_ladder
from jaxrobust.linear._task import Model, Task, set_up
from jaxrobust.losses import row_weights
from jaxrobust.penalties import Penalty

# Between two weightings the violations fall to this share. Less would be undone by the next one.
_FORCING = 0.2
# Up to this many coefficients, descents take Newton steps.
_NEWTON_COLUMNS = 256
# A call takes so many weightings, and a strength at most so many calls.
_ROUNDS, _CALLS = 25, 80
_ITERATIONS = 300


class Weighting(NamedTuple):
    """ROW's settings."""

    alpha: ArrayLike
    class_mass: ArrayLike

    def weigh(self, loss: RowLoss, coef: Array) -> tuple[RowLoss, Array]:
        """Give the loss with ROW's weights at these coefficients, and its value there."""
        eta, y = loss.on(None).predictor(coef), loss.y
        if len(y) == 1:
            eta, y = jnp.vstack([0 * eta, eta]), jnp.vstack([1 - y, y])
        losses = -(y * jax.nn.log_softmax(eta, axis=0)).sum(0)
        options = {"mask": loss.weights, "class_mass": self.class_mass}
        weights = loss.weights * row_weights(losses, y.argmax(0), self.alpha, len(y), **options)
        return loss._replace(weights=weights), (weights * losses).sum()


class _Round(NamedTuple):
    point: Point  # With ROW's gradient.
    weights: Array
    value: Array
    memory: Memory | None
    rounds: Array


class Rung(NamedTuple):
    """The solution at one strength."""

    coef: np.ndarray
    residual: float
    converged: bool
    weighted_loss: float


def _round(
    loss: RowLoss, weighting: Weighting, coef: Array, memory: Memory | None, rounds: Array
) -> _Round:
    weighted, value = weighting.weigh(loss, coef)
    return _Round(Point(coef, weighted.gradient(coef)), weighted.weights, value, memory, rounds)


@jax.jit
def _begin(
    loss: RowLoss, model: Model, penalty: Penalty, lams: Array | None, weighting: Weighting
) -> tuple[Task, _Round]:
    """Set up a path. At its null fit all rows of a class have one loss, and so weight 1."""
    task, origin = set_up(loss, model, penalty, lams)
    memory = remember(loss.on(None), origin.null.coef)
    return task, _round(loss, weighting, origin.null.coef, memory, jnp.int32(0))


@jax.jit
def _advance(
    loss: RowLoss, task: Task, weighting: Weighting, rung: Array, start: _Round
) -> tuple[Points, _Round, Array]:
    """Take weightings until the point is certified, or for one call's worth.

    Also tell whether the strength was asked for, or is only on the way. Past the ladder it is 0.
    """
    coef = start.point.coef
    (lam,), (slot,) = task.ladder.at(rung.astype(jnp.int32)[None])
    lam = jnp.where(rung < task.ladder.length, lam, 0)

    def worst(point: Point) -> Array:
        goal = task.goal(lam, point.coef)
        return (goal.violations(point) / goal.tolerance).max()

    def advance(state: _Round) -> _Round:
        goal = task.goal(lam, state.point.coef)
        goal = goal._replace(
            tolerance=goal.tolerance * jnp.maximum(_FORCING * worst(state.point), 0.5)
        )
        local, method = (
            loss._replace(weights=state.weights).on(None),
            Method(len(coef) <= _NEWTON_COLUMNS),
        )
        outcome, memory = minimize(
            local, state.memory, goal, state.point, 0 * coef, jnp.int32(_ITERATIONS), method
        )
        return _round(loss, weighting, outcome.point.coef, memory, state.rounds + 1)

    def unsettled(state: _Round) -> Array:
        return (worst(state.point) > 1) & (state.rounds < _ROUNDS)

    last = lax.while_loop(unsettled, advance, start._replace(rounds=jnp.int32(0)))
    residual = task.goal(lam, last.point.coef).violations(last.point).max()
    points = Points(last.point.coef, residual, worst(last.point) <= 1)
    return points, last, slot < len(task.ladder.lams)


def follow(sample: Sample, lams: np.ndarray, alpha: float, mass: np.ndarray) -> Iterator[Rung]:
    """Solve distinct, decreasing strengths, one as each is asked for. It needs float64 to be on."""
    sample.keep_on_device()
    penalty, weighting = sample.problem.penalty, Weighting(np.float64(alpha), mass)
    loss, model = sample.loss, sample.model_for(penalty)
    task, state = _begin(loss, model, penalty, as_ladder(lams)[0], weighting)
    length = int(task.ladder.length)
    for rung in range(length + (lams[-1] == 0)):
        for _ in range(_CALLS):
            points, state, asked = _advance(loss, task, weighting, rung, state)
            if points.converged:
                break
        if asked or rung == length:
            yield Rung(*jax.device_get((*points, state.value)))
