"""Runs samplers over a range of draws: in chunks, on all cores, with progress."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import jax
import numpy as np
from jax import Array, lax

from jaxrobust import _platform
from jaxrobust._checks import as_count
from jaxrobust._compat import enable_x64, x64_is_on
from jaxrobust._progress import Progress
from jaxrobust.boolean._function import require_signs
from jaxrobust.boolean._sampler import MOST_BLOCKS, Block, Sampler, ceil_div

_MOST_THREADS = 16
# Fewer threads run when their blocks would hold more than this together.
_MOST_VALUES = 2**28


@partial(jax.jit, static_argnums=3)
def count_blocks(sampler: Sampler, key: Array, blocks: Array, side_by_side: bool) -> Array:
    """Count the outcomes of each block, given as a row of the fields of `Block`."""

    def count(fields: Array) -> Array:
        return sampler.count(key, Block(*fields))

    return jax.vmap(count)(blocks) if side_by_side else lax.map(count, blocks)


def run(
    description: str,
    samplers: Sequence[Sampler],
    key: Array,
    draws: range,
    inputs: int = 1,
    chunk_size: int | None = None,
) -> list[np.ndarray]:
    """Give each sampler's int64 counts ``[rows, levels, 3]`` over the ``draws``.

    With several inputs a draw, the rows are the draws.
    """
    chunk_size = None if chunk_size is None else as_count("chunk_size", chunk_size, 1)
    # A second thread keeps an accelerator busy while the first adds up its counts.
    cores = min(os.cpu_count() or 1, _MOST_THREADS) if _platform.on_cpu(key) else 2
    pool, totals = ThreadPoolExecutor(cores), []
    with ExitStack() as stack:
        # An interrupt returns at once. Each thread stops when its present call ends.
        stack.callback(pool.shutdown, wait=False)
        progress = stack.enter_context(Progress(description, len(samplers)))
        for index, sampler in enumerate(samplers):
            job = _Job(sampler, key, draws, inputs, chunk_size, partial(progress.report, index))
            threads = max(min(cores, job.calls, _MOST_VALUES // max(sampler.values, 1)), 1)
            list(pool.map(job.work, (range(t, job.calls, threads) for t in range(threads))))
            totals.append(job.totals)
    return totals


class _Job:
    """One sampler's blocks, in order of draw and then of slab, and the counts so far."""

    def __init__(
        self,
        sampler: Sampler,
        key: Array,
        draws: range,
        inputs: int,
        chunk_size: int | None,
        report: Callable[[float], None],
    ) -> None:
        (device,) = key.devices()
        with enable_x64(sampler.x64):
            self.sampler, self.key = jax.device_put((sampler, key), device)
        self.draws, self.inputs, self.report = draws, inputs, report
        self.side_by_side = not _platform.on_cpu(key)
        if sampler.fingerprint and sampler.x64 and not x64_is_on():
            self.side_by_side = False  # vmap would trace the user's code again, in float64.
        self.slabs = ceil_div(inputs, sampler.inputs)
        self.origin = draws.start - draws.start % sampler.draws
        blocks = ceil_div(draws.stop - self.origin, sampler.draws) * self.slabs
        if chunk_size is None:
            self.per_call = sampler.abreast if self.side_by_side else sampler.blocks
        else:
            self.per_call = min(ceil_div(chunk_size, sampler.draws), blocks, MOST_BLOCKS)
        self.calls, self.done = ceil_div(blocks, self.per_call), 0
        self.totals, self.lock = np.zeros((), np.int64), threading.Lock()

    def work(self, calls: range) -> None:
        """Make these calls, and add up their counts."""
        size, draws = self.sampler.draws, self.draws
        for call in calls:
            group, slab = np.divmod(call * self.per_call + np.arange(self.per_call), self.slabs)
            start = self.origin + size * group
            first, stop = (np.clip(end - start, 0, size) for end in (draws.start, draws.stop))
            inputs = np.minimum(self.inputs - slab * self.sampler.inputs, self.sampler.inputs)
            fields = np.stack([start >> 32, start, slab, first, stop, inputs], axis=1)
            with enable_x64(self.sampler.x64):
                found = count_blocks(
                    self.sampler, self.key, fields.astype(np.uint32), self.side_by_side
                )
            counts = np.asarray(found, np.int64)
            require_signs(counts.sum(), counts.shape[2] * self._pairs(counts, stop - first, inputs))
            with self.lock:
                self._add(counts, start - draws.start)
                self.done += 1
                self.report(self.done / self.calls)

    def _pairs(self, counts: np.ndarray, draws: np.ndarray, inputs: np.ndarray) -> int:
        """Give the number of pairs that a call saw at each level."""
        return int(draws @ inputs) * (counts.shape[1] if self.inputs == 1 else 1)

    def _add(self, counts: np.ndarray, offsets: np.ndarray) -> None:
        if self.inputs == 1:
            self.totals = self.totals + counts.sum(0)
            return
        if not self.totals.ndim:
            self.totals = np.zeros((len(self.draws), *counts.shape[2:]), np.int64)
        rows = offsets[:, None] + np.arange(self.sampler.draws)
        live = (rows >= 0) & (rows < len(self.draws))
        np.add.at(self.totals, rows[live], counts[live])
