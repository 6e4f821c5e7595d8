"""Solve a problem's paths for every shape parameter, on all of its rows and on resamples of them.

A CPU takes one path on each core. A resample's copy of the data is made when its first path
starts and dropped when its last one ends, so memory does not grow with the number of resamples.
"""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

import numpy as np

from jaxrobust._compat import enable_x64
from jaxrobust._progress import Progress
from jaxrobust.linear._families import Gaussian
from jaxrobust.linear._moments import Totals, centre
from jaxrobust.linear._path import Path
from jaxrobust.linear._problem import Problem
from jaxrobust.linear._sample import Sample, stack
from jaxrobust.linear._task import default_strengths
from jaxrobust.penalties._base import grid_cells, grid_shape

# More than two resamples are held at once only if together they take less than this.
_SPARE_BYTES = 2**28

# Gives how many times each row counts in a resample, from the resample's number.
Draw = Callable[[int], np.ndarray]
# Takes a resample's number, a cell of the penalty's grid, and their path. Any thread may call it.
Consume = Callable[[int, int, Path], None]


class Jobs:
    """The paths that one call of a front door needs."""

    def __init__(self, problem: Problem, name: str, resampled: bool = False) -> None:
        self.problem, self.name, self.shape = problem, name, grid_shape(problem.penalty)
        self.cells = [grid_cells(problem.penalty, cell) for cell in range(math.prod(self.shape))]
        self.totals = None
        if resampled and problem.has_gram:
            weights = None if problem.weights is None else problem.weights / problem.weights.max()
            with np.errstate(all="ignore"):
                y = centre(problem.target.T, None if weights is None else weights / weights.mean())
                self.totals = Totals.of(problem.X, y[0][:, 0], weights)
        with enable_x64(True):
            self.whole = Sample(problem, problem.weights, self._totals(np.ones(len(problem.X))))
            if resampled or self.shape:
                self.whole.keep_on_device()

    @cached_property
    def lams(self) -> list[np.ndarray]:
        """Each cell's strengths. The default ones come from the whole data."""
        if self.problem.lams is not None:
            return [self.problem.lams] * len(self.cells)
        loss, model = self.whole.loss, self.whole.model
        with enable_x64(True):
            return [np.asarray(default_strengths(loss, model, cell)) for cell in self.cells]

    def fit(self) -> Path:
        """Fit the whole data."""
        return self.fit_with_resamples(0, np.ones, lambda *_: None)

    def fit_with_resamples(self, count: int, draw: Draw, consume: Consume) -> Path:
        """Fit the whole data, and hand over the paths of ``count`` resamples as they end."""
        lams: Sequence[np.ndarray | None] = [self.problem.lams] * len(self.cells)
        lams = self.lams if count else lams
        paths: dict[int, Path] = {}

        def deliver(number: int, cell: int, path: Path) -> None:
            if number:
                consume(number - 1, cell, path)
            else:
                paths[cell] = path

        def sample(number: int) -> Sample:
            return self._resample(draw(number - 1)) if number else self.whole

        with Progress(self.name, (1 + count) * len(self.cells)) as progress:
            self._on_threads(1 + count, sample, lams, deliver, progress)
        penalty = self.problem.penalty.for_response(self.whole.design.variance or 1.0)
        return stack([paths[cell] for cell in range(len(self.cells))], penalty, self.shape)

    def _totals(self, counts: np.ndarray) -> Totals | None:
        """Find a resample's sums by subtraction, if it only drops a few rows."""
        dropped = counts == 0
        if self.totals is None or dropped.mean() > 0.5 or (counts[~dropped] != 1).any():
            return None
        with np.errstate(all="ignore"):
            return self.totals.without(self.problem.X, dropped)

    def _resample(self, counts: np.ndarray) -> Sample:
        problem = self.problem
        weights = counts * (
            1.0 if problem.weights is None else problem.weights / problem.weights.max()
        )
        sample = Sample(problem, weights, self._totals(counts), self.whole.depth)
        if self.shape:
            sample.keep_on_device()
        return sample

    def _held(self) -> int:
        """Give how many resamples may be in memory at once."""
        (n, p), problem = self.problem.X.shape, self.problem
        copies = 1 if isinstance(problem.family, Gaussian) else 2 + len(problem.y)
        return max(2, _SPARE_BYTES // (8 * copies * p * (p if problem.has_gram else n)))

    def _on_threads(
        self,
        count: int,
        sample: Callable[[int], Sample],
        lams: Sequence[np.ndarray | None],
        deliver: Consume,
        progress: Progress,
    ) -> None:
        cells = len(self.cells)
        locks, held = [threading.Lock() for _ in range(count)], dict[int, Sample]()
        waiting = [cells] * count

        def run(job: int) -> None:
            number, cell = divmod(job, cells)
            report = partial(progress.report, job)
            report(0.0)
            with enable_x64(True):
                with locks[number]:
                    data = held.pop(number, None) or sample(number)
                    waiting[number] -= 1
                    if waiting[number]:
                        held[number] = data
                deliver(number, cell, data.solve(self.cells[cell], lams[cell], report))
            report(1.0)

        if count * cells == 1:
            return run(0)
        # The progress is closed first, which stops the threads on an error or an interrupt.
        workers = min(os.cpu_count() or 1, self._held() * cells)
        with ThreadPoolExecutor(workers) as pool, progress:
            list(pool.map(run, range(count * cells)))
