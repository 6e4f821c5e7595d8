"""A dense network on many inputs, by the method of the Four Russians.

Eight inputs of ±1 take only 256 values, so their share of each neuron's sum is looked up and not
multiplied out. On a CPU that is faster than a matrix product at the machine's peak.
"""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust.boolean._dense import DenseNet
from jaxrobust.boolean._fusion import computed_once
from jaxrobust.boolean._words import WORD, pack, transpose, unpack

# Narrower layers would be mostly padding. With fewer inputs, the tables cost more than they save.
_NARROWEST, _FEWEST_INPUTS = 24, 1536
_BYTES = 1 - 2 * ((np.arange(256)[:, None] >> np.arange(8)) & 1).astype(np.float32)


def suits(net: DenseNet, inputs: int) -> bool:
    """Tell whether tables pay for a network that sees this many inputs a draw, over all levels."""
    return net.n >= _NARROWEST and inputs >= _FEWEST_INPUTS


def _pad_to_words(values: Array, *axes: int) -> Array:
    sizes = enumerate(values.shape)
    return jnp.pad(values, [(0, -size % WORD * (axis in axes)) for axis, size in sizes])


def _add_word(sums: Array, part: tuple[Array, Array]) -> tuple[Array, None]:
    """Add to the sums of 32 neurons the share of one word's four bytes. The table fits a cache."""
    weights, word = computed_once(part)
    terms = (weights[:, None, bit] * _BYTES[None, :, bit, None] for bit in range(8))
    table = computed_once(reduce(jnp.add, terms).reshape(-1, WORD))
    for byte in range(4):
        rows = 256 * byte + ((word >> 8 * byte) & 255)
        sums += table.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return sums, None


def _layer(words: Array, theta: Array) -> tuple[Array, None]:
    """Map the words ``[n / 32, inputs]``, packed along the neurons, to the next layer's."""

    def next_word(block: Array) -> Array:
        zeros = jnp.zeros((words.shape[1], WORD), theta.dtype)
        return pack(lax.scan(_add_word, zeros, (block.T.reshape(-1, 4, 8, WORD), words))[0] < 0)[
            :, 0
        ]

    return lax.map(next_word, theta.reshape(-1, WORD, theta.shape[1])), None


def outputs_by_lookup(net: DenseNet, weights: Array, words: Array) -> Array:
    """Give the ±1 outputs for inputs ``[n, words]`` that are packed along the inputs."""
    read, head = net.neurons_read()
    layer = lax.scan(_layer, transpose(_pad_to_words(words, 0)), _pad_to_words(weights[:-1], 1, 2))[
        0
    ]
    last = weights[-1, read]
    return head.evaluate(unpack(_layer(layer, _pad_to_words(last, 0, 1))[0].T)[:, : len(last)])
