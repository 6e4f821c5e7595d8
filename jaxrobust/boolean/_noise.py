"""Noise levels, and the packed masks of flipped bits that they give."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrobust._checks import require_short
from jaxrobust._pytree import Node
from jaxrobust.boolean._alias import Alias, look_up, pair_columns
from jaxrobust.boolean._arguments import as_counts, as_probabilities
from jaxrobust.boolean._binomial import binomial_pmf
from jaxrobust.boolean._words import WORD, pack, random_words, stored_words

MAX_LEVELS = 4096
# Up to this many levels each get a table of all 16-bit patterns, which takes 256 kB.
_MOST_QUICK_LEVELS = 64
# Its probabilities are multiples of 2⁻³², too coarse for levels nearer than this to 0 or 1.
_LEAST_QUICK_LEVEL = 1e-4

# Gives a level's words ``[positions, words]``. Each bit of a word belongs to another input.
MaskOf = Callable[[Array | int], Array]


def _pattern_law(p: float, bits: int) -> np.ndarray:
    by_count = p ** np.arange(bits + 1) * (1 - p) ** np.arange(bits, -1, -1)
    return by_count[np.bitwise_count(np.arange(2**bits))]


@lru_cache(maxsize=2 * _MOST_QUICK_LEVELS)
def _quick_table(p: float) -> np.ndarray:
    """Give an alias table with each column's own mass in the high half, and its alias below."""
    # Rounding running totals in this order cancels the errors for each count and each position.
    order = np.random.default_rng(0).permutation(2**16)
    order = order[np.argsort(np.bitwise_count(order), kind="stable")]
    totals, mass = np.cumsum(_pattern_law(p, 16)[order]), np.empty(2**16, np.int64)
    mass[order] = np.diff(np.rint(totals / totals[-1] * 2**32), prepend=0)
    keep, other = pair_columns(mass, 2**16)
    return keep << 16 | other


class Masks(Node):
    """Draws the bits to flip, at each of several levels."""

    def __len__(self) -> int:
        raise NotImplementedError

    def draw(self, key: Array, shape: tuple[int, int]) -> MaskOf:
        """Draw the randomness, which the levels share."""
        raise NotImplementedError


class Independent(Masks):
    """Each bit is set with its level's probability."""

    fine: Alias | None  # Gives 8 bits a look-up.
    quick: Any  # Gives 16, in less than half the time. Or None.
    needs_fine: Any

    @classmethod
    def at(cls, probabilities: Any) -> "Independent":
        """Build the tables."""
        levels = np.asarray(probabilities, float).tolist()
        fine = Alias.of(np.array([_pattern_law(p, 8) for p in levels]))
        quick = (
            np.stack([*map(_quick_table, levels)]) if len(levels) <= _MOST_QUICK_LEVELS else None
        )
        return cls(fine, quick, np.array([0 < min(p, 1 - p) < _LEAST_QUICK_LEVEL for p in levels]))

    def __len__(self) -> int:
        return len(self.needs_fine)

    def draw(self, key: Array, shape: tuple[int, int]) -> MaskOf:
        halves = stored_words(key, shape)

        def quickly(level: Array | int) -> Array:
            def half(word: Array) -> Array:
                entry = look_up(self.quick, level, word & 0xFFFF)
                return jnp.where(word >> 16 < entry >> 16, word, entry) & 0xFFFF

            return half(halves[0]) << 16 | half(halves[1])

        if (fine := self.fine) is None:
            return quickly

        def finely(level: Array | int) -> Array:
            def add_byte(index: Array, mask: Array) -> Array:
                return mask << 8 | fine.sample(level, *stored_words(key, shape, index + 1))

            return lax.fori_loop(0, WORD // 8, add_byte, jnp.zeros(shape, jnp.uint32))

        if self.quick is None:
            return finely
        return lambda level: lax.cond(self.needs_fine[level], finely, quickly, level)


class Exactly(Masks):
    """Each input has its level's number of bits set, in uniformly random places."""

    flips: Any

    def __len__(self) -> int:
        return len(self.flips)

    def draw(self, key: Array, shape: tuple[int, int]) -> MaskOf:
        places = jnp.arange(shape[0], 0, -1, dtype=jnp.uint32)

        def visit(wanted: Array, places_left: Array) -> tuple[Array, Array]:
            chosen = _below(places_left, *random_words(key, wanted.shape, places_left)) < wanted
            return wanted - chosen.astype(jnp.uint32), pack(chosen)

        return lambda level: lax.scan(visit, jnp.full(shape[1] * WORD, self.flips[level]), places)[
            1
        ]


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

    def draw(self, key: Array, shape: tuple[int, int]) -> MaskOf:
        places = lax.broadcasted_iota(jnp.int32, shape, 0)
        return lambda level: -(places == self.positions[level]).astype(jnp.uint32)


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
        require_short(name, given, MAX_LEVELS)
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
