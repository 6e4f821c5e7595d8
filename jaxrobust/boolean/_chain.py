"""Annealed draws of a dense network without its weights: the chain of disagreements.

A layer's outputs on two inputs depend, in law, only on the number D of bits in which the inputs
differ. So each draw carries D through the layers, and then draws the head's outputs.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._platform import in_float64
from jaxrobust._pytree import static
from jaxrobust.boolean._alias import FEWEST_COLUMNS, Alias, look_up
from jaxrobust.boolean._binomial import binomial_pmf, sample_binomial
from jaxrobust.boolean._dense import DenseNet
from jaxrobust.boolean._function import BooleanFunction, pair_law
from jaxrobust.boolean._fusion import computed_once
from jaxrobust.boolean._layer import independent_differ, neuron_chances
from jaxrobust.boolean._noise import Levels
from jaxrobust.boolean._sampler import (
    Block,
    Sampler,
    blocks_abreast,
    blocks_per_call,
    outcomes,
    power_of_two,
)
from jaxrobust.boolean._words import random_words, stored_words

# Up to this width, the transitions at ρ = 0 are a table, of at most 17 MB.
_WIDEST_TABLE = 4096
# Rough costs of one step of one draw, in nanoseconds. They only size the blocks.
_TABLE_STEP, _BINOMIAL_STEP = 4, 400
_LONGEST_BLOCK = 2e8
_VALUES_PER_BLOCK = 2**22


def independent_differs(n: int) -> np.ndarray:
    """Give the chance that a neuron's outputs differ at ρ = 0, for each D from 0 to n."""
    with in_float64():
        return np.asarray(jax.jit(independent_differ)(np.arange(n + 1) / n))


