"""The classical Boolean functions of the thesis's section 2.4, and tribes."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import scipy.stats
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrobust._checks import as_count, is_traced, require
from jaxrobust._pytree import static
from jaxrobust.boolean._arguments import MAX_WIDTH
from jaxrobust.boolean._binomial import sample_binomial
from jaxrobust.boolean._function import (
    BooleanFunction,
    ClosedForm,
    Known,
    differ_probability,
    pair_law,
    sample_pairs,
    sign,
)

_FIXED_POINT_BITS = 52


class Dictator(ClosedForm):
    """The input at ``index``.

    >>> print(Dictator(1)([1, -1, 1]))
    -1
    """

    index: int = static(default=0)

    odd = by_distance = True

    def __post_init__(self) -> None:
        vars(self)["index"] = as_count("index", self.index, 0, MAX_WIDTH - 1)

    def check_size(self, n: Any) -> int:
        if (n := super().check_size(n)) <= self.index:
            raise ValueError(f"{self} needs more than {self.index} inputs, but it gets {n}.")
        return int(n)

    def evaluate(self, bits: Array) -> Array:
        return bits[..., self.index]

    def pivot_probabilities(self, n: int) -> ArrayLike:
        return np.arange(n) == self.index

    def flip_by_distance(self, n: int) -> np.ndarray:
        return np.arange(n + 1) / n

    def output_law(self, n: int, law: Array) -> Array:
        return law


class Parity(ClosedForm):
    """The product of all inputs.

    >>> print(Parity().noise_stability(0.25, n=3))
    0.125
    """

    by_distance = True

    def evaluate(self, bits: Array) -> Array:
        return sign(-((bits < 0).sum(-1) % 2), bits.dtype)

    def pivot_probabilities(self, n: int) -> ArrayLike:
        return np.ones(n)

    def flip_by_distance(self, n: int) -> np.ndarray:
        return np.arange(n + 1) % 2.0

    def output_law(self, n: int, law: Array) -> Array:
        def odd_count(p: Array) -> Array:
            small = -jnp.expm1(n * jnp.log1p(-2 * jnp.minimum(p, 0.25))) / 2
            return jnp.where(p < 0.25, small, (1 - (1 - 2 * p) ** n) / 2)

        first, second = odd_count(law[..., 1, :].sum(-1)), odd_count(law[..., 1].sum(-1))
        return pair_law(1 - first, 1 - second, odd_count(differ_probability(law)))


class Majority(Known):
    """The more common input. A tie goes to the first input, which keeps the function odd.

    >>> print(Majority().noise_stability(0.1, n=10**6 + 1).round(4))  # (2/π) arcsin 0.8
    0.5903
    """

    odd = by_distance = True

    def evaluate(self, bits: Array) -> Array:
        total = bits.astype(jnp.int32).sum(-1, dtype=jnp.int32)
        return jnp.where(total == 0, bits[..., 0], sign(total, bits.dtype))

    def pivot_probabilities(self, n: int) -> ArrayLike:
        if n % 2:
            return np.full(n, _tie_probability(n - 1))
        pivotal = _tie_probability(n - 2)
        return pivotal * np.append(2 * (n - 1) / n, np.full(n - 1, (n - 2) / n))

    def plus_probability(self, n: int, p: np.ndarray) -> ArrayLike:
        # At an even n, the curve is that of one input fewer.
        return scipy.stats.binom.sf((n - 1) // 2, n - 1 + n % 2, p)

    def flip_by_distance(self, n: int) -> np.ndarray:
        # Flip inputs one at a time: the chance grows by the discrete arcsine law.
        ties = _tie_probability(np.arange(n - 1 + n % 2))
        flip = np.minimum(np.append(0, np.cumsum(ties * ties[::-1])), 1)
        if n % 2:
            return flip
        # At an even n, the weights by degree are those of an odd majority with an idle input.
        idle = np.arange(n + 1) / n
        return idle * np.append(0, flip) + (1 - idle) * np.append(flip, 1)

    def law_cost(self, n: int) -> float:
        return 100.0 + n**2

    def output_law(self, n: int, law: Array) -> Array:
        return _majority_law((n - 1) // 2, law)  # An even n has the law of one input fewer.

    def sample_cost(self, n: int) -> int:
        return 64

    def sample_outputs(self, key: Array, n: int, law: Array) -> Array:
        def count(key: Array, trials: ArrayLike, part: Array, rest: Array) -> Array:
            return sample_binomial(key, trials, part / jnp.where(part > 0, part + rest, 1))

        lead_key, differ_key, plus_key = jax.random.split(key, 3)
        agree = law[..., 0, 0] + law[..., 1, 1]
        differing = count(differ_key, n - 1.0, differ_probability(law), agree)
        groups = jnp.stack([n - 1 - differing, differing])
        first_is_plus, first_is_minus = (
            jnp.moveaxis(cells, -1, 0) for cells in (law[..., 0, :], law[..., 1, ::-1])
        )
        shared, opposed = 2 * count(plus_key, groups, first_is_plus, first_is_minus) - groups
        lead = sample_pairs(lead_key, law, law.shape[:-2]).astype(law.dtype)
        return sign(1.5 * lead + jnp.stack([shared + opposed, shared - opposed]), jnp.float32)


def _tie_probability(n: Any) -> np.ndarray:
    """Give the chance that n fair bits sum to zero."""
    return np.where(n % 2, 0, 1 / (np.sqrt(np.pi) * scipy.special.poch(n / 2 + 0.5, 0.5)))


def _majority_law(m: int, law: Array) -> Array:
    """Give the output's pair law on 2m + 1 inputs, as integrals of the chance of a tie among 2m.

    By Russo's formula a tie is the slope of the threshold curve. In the same way, a tie in both
    copies is the slope of their agreement as the pairs' covariance rises. That ends where one kind
    of differing pair is gone, so that one copy's inputs bound the other's. Both integrands are
    polynomials of degree 2m, for which Gauss's rule is exact.
    """
    nodes, weights = (
        part.reshape(-1, *[1] * (law.ndim - 2)).astype(law.dtype)
        for part in scipy.special.roots_sh_legendre(m + 1)
    )
    weights *= (2 * m + 1) * _tie_probability(2 * m)
    a, b, c, d = (law[None, ..., row, column] for row, column in np.ndindex(2, 2))

    def integral(end: Array, tie: Callable[[Array], Array]) -> Array:
        return (end * weights * tie(end * nodes)).sum(0)

    def tie_in_one(p: Array) -> Array:
        return (4 * p * (1 - p)) ** m

    def tie_in_both(shift: Array) -> Array:
        """Sum ``C(m, k)² uᵏ vᵐ⁻ᵏ`` over k, by the recurrence of Legendre's polynomials."""
        u, v = 4 * (a + shift) * (d + shift), 4 * (b - shift) * (c - shift)

        def recur(pair: tuple[Array, Array], share: Array) -> tuple[tuple[Array, Array], None]:
            last, this = pair
            return (this, (1 + share) * (u + v) * this - share * (u - v) ** 2 * last), None

        shares = jnp.asarray(np.arange(m) / np.arange(1, m + 1), law.dtype)
        return lax.scan(recur, (0 * u, jnp.ones_like(u)), shares, unroll=4)[0][1]

    # As an integral of its own, the gap keeps its digits under the faintest noise.
    first, gap = integral(a + b, tie_in_one), integral(c - b, lambda x: tie_in_one(a + b + x))
    return pair_law(first, first + gap, abs(gap) + 2 * integral(jnp.minimum(b, c), tie_in_both))


