"""Noise levels, and the packed masks of flipped bits that they give."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._pytree import Node
from jaxrobust.boolean._alias import Alias
from jaxrobust.boolean._arguments import as_counts, as_probabilities
from jaxrobust.boolean._binomial import binomial_pmf
from jaxrobust.boolean._words import WORD, pack, random_words

MAX_LEVELS = 4096
# Up to this many levels, one look-up gives 16 bits, from half a megabyte a level. Past it, 8.
_MOST_LARGE_TABLES = 16


@lru_cache(maxsize=4 * _MOST_LARGE_TABLES)
def _pattern_table(p: float, bits: int) -> Alias:
    ones = np.bitwise_count(np.arange(2**bits))
    by_count = p ** np.arange(bits + 1) * (1 - p) ** np.arange(bits, -1, -1)
    return Alias.of(by_count[ones][None])


class Masks(Node):
    """Draws the bits to flip, at each of several levels."""

    def __len__(self) -> int:
        raise NotImplementedError

    def draw(self, key: Array, level: Array | int, shape: tuple[int, int]) -> Array:
        """Draw words ``[positions, words]``. Each bit of a word belongs to another input."""
        raise NotImplementedError


class Independent(Masks):
    """Each bit is set with its level's probability."""

    patterns: Alias

    @classmethod
    def at(cls, probabilities: Any, bits: int | None = None) -> "Independent":
        """Build the tables, with ``bits`` to a look-up."""
        bits = bits or (16 if len(probabilities) <= _MOST_LARGE_TABLES else 8)
        tables = [_pattern_table(float(p), bits) for p in probabilities]
        return cls(Alias(*map(np.concatenate, zip(*tables, strict=True))))

    def __len__(self) -> int:
        return len(self.patterns.keep)

    def draw(self, key: Array, level: Array | int, shape: tuple[int, int]) -> Array:
        shifts = range(0, WORD, self.patterns.columns.bit_length() - 1)
        streams = range(len(shifts) // 2 + 1)
        choice, *coins = (words for s in streams for words in random_words(key, shape, s))
        parts = [
            self.patterns.sample(level, choice >> shift, coin) << shift
            for shift, coin in zip(shifts, coins, strict=False)
        ]
        return sum(parts[1:], parts[0])


class Exactly(Masks):
    """Each input has its level's number of bits set, in uniformly random places."""

    flips: Any

    def __len__(self) -> int:
        return len(self.flips)

    def draw(self, key: Array, level: Array | int, shape: tuple[int, int]) -> Array:
        positions, words = shape

        def visit(wanted: Array, places_left: Array) -> tuple[Array, Array]:
            chosen = _below(places_left, *random_words(key, wanted.shape, places_left)) < wanted
            return wanted - chosen.astype(jnp.uint32), pack(chosen)

        wanted = jnp.full(words * WORD, self.flips[level], jnp.uint32)
        return lax.scan(visit, wanted, jnp.arange(positions, 0, -1, dtype=jnp.uint32))[1]


def _below(bound: Array, high: Array, low: Array) -> Array:
    """Give ``⌊bound · u⌋`` for a uniform u of 64 bits, by long multiplication; bound ≤ 2²⁴."""
    carry = jnp.zeros_like(low)
    for word in low, high:
        for shift in range(0, WORD, 8):
            carry = (((word >> shift) & 255) * bound + carry) >> 8
    return carry


class Single(Masks):
    """Each level sets one position."""

    positions: Any

    def __len__(self) -> int:
        return len(self.positions)

    def draw(self, key: Array, level: Array | int, shape: tuple[int, int]) -> Array:
        chosen = lax.broadcasted_iota(jnp.int32, shape, 0) == self.positions[level]
        return -chosen.astype(jnp.uint32)


class Levels(NamedTuple):
    """The noise that the caller asked for: ``eps`` or ``flips``, as a number or a list."""

    name: str
    values: tuple[float, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, eps: Any, flips: Any, n: int) -> "Levels":
        """Check the noise for n inputs. Either kind may be a function of n."""
        if (eps is None) == (flips is None):
            raise TypeError(
                "Give the noise either as eps, the chance that each bit flips, or as flips, the "
                "exact number of bits."
            )
        name, given = ("eps", eps) if flips is None else ("flips", flips)
        given = given(n) if callable(given) else given
        if np.size(given) > MAX_LEVELS:
            raise ValueError(f"{name} has {np.size(given):,} levels. The limit is {MAX_LEVELS:,}.")
        values = as_probabilities(name, given) if flips is None else as_counts(name, given, 0, n)
        return cls(name, tuple(np.ravel(values).tolist()), np.shape(values))

    def distance_pmf(self, n: int) -> np.ndarray:
        """Give the law of the number of flipped bits, ``[levels, n + 1]``."""
        if self.name == "eps":
            return binomial_pmf(n, np.array(self.values))
        return np.equal.outer(self.values, np.arange(n + 1)).astype(float)

    def unflipped(self, n: int) -> np.ndarray:
        """Give the chance that no bit flips."""
        values = np.array(self.values, float)
        return (1 - values) ** n if self.name == "eps" else 1.0 * (values == 0)

    def masks(self) -> Masks:
        """Give the source of masks."""
        if self.name == "eps":
            return Independent.at(self.values)
        return Exactly(np.array(self.values, np.uint32))
