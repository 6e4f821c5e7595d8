"""Minimise any loss plus a penalty on a working set, by descents on quadratic models of the loss.

Least squares is its own model. For another loss this is a proximal quasi-Newton method. A Hessian
costs dozens of gradients, so one serves many strengths: secant updates keep it current, and it is
formed again once the steps that it has wasted cost as much. A step that does not lower the
objective is tried again within a trust region, which unlike a line search suits concave penalties.
If that fails too, the model is renewed, and then stiffened.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._precision import matmul
from jaxrobust.linear._descent import Method, Outcome, descend
from jaxrobust.linear._goal import Goal, Point
from jaxrobust.linear._loss import Quadratic
from jaxrobust.linear._reduce import reduce_together
from jaxrobust.linear._rows import Local

# A model is solved until its violations are this share of those it began with. A smaller share
# costs more iterations on the model, and a larger one more gradients.
_FORCING = 0.02
# A step that leaves more than this share of the violation counts as wasted.
_CONTRACTION = 0.1
# What a refused step divides the trusted energy by, and what an accepted one multiplies it by.
_TIGHTENING, _LOOSENING = 16, 3
_INFLATION = 4
# A step is short up to this many times the one that changes the gradient by the tolerance.
_SHORT = 1e4
_MAX_STEPS = 1000


class Memory(NamedTuple):
    """What one strength leaves to the next, besides its coefficients."""

    eta: Array
    slopes: Array
    hessian: Array | None
    waste: Array  # The steps wasted since the Hessian was formed.
    fresh: Array  # Whether it was formed at eta.
    inflation: Array


def remember(local: Quadratic | Local, coef: Array) -> Memory | None:
    """Give the memory of a sweep that starts at ``coef``. Least squares needs none."""
    if not isinstance(local, Local):
        return None
    eta, size = local.predictor(coef), len(coef)
    hessian = jnp.zeros((size, size), local.X.dtype) if local.forms_hessian else None
    slopes, one = local.loss.family.slope(local.loss.y, eta), jnp.ones((), coef.dtype)
    return Memory(eta, slopes, hessian, jnp.int32(_price(local)), jnp.bool_(False), one)


def _price(local: Local) -> int:
    """Give the cost of a Hessian in steps, each of which is a gradient and a descent."""
    n, size, runs = len(local.loss.weights), len(local.diagonal), len(local.loss.y)
    hessian = min(runs, 2) * n * size**2 / 6
    return 1 + int(hessian / (runs * n * (size + 50) + 10 * size**2 + 300_000))


class _State(NamedTuple):
    outcome: Outcome
    memory: Memory
    lead: Array
    worst: Array  # The largest violation, in tolerances.
    trust: Array
    refused: Array  # Whether the last step was.
    steps: Array


def minimize(
    local: Quadratic | Local,
    memory: Memory | None,
    goal: Goal,
    start: Point,
    lead: Array,
    limit: Array,
    method: Method,
) -> tuple[Outcome, Memory | None]:
    """Try the step ``lead``, then descend to the tolerance or for ``limit`` iterations."""
    if not isinstance(local, Local):
        return descend(local, goal, start, lead, limit, method), None
    assert memory is not None
    family, y, price = local.loss.family, local.loss.y, _price(local)

    method = method._replace(damped=True)

    def worst_of(point: Point) -> Array:
        return (goal.violations(point) / goal.tolerance).max()

    def advance(state: _State) -> _State:
        (point, used, _), memory = state.outcome, _renewed(local, state.memory, price)
        quadratic = local.quadratic(memory.eta, memory.hessian, memory.inflation)
        rough_goal = goal._replace(
            bounds=jnp.maximum(goal.bounds, goal.groups.total(quadratic.diagonal)),
            tolerance=goal.tolerance * jnp.maximum(_FORCING * state.worst, 0.5),
            trust=state.trust,
        )
        modelled, iterations, _ = descend(
            quadratic, rough_goal, point, state.lead, limit - used, method
        )
        coef, energy = modelled.coef, point.energy_to(modelled)
        step = coef - point.coef
        shift = local.forward(step)
        slopes = family.slope(y, memory.eta + shift)
        # Only changes pass through X, so its rounding to float32 leaves the gradient accurate.
        turn = local.backward(slopes - memory.slopes)
        excess = family.excess(y, memory.eta, shift, memory.slopes, slopes)
        # Rounding error decides the sign of a short step's change, so such a step gets slack.
        short = jnp.minimum(jnp.abs(step), _SHORT * goal.tolerance / goal.bounds)
        linear = step * point.gradient - short * goal.tolerance / 8
        linear = (linear + goal.charges(point.coef, coef)).sum()
        accepted = linear + matmul(excess, local.loss.weights) <= 0

        trial = Point(coef, point.gradient + turn)
        worst = jnp.where(accepted, worst_of(trial), state.worst)
        slow = worst > jnp.maximum(_CONTRACTION * state.worst, 1)
        moved = trial, memory.eta + shift, slopes
        point, eta, slopes = jax.tree.map(
            partial(jnp.where, accepted), moved, (point, memory.eta, memory.slopes)
        )
        again = state.refused & ~accepted
        stiffer = jnp.where(again & memory.fresh, _INFLATION * memory.inflation, memory.inflation)
        memory = Memory(
            eta,
            slopes,
            None if memory.hessian is None else _secant(memory.hessian, step, turn, accepted),
            jnp.where(again & ~memory.fresh, price, memory.waste + slow.astype(jnp.int32)),
            memory.fresh & ~accepted,
            jnp.where(accepted, jnp.maximum(memory.inflation / _INFLATION, 1), stiffer),
        )
        outcome = Outcome(point, used + iterations, worst <= 1)
        tighter = jnp.where(energy > 0, jnp.minimum(energy, state.trust) / _TIGHTENING, state.trust)
        trust = jnp.where(accepted, _LOOSENING * state.trust, tighter)
        return _State(
            outcome, memory, jnp.zeros_like(step), worst, trust, ~accepted, state.steps + 1
        )

    def unsettled(state: _State) -> Array:
        outcome = state.outcome
        return ~outcome.settled & (outcome.iterations < limit) & (state.steps < _MAX_STEPS)

    worst, none = worst_of(start), jnp.zeros_like(limit)
    first = _State(
        Outcome(start, none, worst <= 1),
        memory,
        lead,
        worst,
        jnp.full_like(worst, jnp.inf),
        jnp.bool_(False),
        none,
    )
    final = lax.while_loop(unsettled, advance, first)
    return final.outcome, final.memory


def _renewed(local: Local, memory: Memory, price: int) -> Memory:
    """Form the Hessian again if that is due."""
    if memory.hessian is None:
        return memory._replace(fresh=jnp.bool_(True))

    def form(memory: Memory) -> Memory:
        # Tying eta to the flag keeps the compiler from moving this out of the loop.
        hessian = local.hessian(jnp.where(memory.fresh, 0, memory.eta))
        return memory._replace(hessian=hessian, waste=jnp.int32(0), fresh=jnp.bool_(True))

    # Under vmap, lax.cond would run its branch even if no lane needs it.
    return lax.while_loop(lambda memory: (memory.waste >= price) & ~memory.fresh, form, memory)


def _secant(hessian: Array, step: Array, turn: Array, accepted: Array) -> Array:
    """Make the Hessian agree with the gradient's ``turn`` over a step, by the BFGS formula."""
    step, turn = step.astype(hessian.dtype), turn.astype(hessian.dtype)
    expected = matmul(hessian, step)
    found, modelled = reduce_together([step * turn, step * expected])
    sound = accepted & (found > 1e-3 * modelled) & (modelled > 1e-3 * found)
    gain = jnp.where(sound, turn * lax.rsqrt(found), 0)
    drop = jnp.where(sound, expected * lax.rsqrt(modelled), 0)
    return hessian + jnp.outer(gain, gain) - jnp.outer(drop, drop)