def _digit_bits(n: int) -> int:
    """Give the size of the digits of which an int32 can sum n, and a carry."""
    return 30 - n.bit_length()


class WeightedMajority(BooleanFunction):
    """The sign of ``weights · bits``, with zero counted as positive.

    >>> print(WeightedMajority([3, 1, 1]).influences())
    [1. 0. 0.]
    """

    weights: Any
    # The weights in fixed point, as digits from the lowest. Sums of these are exact, so the
    # function is the same in float32 and float64, and 0.1 + 0.2 - 0.3 is a tie.
    digits: Any = None

    gives_signs = True

    def __post_init__(self) -> None:
        require("weights", self.weights, lambda w: abs(w) < np.inf, "finite numbers")
        xp: Any = jnp if is_traced(self.weights) else np
        weights = xp.array(self.weights, float)
        if weights.ndim != 1:
            raise ValueError(f"weights must be a vector, not of shape {weights.shape}.")
        base = 2 ** _digit_bits(as_count("the number of weights", len(weights), 1, MAX_WIDTH))
        rest, digits = xp.ldexp(weights, -xp.frexp(abs(weights).max())[1]), []
        for _ in range(math.ceil(_FIXED_POINT_BITS / math.log2(base))):
            digits.append(xp.rint(rest * base))
            rest = rest * base - digits[-1]
        vars(self).update(weights=weights, digits=xp.stack(digits[::-1]).astype(np.int32))

    @property
    def size(self) -> int:
        return len(self.weights)

    def evaluate(self, bits: Array) -> Array:
        shift, signs = _digit_bits(self.size), bits.astype(jnp.int32)
        # A sum that is zero but for the rounding of its terms must not count as negative.
        total = jnp.int32(self.size << max(len(self.digits) * shift - _FIXED_POINT_BITS, 0))
        for place, digit in enumerate(self.digits):
            terms = signs * jnp.broadcast_to(digit, signs.shape)
            total = (total >> shift if place else total) + terms.sum(-1, dtype=jnp.int32)
        return sign(total, bits.dtype)

    def __repr__(self) -> str:
        return f"WeightedMajority({self.size} weights)"


