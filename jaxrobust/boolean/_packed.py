"""Convolutional networks on 32 inputs to a word. A filter acts through its truth table."""

import dataclasses
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust.boolean._conv import ConvNet, Tap
from jaxrobust.boolean._noise import Independent
from jaxrobust.boolean._words import WORD, pack, random_words, unpack

# A gate costs about 2^size operations a word, so larger filters gain nothing from packing.
_LARGEST_FILTER = 7
# The chance that none of three Gaussian weights outweighs the other two.
_MAJORITY_SHARE = 1 - 6 / np.pi * np.arcsin(1 / 3)


def can_pack(net: Any) -> bool:
    """Tell whether a model can run on packed bits."""
    return isinstance(net, ConvNet) and net.filter_size <= _LARGEST_FILTER and net.depth > 0


def has_filter_law(net: ConvNet) -> bool:
    """Tell whether `draw_tables` knows the law of the filters' truth tables."""
    return net.filters == "ones" or (net.filter_size == 3 and isinstance(net.filters, str))


def _table_inputs(net: ConvNet) -> np.ndarray:
    """Give the rows of a table, with True for -1. An odd filter needs only half of them."""
    size = net.filter_size - isinstance(net.filters, str)
    return (np.arange(2**size)[:, None] >> np.arange(net.filter_size)) & 1 == 1


def tables_of(net: ConvNet, weights: Array, words_each: int) -> Array:
    """Give packed tables ``[depth, rows, words]`` for filters ``[draws, depth, size]``.

    A draw fills ``words_each`` words, or one bit if that is 0.
    """
    signs = np.where(_table_inputs(net), -1, 1).astype(weights.dtype)
    terms = zip(weights.T, signs.T, strict=True)
    minus = (
        reduce(jnp.add, (weight[:, None] * column[None, :, None] for weight, column in terms)) < 0
    )
    return jnp.repeat(-minus.astype(jnp.uint32), words_each, -1) if words_each else pack(minus)


def filter_law() -> Independent:
    """Give the biased bits that `draw_tables` needs: for a majority, and for one input in three."""
    return dataclasses.replace(Independent.at([_MAJORITY_SHARE, 1 / 3]), fine=None)


def draw_tables(net: ConvNet, law: Independent, key: Array, words: int) -> Array:
    """Draw a table for each bit of each word, without drawing weights.

    A filter of size 3 is a majority or a dictator of its inputs, each taken with some sign.
    """
    rows, shape = _table_inputs(net), (net.depth, words)
    if net.filters == "ones":
        table = -jnp.asarray(2 * rows.sum(1) > net.filter_size, jnp.uint32)
        return jnp.broadcast_to(table[:, None], (net.depth, len(rows), words))
    majority_key, third_key, sign_key = jax.random.split(key, 3)
    majority, third = law.draw(majority_key, shape)(0), law.draw(third_key, shape)(1)
    second, *signs = (*random_words(sign_key, shape, 0), *random_words(sign_key, shape, 1))
    if net.filters == "positive":
        signs = [jnp.zeros_like(second)] * 3

    # A loop over the rows makes XLA draw the words once, and not once a row.
    def entry(minuses: Array) -> Array:
        a, b, c = (sign ^ minus for sign, minus in zip(signs, minuses, strict=True))
        return _choose(majority, _choose(third, _choose(second, a, b), c), _choose(a ^ b, a, c))

    return lax.map(entry, -rows.astype(np.uint32)).swapaxes(0, 1)


def _choose(selector: Array, if_clear: Array, if_set: Array) -> Array:
    return if_clear ^ (selector & (if_clear ^ if_set))


def packed_outputs(net: ConvNet, tables: Array, words: Array) -> Array:
    """Give the ±1 outputs for packed inputs ``[n, words]``, ``32 · words`` of them."""

    def look_up(table: Array, taps: list[Array]) -> Array:
        entries = list(table[:, None])
        for tap in taps:
            entries = [_choose(tap, *entries[i : i + 2]) for i in range(0, len(entries), 2)]
        return entries[0]

    def gate(table: Array, tap: Tap) -> Array:
        *others, last = map(tap, range(net.filter_size))
        if callable(net.filters):
            return look_up(table, [*others, last])
        return last ^ look_up(table, [other ^ last for other in others])

    return net.read_out(unpack(net.propagate(gate, tables, words))).reshape(words.shape[1] * WORD)
