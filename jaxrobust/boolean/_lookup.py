"""A dense network on many inputs, by the method of the Four Russians.

Eight inputs of ±1 take only 256 values, so their share of each neuron's sum is looked up and not
multiplied out. On a CPU, with 16-bit sums, that is about three times as fast as a matrix product.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust.boolean._dense import DenseNet
from jaxrobust.boolean._fusion import computed_once
from jaxrobust.boolean._words import WORD, pack, unpack

# The standard deviation of a neuron's sum, in the units to which weights are rounded. An int16
# then holds 8 of them, which a sum exceeds once in 10¹⁵ times.
_DEVIATION = 4096
_NARROWEST, _WIDEST = 32, 1024
# With fewer inputs, building the tables costs more than they save.
_FEWEST_INPUTS = 256
# Past this, the rounding would no longer be small beside the differences between neurons.
_LARGEST_RHO = 0.99
_BYTES = 1 - 2 * ((np.arange(256)[:, None] >> np.arange(8)) & 1).astype(np.int16)


def suits(net: Any, inputs: int) -> bool:
    """Tell whether tables pay for a model that sees this many inputs a draw."""
    if not isinstance(net, DenseNet) or net.depth < 2 or net.rho > _LARGEST_RHO:
        return False
    return _NARROWEST <= net.n <= _WIDEST and inputs >= _FEWEST_INPUTS


def _pad_to_words(values: Array, *axes: int) -> Array:
    sizes = enumerate(values.shape)
    return jnp.pad(values, [(0, -size % WORD * (axis in axes)) for axis, size in sizes])


def _layer(words: Array, theta: Array) -> Array:
    """Map the words ``[n / 32, inputs]``, packed along the neurons, to the next layer's."""

    def next_word(block: Array) -> Array:
        groups = computed_once(block.T.reshape(-1, 8, WORD))
        table = sum(_BYTES[None, :, bit, None] * groups[:, None, bit] for bit in range(8))
        # A tie goes to the first input, which keeps the network odd.
        tie = np.outer(np.arange(len(groups)) == 0, _BYTES[:, 0] < 0).astype(np.int16)
        table = computed_once((table - tie[..., None]).reshape(-1, WORD))
        rows = (256 * g + ((words[g // 4] >> 8 * (g % 4)) & 255) for g in range(len(groups)))
        sums = sum(table.at[row].get(mode="promise_in_bounds", wrap_negative_indices=False) for row in rows)
        return pack(computed_once(sums) < 0)[:, 0]

    return lax.map(next_word, theta.reshape(-1, WORD, theta.shape[1]))


def outputs_by_lookup(net: DenseNet, weights: Array, words: Array) -> Array:
    """Give the ±1 outputs for inputs ``[n, words]`` that are packed along the inputs."""
    rounded = jnp.rint(weights * (_DEVIATION / math.sqrt(net.n))).astype(jnp.int16)
    read, head = net.neurons_read()
    layer = pack(_pad_to_words(unpack(words).T < 0, 1)).T
    layer = lax.scan(lambda *step: (_layer(*step), None), layer, _pad_to_words(rounded[:-1], 1, 2))[0]
    last = rounded[-1, read]
    return head.evaluate(unpack(_layer(layer, _pad_to_words(last, 0, 1)).T)[:, : len(last)])
