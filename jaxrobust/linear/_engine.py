"""Follow a path down its strengths, on working sets, and certify each point.

A *pass* picks a working set, descends through up to ``_WINDOW`` strengths on it, and checks them
all against every column with one matrix product. It keeps the strengths that pass, up to the
first that does not. A *stage* repeats passes with one size of working set and one method, and
is the unit of compilation. Under a trace every stage is compiled, and most run for zero passes.
On concrete data only the stages that fall due are run, and so compiled.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._checks import is_traced
from jaxrobust.linear._certificate import Points
from jaxrobust.linear._descent import Point, Subproblem, descend
from jaxrobust.linear._loss import DesignLoss, Loss, largest_gram, take
from jaxrobust.linear._reduce import reduce_together
from jaxrobust.linear._task import Model, Task, check, set_up
from jaxrobust.penalties import Penalty

# Strengths per pass. More share the cost of a check; fewer lose less to a missed column.
_WINDOW = 16
_SMALLEST_WORKING_SET = 256
# A working set doubles once the support fills this share of it.
_FILL = 0.6
# A pass ends once a column ranked below this share of the working set has entered, since the
# columns outside it are then likely to be next.
_DEEP = 0.8
# Up to this many columns, factoring is so cheap that Newton's method is used from the start.
_NEWTON_COLUMNS = 64
# Each strength earns conjugate gradients this many iterations, plus half of its support's size,
# and _SAVINGS strengths' worth can be saved up. Running out hands the path to Newton's method.
_EARNINGS = 20
_SAVINGS = 8
_MAX_NEWTON_STEPS = 1000
# After each so many failed passes at one strength the working set grows. After twice as many
# Newton's method takes over, and after four times as many the strength is given up.
_PATIENCE = 6
# Descents aim below the tolerance, to leave room for the drift of their gradient.
_MARGIN = 0.9
# Control returns to Python, for interrupts and progress, after passes over this many entries.
_ENTRIES_PER_CALL = 2**22
_BUDGET = 3.0

# Called with the share of a path that is done.
Report = Callable[[float], None]


class _Trail(NamedTuple):
    """The last solution, and how it changed with the strength on the way there."""

    point: Point
    lam: Array
    velocity: Array


class _Cursor(NamedTuple):
    """The counts that decide which stage is due."""

    remaining: Array
    support: Array
    stalled: Array


class _Progress(NamedTuple):
    """Everything that one pass hands to the next."""

    points: Points
    cursor: _Cursor
    trail: _Trail
    draft: Array  # The next strength's solution on the last working set, if it failed its check.
    drafted: Array
    priority: Array
    credit: Array
    attempts: Array
    stats: Array


class _Stage(NamedTuple):
    """A size of working set and a method."""

    size: int
    newton: bool
    largest: bool

    def is_due(self, cursor: _Cursor) -> Array:
        """Tell whether this stage can take the next pass, if no earlier one can."""
        fits = self.largest | (cursor.support <= int(_FILL * self.size))
        return (cursor.remaining > 0) & fits & (self.newton | ~cursor.stalled)


def follow(
    loss: Loss, model: Model, penalty: Penalty, lams: Array | None, report: Report | None = None
) -> tuple[Task, Points]:
    """Solve each positive strength of the decreasing ``lams``, or of the default grid."""
    task, progress = _begin(loss, model, penalty, lams)
    if is_traced(progress):
        for stage in _stages(loss):
            progress = _run_stage(loss, task, progress, 4 * _PATIENCE * task.ladder.length, stage)
        return task, progress.points

    passes = max(1, _ENTRIES_PER_CALL // _entries(loss))
    first = cursor = jax.device_get(progress.cursor)
    for stage in _stages(loss):
        while stage.is_due(cursor):
            progress = _run_stage(loss, task, progress, passes, stage)
            cursor = jax.device_get(progress.cursor)
            if report is not None:
                report(1 - cursor.remaining / first.remaining)
    global STATS; STATS = progress.stats
    return task, progress.points


def _entries(loss: Loss) -> int:
    return max(leaf.size for leaf in jax.tree.leaves(loss))


def _stages(loss: Loss) -> list[_Stage]:
    """List the stages in the order in which a path can need them."""
    p = len(loss.diagonal)
    if p <= _NEWTON_COLUMNS:
        return [_Stage(p, newton=True, largest=True)]
    sizes = [_SMALLEST_WORKING_SET << doublings for doublings in range(p.bit_length())]
    sizes = [size for size in sizes if 1.5 * size <= p]
    if isinstance(loss, DesignLoss):
        # Past the last Gram matrix, sizes grow faster: only dense penalties get this far.
        small = [size for size in sizes if size <= largest_gram(len(loss.y))]
        sizes = small + sizes[len(small) :: 3]
    return [_Stage(size, newton, size == p) for size in [*sizes, p] for newton in (False, True)]


@jax.jit
def _begin(loss: Loss, model: Model, penalty: Penalty, lams: Array | None) -> tuple[Task, _Progress]:
    """Start a path at its null fit."""
    task, (null, top, sparse) = set_up(loss, model, penalty, lams)
    count, p, dtype = len(task.ladder.lams), len(null.coef), null.coef.dtype
    support = jnp.where(sparse, ((task.factors == 0) & model.used).sum(dtype=jnp.int32), p)
    return task, _Progress(
        Points(jnp.zeros((count, p), dtype), jnp.zeros(count, dtype), jnp.zeros(count, bool)),
        _Cursor(task.ladder.length, support, stalled=jnp.bool_(False)),
        _Trail(null, top, velocity=jnp.zeros(p, dtype)),
        draft=null.coef,
        drafted=jnp.bool_(False),
        priority=_priority(loss, task, top, null.coef, null, null),
        credit=jnp.int32(_SAVINGS * _EARNINGS),
        attempts=jnp.int32(0),
        stats=jnp.zeros(3, jnp.int32),
    )


@partial(jax.jit, static_argnames="stage", donate_argnames="progress")
def _run_stage(
    loss: Loss, task: Task, progress: _Progress, max_passes: Array, stage: _Stage
) -> _Progress:
    """Take passes for as long as the stage is due."""

    def is_due(state: tuple[_Progress, Array]) -> Array:
        progress, passes = state
        return stage.is_due(progress.cursor) & (passes < max_passes)

    def take_pass(state: tuple[_Progress, Array]) -> tuple[_Progress, Array]:
        progress, passes = state
        return _take_pass(loss, task, progress, stage), passes + 1

    return lax.while_loop(is_due, take_pass, (progress, jnp.int32(0)))[0]


def _take_pass(loss: Loss, task: Task, progress: _Progress, stage: _Stage) -> _Progress:
    cursor, old = progress.cursor, progress.trail
    columns = None if stage.largest else lax.top_k(progress.priority, stage.size)[1]
    lanes = lax.iota(jnp.int32, _WINDOW)
    lams, slots = task.ladder.at(task.ladder.length - cursor.remaining + lanes)
    sweep = _sweep(loss, task, progress, stage, columns, lams)
    coef = sweep.coef
    if columns is not None:
        coef = jnp.zeros((_WINDOW, len(task.factors)), coef.dtype).at[:, columns].set(coef)
    points, gradient = check(loss, task, lams, coef)

    passed = lax.argmin(jnp.append(points.converged & (lanes < sweep.count), False), 0, jnp.int32)
    attempts = progress.attempts + 1
    hopeless = sweep.exhausted & (sweep.count == 1) | (attempts >= 4 * _PATIENCE)
    kept = jnp.maximum(passed, (hopeless & stage.newton).astype(jnp.int32))
    attempts = jnp.where(kept > 0, 0, attempts)
    slots = jnp.where(lanes < kept, slots, len(task.ladder.lams))
    stored = jax.tree.map(lambda a, b: a.at[slots].set(b, mode="drop"), progress.points, points)

    def lane(index: Array) -> Point:
        return Point(coef[index], gradient[index])

    before = jnp.where(kept > 1, coef[kept - 2], old.point.coef)
    lam_before = jnp.where(kept > 1, lams[kept - 2], old.lam)
    moved = _extend(before, lam_before, lane(kept - 1), lams[kept - 1])
    trail = jax.tree.map(partial(jnp.where, kept > 0), moved, old)
    last = sweep.count - 1
    draft = lane(jnp.minimum(kept, last))
    crowded = (attempts > 0) & (attempts % _PATIENCE == 0)
    support = jnp.maximum(cursor.support, jnp.where(crowded, stage.size, sweep.support))
    stalled = cursor.stalled | sweep.exhausted | (attempts >= 2 * _PATIENCE)
    return _Progress(
        stored,
        _Cursor(cursor.remaining - kept, support, stalled),
        trail,
        draft=draft.coef,
        drafted=kept < sweep.count,
        priority=_priority(loss, task, lams[last], trail.point.coef, draft, lane(last)),
        credit=sweep.credit,
        attempts=attempts,
        stats=progress.stats + jnp.stack([1, sweep.iterations, sweep.iterations*stage.newton]).astype(jnp.int32),
    )


def _extend(before: Array, lam_before: Array, point: Point, lam: Array) -> _Trail:
    """Give the trail that ends at ``point``."""
    velocity = jnp.where(lam < lam_before, (point.coef - before) / (lam - lam_before), 0)
    return _Trail(point, lam, velocity)


def _priority(
    loss: Loss, task: Task, lam: Array, solved: Array, draft: Point, ahead: Point
) -> Array:
    """Rank the columns for the next working set.

    First come the supports of the last solution and of the next one's draft, which a descent
    starts from. Then come the columns by the strength at which they would enter.
    """
    gradient = jnp.maximum(jnp.abs(draft.gradient), jnp.abs(ahead.gradient))
    entry = task.penalty.lam_max(gradient, loss.diagonal) / (lam * task.factors)
    entry = jnp.where(gradient > 0, 1 - 1 / (1 + entry), 0)
    rank = jnp.where(ahead.coef != 0, jnp.maximum(entry, 0.5), entry)
    rank = jnp.where((solved != 0) | (draft.coef != 0), 2, rank)
    return rank.astype(jnp.float32)  # top_k is far faster in float32.


class _Sweep(NamedTuple):
    coef: Array
    trail: _Trail
    count: Array
    credit: Array
    iterations: Array
    support: Array
    exhausted: Array
    stale: Array


def _sweep(
    loss: Loss, task: Task, progress: _Progress, stage: _Stage, columns: Array | None, lams: Array
) -> _Sweep:
    """Solve the strengths in turn on the working set, each from a guess based on the last."""
    quadratic = loss.quadratic(columns, rough=not stage.newton)
    factors, draft = take(task.factors, columns), take(progress.draft, columns)
    point, lam, velocity = progress.trail
    trail = _Trail(Point(*(take(part, columns) for part in point)), lam, take(velocity, columns))
    lanes = jnp.minimum(progress.cursor.remaining, _WINDOW)
    budget = _iteration_budget(loss, stage)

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
            support.astype(jnp.int32),
            exhausted=~settled,
            stale=(depth > _DEEP * stage.size) & (not stage.largest),
        )

    def goes_on(sweep: _Sweep) -> Array:
        return (sweep.count < lanes) & (sweep.iterations < budget) & ~(sweep.exhausted | sweep.stale)

    coef, none, no = jnp.zeros((_WINDOW, stage.size), lams.dtype), jnp.int32(0), jnp.bool_(False)
    start = _Sweep(coef, trail, none, progress.credit, none, progress.cursor.support, no, no)
    return lax.while_loop(goes_on, solve_next, start)


def _iteration_budget(loss: Loss, stage: _Stage) -> int:
    if stage.largest:
        return 10**6
    return int(_BUDGET * (20 + 15 * _entries(loss) / (stage.size**2 + 10**5)))
