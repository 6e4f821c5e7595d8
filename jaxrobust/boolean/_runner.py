"""Runs samplers over a range of draws: in chunks, on all cores and devices, with progress."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxrobust import _hosts, _platform
from jaxrobust._checks import as_count
from jaxrobust._compat import enable_x64, x64_is_on
from jaxrobust._mesh import Devices, spread
from jaxrobust.boolean._function import require_signs
from jaxrobust.boolean._sampler import MOST_BLOCKS, Block, Sampler, ceil_div

_MOST_THREADS = 16
# Fewer threads run when their blocks would hold more than this together.
_MOST_VALUES = 2**28


@partial(jax.jit, static_argnums=(3, 4))
def count_blocks(
    sampler: Sampler, key: Array, blocks: Array, side_by_side: bool, mesh: Mesh | None
) -> Array:
    """Count the outcomes of each block, given as a row of the fields of `Block`."""

    def count_all(sampler: Sampler, key: Array, blocks: Array) -> Array:
        @jax.jit
        def count(block: Block) -> Array:
            return sampler.count(key, block)

        def unless_empty(block: Block) -> Array:
            zeros = jnp.zeros_like(count.eval_shape(block))
            return lax.cond(block.first < block.stop, count, lambda _: zeros, block)

        each = Block(*blocks.T)
        return jax.vmap(count)(each) if side_by_side else lax.map(unless_empty, each)

    return spread(count_all, mesh, (None, None, 0))(sampler, key, blocks)


class Runner:
    """Samplers on their devices. Each process makes its share of the calls, and adds them up."""

    def __init__(
        self,
        samplers: Sequence[Sampler],
        key: Array,
        devices: Devices,
        inputs: int = 1,
        chunk_size: int | None = None,
    ) -> None:
        chunk_size = None if chunk_size is None else as_count("chunk_size", chunk_size, 1)
        self.devices, own = devices, Devices(devices.local)
        self.stations = [
            _Station(one, key, own.with_float64() if one.x64 else own, inputs, chunk_size)
            for one in samplers
        ]

    @property
    def stride(self) -> int:
        """The draws that give every device one call of the slowest sampler."""
        return self.devices.processes * min(station.stride for station in self.stations)

    def count(self, draws: range, report: Callable[[float], None]) -> list[np.ndarray]:
        """Give each sampler's int64 counts ``[rows, levels, 3]`` over the ``draws``.

        With several inputs a draw, the rows are the draws.
        """
        pool, totals = ThreadPoolExecutor(_MOST_THREADS), []

        def report_share(index: int, share: float) -> None:
            report((index + share) / len(self.stations))

        with ExitStack() as stack:
            # An interrupt returns at once. Each thread stops when its present call ends.
            stack.callback(pool.shutdown, wait=False)
            for index, station in enumerate(self.stations):
                job = _Job(station, draws, self.devices, partial(report_share, index))
                threads = min(station.threads, len(job.calls))
                list(pool.map(job.work, (job.calls[t::threads] for t in range(threads))))
                totals.append(job.totals)
        return _hosts.total(self.devices, totals)


class _Station:
    """One sampler on this process's devices."""

    def __init__(
        self, sampler: Sampler, key: Array, devices: Devices, inputs: int, chunk_size: int | None
    ) -> None:
        with enable_x64(sampler.x64), devices.scope():
            self.sampler, self.key = devices.put((sampler, key))
            on_cpu = _platform.on_cpu()
        # vmap would trace the user's code again, in float64.
        retraced = sampler.fingerprint and sampler.x64 and not x64_is_on()
        self.devices, self.side_by_side = devices, not (on_cpu or retraced)
        self.inputs, self.slabs = inputs, ceil_div(inputs, sampler.inputs)
        self.shrinks, self.width = chunk_size is not None, len(devices.members)
        if chunk_size is None:
            self.each = sampler.abreast if self.side_by_side else sampler.blocks
        else:
            self.each = min(ceil_div(chunk_size, sampler.draws), MOST_BLOCKS)
        # A second thread keeps an accelerator busy while the first adds up its counts.
        cores = min(os.cpu_count() or 1, _MOST_THREADS) if on_cpu else 2
        self.threads = max(min(cores, _MOST_VALUES // max(sampler.values, 1)), 1)

    @property
    def stride(self) -> int:
        return self.sampler.draws * ceil_div(self.each * self.width, self.slabs)

    def per_call(self, blocks: int) -> int:
        """Give the blocks in a call. By default, jobs of every size share one program."""
        fitting = min(self.each, ceil_div(blocks, self.width)) if self.shrinks else self.each
        return fitting * self.width

    def count(self, fields: np.ndarray) -> np.ndarray:
        with enable_x64(self.sampler.x64), self.devices.scope():
            options = self.side_by_side, self.devices.mesh
            found = count_blocks(self.sampler, self.key, fields.astype(np.uint32), *options)
        return np.asarray(found, np.int64)


class _Job:
    """One sampler's blocks, in order of draw and then of slab, and the counts so far."""

    def __init__(
        self, station: _Station, draws: range, devices: Devices, report: Callable[[float], None]
    ) -> None:
        self.station, self.sampler, self.inputs = station, station.sampler, station.inputs
        self.draws, self.report = draws, report
        self.origin = draws.start - draws.start % self.sampler.draws
        blocks = ceil_div(draws.stop - self.origin, self.sampler.draws) * station.slabs
        # Processes may size their calls differently, so they share out the blocks themselves.
        self.blocks = devices.share(blocks)
        self.per_call = station.per_call(max(len(self.blocks), 1))
        self.calls, self.done = range(ceil_div(len(self.blocks), self.per_call)), 0
        self.totals, self.lock = np.zeros((), np.int64), threading.Lock()

    def work(self, calls: range) -> None:
        """Make these calls, and add up their counts."""
        size, draws, blocks = self.sampler.draws, self.draws, self.blocks
        for call in calls:
            places = blocks.start + blocks.step * (call * self.per_call + np.arange(self.per_call))
            group, slab = np.divmod(places, self.station.slabs)
            start = self.origin + size * group
            first, stop = (np.clip(end - start, 0, size) for end in (draws.start, draws.stop))
            inputs = np.minimum(self.inputs - slab * self.sampler.inputs, self.sampler.inputs)
            counts = self.station.count(
                np.stack([start >> 32, start, slab, first, stop, inputs], 1)
            )
            require_signs(counts.sum(), counts.shape[2] * self._pairs(counts, stop - first, inputs))
            with self.lock:
                self._add(counts, start - draws.start)
                self.done += 1
                self.report(self.done / len(self.calls))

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