class _Laws(NamedTuple):
    """Laws of D, each on the window that reaches 8 standard deviations to either side."""

    window: Alias
    lowest: Any

    @classmethod
    def of(cls, pmf: np.ndarray) -> "_Laws":
        size = pmf.shape[1]
        width = min(max(1 << math.ceil(math.log2(8 * math.sqrt(size - 1))), FEWEST_COLUMNS), size)
        lowest = np.clip(pmf.argmax(1) - width // 2, 0, size - width)[:, None]
        window = np.take_along_axis(pmf, lowest + np.arange(width), axis=1)
        return cls(Alias.of(window), lowest.astype(np.uint32) if width < size else None)

    def sample(self, rows: Array, choice: Array, coin: Array) -> Array:
        found = self.window.sample(rows, choice, coin)
        return found if self.lowest is None else found + look_up(self.lowest, rows, jnp.uint32(0))


@lru_cache(maxsize=8)
def _transitions(n: int) -> _Laws:
    return _Laws.of(binomial_pmf(n, independent_differs(n)))


def has_chain(net: Any) -> bool:
    """Tell whether a model's annealed draws can follow the chain."""
    return isinstance(net, DenseNet) and (net.depth > 0 or net.head.by_distance)


def reads_distance(net: DenseNet) -> bool:
    """Tell whether the head's outputs follow from the last layer's D, which is then uniform."""
    return net.head.by_distance and (net.rho == 0 or net.depth == 0)


class _State(NamedTuple):
    distance: Array
    layer: Array


class Chain(Sampler):
    """Gives a row of counts for each of several depths, which share their first layers."""

    n: int = static()
    start: Any  # The law of the first D as a table, or each level's ε, or its number of flips.
    transitions: _Laws | None
    rho: Any  # None at ρ = 0.
    gaps: Any  # The layers between one read-out and the next.
    head: BooleanFunction
    flip_below: Any  # For each D, a 31-bit draw below this flips the output. Or None.

    @classmethod
    def of(cls, nets: Sequence[DenseNet], levels: Levels) -> "Chain":
        """Prepare networks that agree in `reads_distance`, and in all but their rising depths."""
        net = nets[-1]
        n, count, by_distance = net.n, len(levels.values), reads_distance(net)
        rho = np.float64(net.rho) if net.rho and net.depth else None
        tabled = rho is None and n <= _WIDEST_TABLE
        head_cost = 4 if by_distance else net.head.sample_cost(n)
        step_cost = _TABLE_STEP if tabled else _BINOMIAL_STEP
        cost = count * (step_cost * (net.depth + 1) + 4 * head_cost * len(nets))
        fitting = min(_LONGEST_BLOCK / cost, _VALUES_PER_BLOCK / (count * head_cost))
        draws = power_of_two(fitting, 1, power_of_two((8192 if tabled else 1024) / count, 64, 8192))
        stops = [one.depth - (not by_distance) for one in nets]
        flip = net.head.flip_by_distance(n) if by_distance else None
        return cls(
            draws=draws,
            inputs=1,
            blocks=blocks_per_call(draws * cost),
            abreast=blocks_abreast(draws * cost, draws * count * head_cost),
            values=draws * count * head_cost,
            x64=not (tabled and by_distance),
            fingerprint=net.fingerprint(),
            n=n,
            start=_Laws.of(levels.distance_pmf(n)) if tabled else np.array(levels.values),
            transitions=_transitions(n) if tabled else None,
            rho=rho,
            gaps=np.diff(stops, prepend=0).astype(np.int32),
            head=net.head,
            flip_below=None if flip is None else np.rint(flip * 2**31).astype(np.uint32),
        )

    def _words(self, key: Array, levels: int, stream: Array | int = 0) -> list[Array]:
        """Give random words that all levels share, which leaves each level's law as it is."""
        shape = levels, self.draws
        return [jnp.broadcast_to(w, shape) for w in stored_words(key, (1, self.draws), stream)]

    def _first_distance(self, key: Array) -> Array:
        if isinstance(self.start, _Laws):
            rows = jnp.arange(len(self.start.window.keep))[:, None]
            return self.start.sample(rows, *self._words(key, len(rows)))
        start = jnp.broadcast_to(self.start[:, None], (len(self.start), self.draws))
        if jnp.issubdtype(start.dtype, jnp.floating):
            start = sample_binomial(key, self.n, start)
        return start.astype(jnp.uint32)

    def _neuron_chances(self, key: Array, distance: Array) -> tuple[Array, Array, Array]:
        share = jnp.where(distance == self.n, 1, distance.astype(jnp.float64) / self.n)
        if self.rho is None:
            half = jnp.full_like(share, 0.5)
            return half, half, computed_once(independent_differ(share))
        common = computed_once(jax.random.normal(key, (2, 1, self.draws), jnp.float64))
        return neuron_chances(share, self.rho, *common)

    def _next_distance(self, key: Array, layer: Array, distance: Array) -> Array:
        if self.transitions is not None:
            return self.transitions.sample(distance, *self._words(key, len(distance), layer))
        common_key, own_key = jax.random.split(jax.random.fold_in(key, layer))
        differ = self._neuron_chances(common_key, distance)[-1]
        return sample_binomial(own_key, self.n, differ).astype(jnp.uint32)

    def _outputs(self, key: Array, layer: Array, distance: Array) -> tuple[Array, Array]:
        if self.flip_below is None:
            common_key, own_key = jax.random.split(jax.random.fold_in(key, layer))
            law = computed_once(pair_law(*self._neuron_chances(common_key, distance)))
            return tuple(self.head.sample_outputs(own_key, self.n, law))  # type: ignore[return-value]
        coin = computed_once(random_words(key, (1, self.draws), layer)[0])
        clean = jnp.where(coin & 1, jnp.int8(-1), jnp.int8(1))
        flips = coin >> 1 < look_up(self.flip_below[None], 0, distance)
        return clean, jnp.where(flips, -clean, clean)

    def count(self, key: Array, block: Block) -> Array:
        noise_key, layer_key, head_key = jax.random.split(block.key(key), 3)

        def read_out(state: _State, gap: Array) -> tuple[_State, Array]:
            def step(layer: Array, distance: Array) -> Array:
                return self._next_distance(layer_key, layer, distance)

            layer = state.layer + gap
            distance = lax.fori_loop(state.layer, layer, step, state.distance)
            pair = self._outputs(head_key, layer, distance)
            return _State(distance, layer), outcomes(*pair, block.live(self.draws)[None])

        start = _State(self._first_distance(noise_key), jnp.int32(0))
        return lax.scan(read_out, start, self.gaps)[1]