class IteratedMajority(ClosedForm):
    """A tree of majorities over ``k`` neighbours each. The number of inputs is a power of ``k``.

    >>> print(IteratedMajority(3).influences(n=9)[0].round(6))
    0.25
    """

    k: int = static(default=3)

    odd = True

    def __post_init__(self) -> None:
        vars(self)["k"] = as_count("k", self.k, 3, 99)
        if self.k % 2 == 0:
            raise ValueError(f"k must be odd, but it is {self.k}.")

    def _levels(self, n: int) -> int:
        return round(math.log(n, self.k))

    def check_size(self, n: Any) -> int:
        if (n := super().check_size(n)) != self.k ** self._levels(n):
            raise ValueError(f"{self} needs a power of {self.k} inputs, but it gets {n}.")
        return int(n)

    def evaluate(self, bits: Array) -> Array:
        while (n := bits.shape[-1]) > 1:
            bits = Majority().evaluate(bits.reshape(*bits.shape[:-1], n // self.k, self.k))
        return bits[..., 0]

    def pivot_probabilities(self, n: int) -> ArrayLike:
        return np.full(n, _tie_probability(self.k - 1) ** self._levels(n))

    def law_cost(self, n: int) -> float:
        return self._levels(n) * Majority().law_cost(self.k)

    def sample_cost(self, n: int) -> int:
        return 8 * self.k**2

    def output_law(self, n: int, law: Array) -> Array:
        def level(_: Array, law: Array) -> Array:
            law = Majority().output_law(self.k, law)
            return law / law.sum((-2, -1), keepdims=True)

        return lax.fori_loop(0, self._levels(n), level, law)


class Tribes(ClosedForm):
    """+1 if some tribe, a run of ``width`` inputs, is all +1. Inputs left over are ignored.

    Args:
        width: By default, the one that brings ``P(f = +1)`` nearest to ½.

    >>> print(Tribes(2).threshold_curve(0.5, n=4))
    0.4375
    """

    width: int | None = static(default=None)

    def __post_init__(self) -> None:
        if self.width is not None:
            vars(self)["width"] = as_count("width", self.width, 1, MAX_WIDTH)

    def check_size(self, n: Any) -> int:
        if (n := super().check_size(n)) < (self.width or 1):
            raise ValueError(f"{self} needs at least {self.width} inputs, but it gets {n}.")
        return int(n)

    def _shape(self, n: int) -> tuple[int, int]:
        """Give the number of tribes, and their width."""
        widths = range(1, n.bit_length() + 1)
        width = self.width or min(widths, key=lambda w: abs((1 - 2**-w) ** (n // w) - 0.5))
        return n // width, width

    def evaluate(self, bits: Array) -> Array:
        tribes, width = self._shape(bits.shape[-1])
        return bits[..., : tribes * width].reshape(*bits.shape[:-1], tribes, width).min(-1).max(-1)

    def pivot_probabilities(self, n: int) -> ArrayLike:
        tribes, width = self._shape(n)
        pivotal = 2.0 ** (1 - width) * (1 - 2.0**-width) ** (tribes - 1)
        return np.where(np.arange(n) < tribes * width, pivotal, 0)

    def output_law(self, n: int, law: Array) -> Array:
        tribes, width = self._shape(n)
        return _all_plus(tribes, _all_plus(width, law)[..., ::-1, ::-1])[..., ::-1, ::-1]


def _all_plus(n: int, law: Array) -> Array:
    """Give the pair law of the AND of n inputs, keeping the digits of a small disagreement."""

    def one_sided(cell: Array) -> Array:
        plus = law[..., 0, 0] + cell
        return plus**n * -jnp.expm1(n * jnp.log1p(-cell / jnp.where(plus > 0, plus, 1)))

    cells = [law[..., 0, 0] ** n, one_sided(law[..., 0, 1]), one_sided(law[..., 1, 0])]
    return jnp.stack([*cells, jnp.maximum(1 - sum(cells), 0)], axis=-1).reshape(law.shape)
