"""Random words in bulk, and bits packed 32 to a word with 1 standing for -1."""

import math
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrobust.boolean._fusion import computed_once

WORD = 32
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA


def random_words(key: Array, shape: tuple[int, ...], stream: ArrayLike = 0) -> tuple[Array, Array]:
    """Give two arrays of random words: Threefry-2x32 (Salmon et al., 2011) of stream and position.

    It is JAX's own cipher. JAX runs it on a CPU as a loop that nothing fuses with, which is
    several times slower, and keeps one word of the two.
    """
    first, second = jax.random.key_data(key)
    keys = first, second, first ^ second ^ jnp.uint32(_KEY_PARITY)
    x = jnp.asarray(stream).astype(jnp.uint32) + first
    y = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) + second
    for group in range(5):
        for distance in _ROTATIONS[group % 2]:
            x += y
            y = x ^ ((y << distance) | (y >> (WORD - distance)))
        x, y = x + keys[(group + 1) % 3], y + (keys[(group + 2) % 3] + (group + 1))
    return x, y


def stored_words(key: Array, shape: tuple[int, ...], stream: ArrayLike = 0) -> tuple[Array, Array]:
    """Give the same words, for several readers, or for a table's, whose loop may be scalar.

    A CPU's loop has one output, so it would run the cipher once for each array. As the halves of a
    complex number, they are one output.
    """

    def as_one(x: Array, y: Array) -> tuple[Array, Array]:
        both = computed_once(lax.complex(x.view(jnp.float32), y.view(jnp.float32)))
        return both.real.view(jnp.uint32), both.imag.view(jnp.uint32)

    return lax.platform_dependent(
        *random_words(key, shape, stream), cpu=as_one, default=lambda *xy: xy
    )


def random_uniform(key: Array, shape: tuple[int, ...], stream: ArrayLike = 0) -> Array:
    """Draw float64 numbers from the open interval (0, 1)."""
    high, low = (
        (words >> 6).astype(jnp.int32).astype(jnp.float64)
        for words in random_words(key, shape, stream)
    )
    return (high + (low + 0.5) * 2.0**-26) * 2.0**-26


def _shifts(ndim: int) -> Array:
    return jnp.arange(WORD, dtype=jnp.uint32).reshape((1,) * ndim + (WORD,))


def pack(minus: Array) -> Array:
    """Pack the last axis of a boolean array, whose length is a multiple of 32."""
    groups = minus.reshape(*minus.shape[:-1], minus.shape[-1] // WORD, WORD)
    return (groups.astype(jnp.uint32) << _shifts(minus.ndim)).sum(-1, dtype=jnp.uint32)


def unpack(words: Array) -> Array:
    """Give float32 ±1, with the last axis 32 times as long."""
    minus = (words[..., None] >> _shifts(words.ndim)) & 1
    return jnp.where(minus == 1, jnp.float32(-1), jnp.float32(1)).reshape(*words.shape[:-1], -1)


def transpose(words: Array) -> Array:
    """Repack words ``[32 · a, b]`` along the first axis, as ``[a, 32 · b]``."""
    rows = computed_once(words).reshape(-1, WORD, words.shape[1], 1)
    turned = reduce(jnp.add, (((rows[:, bit] >> _shifts(2)) & 1) << bit for bit in range(WORD)))
    return turned.reshape(len(rows), -1)
