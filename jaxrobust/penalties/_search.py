"""Numerical proximal maps, for the penalties that have no closed form."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Profile = Callable[[Array, Array], Array]

# Fractions of |z| that split [0, |z|] into cells. The geometric part finds minima that are far
# smaller than z. More cells separate closer minima, at a proportional cost.
_EDGES = np.concatenate([2.0 ** np.arange(-48, -5, 0.5), np.arange(2, 65) / 64])
# Newton's method halves its error near a double root, so this many steps reach any precision.
_MAX_NEWTON_STEPS = 100


def best_of(profile: Profile, size: Array, lam: Array, step: Array, *candidates: Array) -> Array:
    """Pick, entry by entry, the candidate with the least proximal objective; ties go first."""

    def objective(x: Array) -> Array:
        return (x - size) ** 2 / 2 + step * profile(x, lam)

    best, *others = candidates
    for other in others:
        best = jnp.where(objective(other) < objective(best), other, best)
    return best


def monotone_newton(newton_step: Callable[[Array], Array], start: Array, direction: int) -> Array:
    """Iterate ``newton_step`` for as long as it moves each entry in ``direction`` (±1).

    From the outer side of a root of a convex or concave function, Newton's method never
    overshoots, so the first step that fails to advance marks the root to rounding error.
    """

    class Iterate(NamedTuple):
        x: Array
        moved: Array
        steps: Array

    def unsettled(state: Iterate) -> Array:
        return state.moved & (state.steps < _MAX_NEWTON_STEPS)

    def advance(state: Iterate) -> Iterate:
        proposal = newton_step(state.x)
        advances = direction * (proposal - state.x) > 0
        return Iterate(jnp.where(advances, proposal, state.x), advances.any(), state.steps + 1)

    return lax.while_loop(unsettled, advance, Iterate(start, jnp.bool_(True), jnp.int32(0))).x


class _Cell(NamedTuple):
    low: Array
    high: Array


class _Scan(NamedTuple):
    """The two lowest cells so far that hold a local minimum, and the last edge seen."""

    cells: tuple[_Cell, _Cell]
    objectives: tuple[Array, Array]
    edge: Array
    falling: Array


def search_prox(profile: Profile, slope: Profile, size: Array, lam: Array, step: Array) -> Array:
    """Minimise the proximal objective of any non-decreasing penalty over ``[0, size]``.

    A scan finds the cells in which the objective's derivative turns positive. The two lowest
    are bisected to full precision, and compared with each other and with zero.
    """
    size, lam, step = jnp.broadcast_arrays(size, lam, step)
    zero = jnp.zeros_like(size)

    def falling(x: Array) -> Array:
        return x - size + step * slope(x, lam) < 0

    def visit(scan: _Scan, fraction: Array) -> tuple[_Scan, None]:
        edge = fraction * size
        falls = falling(edge) & (fraction < 1)
        objective = (edge - size) ** 2 / 2 + step * profile(edge, lam)
        objective = jnp.where(scan.falling & ~falls, objective, jnp.inf)
        first, second = (objective < rival for rival in scan.objectives)

        def insert(new: Array, best: Array, runner_up: Array) -> tuple[Array, Array]:
            demoted = jnp.where(first, best, jnp.where(second, new, runner_up))
            return jnp.where(first, new, best), demoted

        lows = insert(scan.edge, *(cell.low for cell in scan.cells))
        highs = insert(edge, *(cell.high for cell in scan.cells))
        cells = _Cell(lows[0], highs[0]), _Cell(lows[1], highs[1])
        return _Scan(cells, insert(objective, *scan.objectives), edge, falls), None

    def bisect(_: int, cell: _Cell) -> _Cell:
        middle = (cell.low + cell.high) / 2
        falls = falling(middle)
        return _Cell(jnp.where(falls, middle, cell.low), jnp.where(falls, cell.high, middle))

    empty, unseen = _Cell(zero, zero), zero + jnp.inf
    start = _Scan((empty, empty), (unseen, unseen), zero, falling(zero))
    scan, _ = lax.scan(visit, start, jnp.asarray(_EDGES, size.dtype))
    cells = jax.tree.map(lambda *ends: jnp.stack(ends), *scan.cells)
    lowest, runner_up = lax.fori_loop(
        0, jnp.finfo(size.dtype).nmant + 1, jax.vmap(bisect, in_axes=(None, 0)), cells
    ).high
    # Zero competes only where it is a local minimum, and so does a cell that was never filled.
    fallback = jnp.where(start.falling, lowest, zero)
    runner_up = jnp.where(jnp.isfinite(scan.objectives[1]), runner_up, lowest)
    return best_of(profile, size, lam, step, fallback, lowest, runner_up)
