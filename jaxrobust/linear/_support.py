"""Fits without a penalty on a set of columns, and whether such a fit exists."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrobust._checks import is_traced
from jaxrobust.linear._certificate import Points, Status
from jaxrobust.linear._descent import Method
from jaxrobust.linear._goal import Goal, Point
from jaxrobust.linear._groups import Bend, Groups
from jaxrobust.linear._loss import Loss, take
from jaxrobust.linear._refine import minimize, remember
from jaxrobust.linear._rows import RowLoss
from jaxrobust.linear._task import Task
from jaxrobust.penalties import Lasso

_SMALLEST_SIZE = 16
_MAX_ITERATIONS = 2000
# In exact arithmetic a separated fit drains some mean by 1 or more, and any other by nothing.
_DRAINED = 0.9
_HARMLESS_FLOOR = 2e-8


def room_for(masks: Array | np.ndarray) -> int:
    """Give a size of working set that holds each mask, from few enough to compile them all."""
    p = masks.shape[-1]
    most = p if is_traced(masks) else int(np.asarray(masks).sum(-1).max())
    return min(p, max(_SMALLEST_SIZE, 4 ** math.ceil(math.log(max(most, 1), 4))))


def _columns(mask: Array, size: int) -> Array | None:
    return None if size == len(mask) else lax.top_k(mask.astype(jnp.float32), size)[1]


@partial(jax.jit, static_argnames="size")
def fit_columns(
    loss: Loss, mask: ArrayLike, start: ArrayLike, scale: ArrayLike, size: int
) -> tuple[Array, Array]:
    """Minimise the loss over the columns in ``mask``, to nearly the dtype's precision.

    Of many minima it finds about the nearest to ``start``, which is zero outside the mask.
    ``scale`` is the response's. Also give the largest gradient that is left.
    """
    mask, start = jnp.asarray(mask), jnp.asarray(start)
    columns, limits = _columns(mask, size), jnp.finfo(start.dtype)
    local, coef = loss.on(columns), take(start, columns)
    point = Point(coef, take(loss.gradient(coef, columns), columns))
    # A prohibitive lasso keeps the other columns out.
    lams = jnp.where(take(mask, columns), 0, limits.max**0.75).astype(start.dtype)
    tolerance = jnp.maximum(limits.eps**0.75 * scale * jnp.sqrt(local.diagonal), limits.tiny)
    goal = Goal(Lasso(), Groups(), lams, local.diagonal, tolerance)
    method = Method(newton=True, damped=True)
    memory, limit = remember(local, coef), jnp.int32(_MAX_ITERATIONS)
    coef = minimize(local, memory, goal, point, 0 * coef, limit, method)[0].point.coef
    residual = jnp.where(mask, jnp.abs(loss.gradient(coef, columns)), 0).max()
    return coef if columns is None else jnp.zeros_like(start).at[columns].set(coef), residual


@partial(jax.jit, static_argnames="size")
def escapes(loss: RowLoss, free: ArrayLike, coef: ArrayLike, size: int) -> Array:
    """Tell whether a stationary point can lower its loss for ever along the ``free`` columns.

    A finite optimum exists exactly if some means inside their range make the gradient zero
    (Stiemke's lemma). One Newton step gives means, linearised, that make it zero. If there is no
    optimum, one of them must therefore leave its range.
    """
    free, family = jnp.asarray(free), loss.family
    columns, eps = _columns(free, size), float(jnp.finfo(loss.X.dtype).eps)
    local, level = loss.on(columns), (loss.y * loss.weights[None]).sum(1, keepdims=True)
    eta = loss.on(None).predictor(jnp.asarray(coef))

    def probe(floor: Array) -> tuple[Array, Array]:
        """Give the most that the step drains a mean, and the most that it moves a row wrongly."""
        softened = family.softened(eta, level, -jnp.log(floor))
        quadratic = local.quadratic_at(softened)
        gradient = local.backward(family.slope(loss.y, softened))

        def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
            damping = Bend(state[1] * quadratic.diagonal)
            return quadratic.solve(take(free, columns), damping, -gradient), 32 * state[1]

        # Collinear columns can be factored only with enough damping.
        step, _ = lax.while_loop(
            lambda state: jnp.isnan(state[0]).any() & (state[1] < 1),
            attempt,
            (jnp.nan * gradient, jnp.asarray(32 * eps, eta.dtype)),
        )
        shift, weighed = local.forward(step), loss.weights[None] > 0
        drain, against = family.drain(softened, shift, level), family.against(loss.y, shift)
        return jnp.where(weighed, drain, 0).max(), jnp.where(weighed, against, 0).max()

    # Means too near their bound would be lost in the Hessian's rounding error, so they get a floor.
    # In float32 it is high enough to drain a sound fit. So the step must also be a way out, or
    # else be confirmed at a lower floor.
    floors = [eps**0.5] if eps**0.5 < _HARMLESS_FLOOR else [eps**0.5, _HARMLESS_FLOOR]
    drain, against = lax.map(probe, jnp.array(floors, eta.dtype))
    return (drain[0] > _DRAINED) & ((drain[-1] > _DRAINED) | (against[0] < drain[0] / 100))


def statuses(loss: Loss, task: Task, points: Points, count: ArrayLike, some_free: bool) -> Any:
    """Give each point's `Status`; the first ``count`` have been solved.

    ``some_free`` is false if at most the intercept is without a penalty, at every strength.
    """
    xp = jnp if is_traced(points) else np
    status = xp.where(points.converged, int(Status.CONVERGED), int(Status.NOT_CONVERGED))
    if isinstance(loss, RowLoss) and loss.family.separable:  # noqa: SIM102
        if some_free or not task.penalty.convex:
            flat = _flat(task, points.coef, count)
            separated = _separated(loss, flat, points.coef, count, room_for(flat))
            status = xp.where(separated, int(Status.SEPARATED), status)
    return status.astype(np.int8)


@jax.jit
def _flat(task: Task, coef: Array, count: Array) -> Array:
    """Tell which coefficients can grow at no cost that the certificate would notice."""

    def flat(lam: Array, coef: Array) -> Array:
        goal = task.goal(lam, coef)
        size = goal.groups.norm(coef)
        slope = jnp.maximum(*(task.penalty.slope(k * size, goal.lams) for k in (1, 2)))
        spent = (size > 0) & (slope <= goal.tolerance) & (not task.penalty.convex)
        return task.used & (spent | (goal.lams == 0))

    solved = lax.iota(jnp.int32, len(coef)) < jnp.asarray(count, jnp.int32)
    return jax.vmap(flat)(task.ladder.lams, coef) & solved[:, None]


@partial(jax.jit, static_argnames="size")
def _separated(loss: RowLoss, flat: Array, coef: Array, count: Array, size: int) -> Array:
    """Find the first separated point by bisection: weaker penalties cannot undo a separation."""
    count = jnp.asarray(count, jnp.int32)

    def narrow(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        sound, separated = bracket
        # Most paths are sound to the end, which one test shows.
        probe = jnp.where(separated == count, count - 1, (sound + separated) // 2)
        found = escapes(loss, flat[probe], coef[probe], size)
        return jnp.where(found, sound, probe), jnp.where(found, probe, separated)

    _, first = lax.while_loop(lambda ends: ends[1] - ends[0] > 1, narrow, (jnp.int32(-1), count))
    return (lax.iota(jnp.int32, len(coef)) >= first) & (first < count)
