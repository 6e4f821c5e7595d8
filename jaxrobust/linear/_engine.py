"""Follow a path down its strengths, on working sets, and certify each point.

A *pass* picks a working set, descends through up to ``_WINDOW`` strengths on it, and checks them
all against every column with one matrix product. It keeps the strengths that pass, up to the
first that does not. A *stage* repeats passes with one size of working set and one method, and
is the unit of compilation. Kernels run every stage, most of them for zero passes. Front doors
run, and so compile, only those that `Stage.is_due` asks for.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust.linear._certificate import Criterion, certify
from jaxrobust.linear._descent import Point, Subproblem, descend
from jaxrobust.linear._loss import DesignLoss, Loss, Quadratic, largest_gram, take
from jaxrobust.linear._reduce import reduce_together
from jaxrobust.linear._strengths import Ladder
from jaxrobust.penalties import Penalty

# Strengths per pass. More share the cost of a check; fewer lose less to a missed column.
_WINDOW = 16
_SMALLEST_WORKING_SET = 256
# A working set doubles once the support fills this share of it.
_FILL = 0.6
# Up to this many columns, factoring is so cheap that Newton's method is used from the start.
_NEWTON_COLUMNS = 64
# Each strength earns conjugate gradients this many iterations, plus half of its support's size,
# and _SAVINGS strengths' worth can be saved up. Running out hands the path to Newton's method.
_EARNINGS = 20
_SAVINGS = 8
_MAX_NEWTON_STEPS = 1000
# A strength that fails this many passes in a row is given up.
_MAX_ATTEMPTS = 24
# Descents aim below the tolerance, to leave room for the drift of their gradient.
_MARGIN = 0.9
_BUDGET = 3.0
_DEEP = 0.8


class Task(NamedTuple):
    """A path to solve. The factors are finite: a column is left out by being zero."""

    loss: Loss
    penalty: Penalty
    factors: Array
    criterion: Criterion
    ladder: Ladder


class Points(NamedTuple):
    """Solutions with their certificates, one per strength."""

    coef: Array
    residual: Array
    converged: Array


class _Trail(NamedTuple):
    """The last solution, and how it changed with the strength on the way there."""

    point: Point
    lam: Array
    velocity: Array


class Cursor(NamedTuple):
    """The counts that decide which stage is due."""

    remaining: Array
    support: Array
    stalled: Array


class Progress(NamedTuple):
    """Everything that one pass hands to the next."""

    points: Points
    cursor: Cursor
    trail: _Trail
    draft: Array  # The next strength's solution on the last working set, if it failed its check.
    drafted: Array
    priority: Array
    credit: Array
    attempts: Array
    stats: Array


class Stage(NamedTuple):
    """A size of working set and a method."""

    size: int
    newton: bool
    largest: bool

    def is_due(self, cursor: Cursor) -> Array:
        """Tell whether this stage can take the next pass, if no earlier one can."""
        fits = self.largest | (cursor.support <= int(_FILL * self.size))
        return (cursor.remaining > 0) & fits & (self.newton | ~cursor.stalled)


def stages(loss: Loss) -> list[Stage]:
    """List the stages in the order in which a path can need them."""
    p = len(loss.diagonal)
    if p <= _NEWTON_COLUMNS:
        return [Stage(p, newton=True, largest=True)]
    sizes = [_SMALLEST_WORKING_SET << doublings for doublings in range(p.bit_length())]
    sizes = [size for size in sizes if 1.5 * size <= p]
    if isinstance(loss, DesignLoss):
        # Past the last Gram matrix, sizes grow faster: only dense penalties get this far.
        small = [size for size in sizes if size <= largest_gram(len(loss.y))]
        sizes = small + sizes[len(small) :: 3]
    return [Stage(size, newton, size == p) for size in [*sizes, p] for newton in (False, True)]


def begin(task: Task, null: Point, top: Array, sparse: Array) -> Progress:
    """Start a path at its null fit, which is the solution at the strength ``top``."""
    count, p, dtype = len(task.ladder.lams), len(null.coef), null.coef.dtype
    points = Points(jnp.zeros((count, p), dtype), jnp.zeros(count, dtype), jnp.zeros(count, bool))
    support = jnp.where(sparse, (task.factors == 0).sum(dtype=jnp.int32), p)
    cursor = Cursor(task.ladder.length, support, jnp.bool_(False))
    trail = _Trail(null, top, jnp.zeros(p, dtype))
    priority = _priority(task, top, null.coef, null, null)
    credit = jnp.int32(_SAVINGS * _EARNINGS)
    return Progress(points, cursor, trail, null.coef, jnp.bool_(False), priority, credit, jnp.int32(0), jnp.zeros(3, jnp.int32))


def run_stage(task: Task, progress: Progress, max_passes: Array, stage: Stage) -> Progress:
    """Take passes for as long as the stage is due."""

    def is_due(state: tuple[Progress, Array]) -> Array:
        progress, passes = state
        return stage.is_due(progress.cursor) & (passes < max_passes)

    def take_pass(state: tuple[Progress, Array]) -> tuple[Progress, Array]:
        progress, passes = state
        return _take_pass(task, progress, stage), passes + 1

    return lax.while_loop(is_due, take_pass, (progress, jnp.int32(0)))[0]


def follow(task: Task, progress: Progress) -> Points:
    """Run every stage in turn, as one traceable computation."""
    for stage in stages(task.loss):
        progress = run_stage(task, progress, _MAX_ATTEMPTS * task.ladder.length, stage)
    return progress.points


def check(task: Task, lams: Array, coef: Array) -> tuple[Points, Array]:
    """Certify a stack of solutions. Also give the gradient of the loss at each."""
    gradient = task.loss.gradient(coef)
    certify_one = partial(certify, task.penalty, task.criterion, task.factors, task.loss.diagonal)
    return Points(coef, *jax.vmap(certify_one)(lams, coef, gradient)), gradient


def _take_pass(task: Task, progress: Progress, stage: Stage) -> Progress:
    columns = None if stage.largest else lax.top_k(progress.priority, stage.size)[1]
    lanes = lax.iota(jnp.int32, _WINDOW)
    lams, slots = task.ladder.at(task.ladder.length - progress.cursor.remaining + lanes)
    sweep = _sweep(task, progress, stage, columns, lams)
    coef = sweep.coef
    if columns is not None:
        coef = jnp.zeros((_WINDOW, len(task.factors)), coef.dtype).at[:, columns].set(coef)
    points, gradient = check(task, lams, coef)

    passed = lax.argmin(jnp.append(points.converged & (lanes < sweep.count), False), 0, jnp.int32)
    hopeless = stage.newton & (sweep.exhausted & (sweep.count == 1) | (progress.attempts + 1 >= _MAX_ATTEMPTS))
    kept = jnp.maximum(passed, hopeless.astype(jnp.int32))
    attempts = jnp.where(kept > 0, 0, progress.attempts + 1)
    stalled = progress.cursor.stalled | (sweep.exhausted | (attempts >= _MAX_ATTEMPTS // 2)) & (not stage.newton)
    slots = jnp.where(lanes < kept, slots, len(task.ladder.lams))
    stored = jax.tree.map(lambda a, b: a.at[slots].set(b, mode="drop"), progress.points, points)

    def lane(index: Array) -> Point:
        return Point(coef[index], gradient[index])

    old = progress.trail
    before = jnp.where(kept > 1, coef[kept - 2], old.point.coef)
    moved = _extend(before, jnp.where(kept > 1, lams[kept - 2], old.lam), lane(kept - 1), lams[kept - 1])
    trail = jax.tree.map(partial(jnp.where, kept > 0), moved, old)
    last = sweep.count - 1
    draft = lane(jnp.minimum(kept, last))
    priority = _priority(task, lams[last], trail.point.coef, draft, lane(last))
    support = jnp.maximum(progress.cursor.support, sweep.support)
    # A working set that is too small to hold both the old support and the new one must grow.
    crowded = attempts >= _MAX_ATTEMPTS // 4
    support = jnp.where(crowded & (attempts % (_MAX_ATTEMPTS // 4) == 0), jnp.maximum(support, stage.size), support)
    cursor = Cursor(progress.cursor.remaining - kept, support, stalled)
    return Progress(stored, cursor, trail, draft.coef, kept < sweep.count, priority, sweep.credit, attempts, progress.stats + jnp.stack([1, sweep.iterations, sweep.iterations*stage.newton]).astype(jnp.int32))


def _extend(before: Array, lam_before: Array, point: Point, lam: Array) -> _Trail:
    """Give the trail that ends at ``point``."""
    velocity = jnp.where(lam < lam_before, (point.coef - before) / (lam - lam_before), 0)
    return _Trail(point, lam, velocity)


def _priority(task: Task, lam: Array, solved: Array, draft: Point, ahead: Point) -> Array:
    """Rank the columns for the next working set.

    First come the supports of the last solution and of the next one's draft, which a descent
    starts from. Then come the columns by the strength at which they would enter.
    """
    gradient = jnp.maximum(jnp.abs(draft.gradient), jnp.abs(ahead.gradient))
    entry = task.penalty.lam_max(gradient, task.loss.diagonal) / (lam * task.factors)
    entry = jnp.where(gradient > 0, 1 - 1 / (1 + entry), 0)
    rank = jnp.where(ahead.coef != 0, jnp.maximum(entry, 0.5), entry)
    rank = jnp.where((solved != 0) | (draft.coef != 0) | (task.factors == 0), 2, rank)
    return rank.astype(jnp.float32)  # top_k is far faster in float32.


class _Sweep(NamedTuple):
    coef: Array
    trail: _Trail
    count: Array
    credit: Array
    iterations: Array
    exhausted: Array
    support: Array
    stale: Array


def _sweep(
    task: Task, progress: Progress, stage: Stage, columns: Array | None, lams: Array
) -> _Sweep:
    """Solve the strengths in turn on the working set, each from a guess based on the last."""
    quadratic: Quadratic = task.loss.quadratic(columns, rough=not stage.newton)
    factors, draft = take(task.factors, columns), take(progress.draft, columns)
    point, lam, velocity = progress.trail
    trail = _Trail(Point(*(take(part, columns) for part in point)), lam, take(velocity, columns))
    lanes = jnp.minimum(progress.cursor.remaining, _WINDOW)
    budget = _iteration_budget(task.loss, stage)

    def solve_next(sweep: _Sweep) -> _Sweep:
        lam, last = lams[sweep.count], sweep.trail.point
        tolerance = task.criterion.tolerance(task.penalty, lam, last.coef, quadratic.diagonal)
        problem = Subproblem(quadratic, task.penalty, lam * factors, _MARGIN * tolerance)
        guess = last.coef + (lam - sweep.trail.lam) * sweep.trail.velocity
        guess = jnp.where(guess * last.coef > 0, guess, 0)
        guess = jnp.where((sweep.count == 0) & progress.drafted, draft, guess)
        earnings = _EARNINGS + sweep.support // 2
        credit = jnp.minimum(sweep.credit + earnings, _SAVINGS * earnings)
        limit = _MAX_NEWTON_STEPS + 4 * earnings if stage.newton else credit
        point, iterations, settled = descend(problem, last, guess - last.coef, limit, stage.newton)
        used = (point.coef != 0).astype(lam.dtype)
        support, depth = reduce_together([used], [used * lax.iota(lam.dtype, stage.size)])
        return _Sweep(
            sweep.coef.at[sweep.count].set(point.coef),
            _extend(last.coef, sweep.trail.lam, point, lam),
            sweep.count + 1,
            credit - iterations,
            sweep.iterations + iterations,
            ~settled,
            support.astype(jnp.int32),
            (depth > _DEEP * stage.size) & (not stage.largest),
        )

    def goes_on(sweep: _Sweep) -> Array:
        return (sweep.count < lanes) & ~sweep.exhausted & (sweep.iterations < budget) & ~sweep.stale

    coef, none = jnp.zeros((_WINDOW, stage.size), lams.dtype), jnp.int32(0)
    start = _Sweep(coef, trail, none, progress.credit, none, jnp.bool_(False), progress.cursor.support, jnp.bool_(False))
    return lax.while_loop(goes_on, solve_next, start)


def _iteration_budget(loss: Loss, stage: Stage) -> int:
    if stage.largest:
        return 10**6
    entries = max(leaf.size for leaf in jax.tree.leaves(loss))
    return int(_BUDGET * (20 + 15 * entries / (stage.size**2 + 10**5)))
