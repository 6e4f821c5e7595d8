"""The base of Boolean functions: what follows from a truth table, unless a closed form is known.

A *pair law* is an array ``[..., 2, 2]``: the joint law of a bit and its noisy copy, with index 0
for +1 and index 1 for -1. A function maps the law of independent input pairs to its output's.
"""

from collections.abc import Hashable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrobust._checks import as_count, is_traced
from jaxrobust._platform import in_float64
from jaxrobust._pytree import Node
from jaxrobust.boolean import _spectrum
from jaxrobust.boolean._arguments import MAX_TABLE_BITS, MAX_WIDTH, as_bits, as_probabilities
from jaxrobust.boolean._binomial import binomial_pmf

# Input bits held at once while a truth table is filled.
_TABLE_BATCH_BITS = 2**18


def sign(values: Array, dtype: Any = None) -> Array:
    """Give ±1, with zero counted as positive."""
    one = jnp.ones((), dtype or values.dtype)
    return jnp.where(values >= 0, one, -one)


def pair_law(first: Array, second: Array, differ: Array) -> Array:
    """Build a pair law from the chances that each bit is +1, and that they differ."""
    plus_minus, minus_plus = (differ + (first - second)) / 2, (differ - (first - second)) / 2
    cells = [first - plus_minus, plus_minus, minus_plus, 1 - first - minus_plus]
    return jnp.clip(jnp.stack(cells, axis=-1), 0, 1).reshape(*differ.shape, 2, 2)


def uniform_pair_law(differ: Array) -> Array:
    """Give the law of a fair bit and a copy that differs with this probability."""
    half = jnp.full_like(differ, 0.5)
    return pair_law(half, half, differ)


def differ_probability(law: Array) -> Array:
    """Give the chance that the bits of a pair differ."""
    return law[..., 0, 1] + law[..., 1, 0]


class BooleanFunction(Node):
    """A function from ±1 bits to ±1. Call it on an array of the shape ``[..., n]``.

    The methods are exact and give float64. They use a closed form where the function has one, at
    any n, and its truth table otherwise.
    """

    # Whether `evaluate` can give nothing but ±1, so that its outputs need no check on the host.
    gives_signs = False

    @property
    def odd(self) -> bool:
        """Whether ``f(-ω) = -f(ω)`` is known to hold, which makes the mean zero."""
        return False

    @property
    def size(self) -> int | None:
        """The number of inputs, if the function fixes it."""
        return None

    def __call__(self, bits: ArrayLike) -> Array:
        bits = as_bits(bits)
        self.check_size(bits.shape[-1])
        return self.checked(self.evaluate(bits)).astype(bits.dtype)

    def evaluate(self, bits: Array) -> Array:
        """Give the outputs for checked bits."""
        raise NotImplementedError

    def checked(self, outputs: Array) -> Array:
        """Give this function's outputs, after refusing concrete ones that are not ±1."""
        if not self.gives_signs and not is_traced(outputs):
            require_signs(np.count_nonzero(np.abs(np.asarray(outputs)) == 1), outputs.size)
        return outputs

    def check_size(self, n: Any) -> int:
        """Give the number of inputs, and refuse one that the function cannot take."""
        if n is None and self.size is None:
            raise TypeError(f"{self} takes any number of inputs. Say how many with n=.")
        n = as_count("n", self.size if n is None else n, 1, MAX_WIDTH)
        if self.size not in (None, n):
            raise ValueError(f"{type(self).__name__} takes {self.size} inputs, but it gets {n}.")
        return n

    def fingerprint(self, n: int) -> Hashable:
        """Identify the user's code inside, so that a changed program is compiled afresh."""
        return None

    def table(self, n: int | None = None) -> Array:
        """Give the outputs on all ``2**n`` inputs, as float32."""
        n = self.check_size(n)
        if n > MAX_TABLE_BITS:
            raise ValueError(
                f"This needs a truth table of 2**{n} rows, and the limit is n = {MAX_TABLE_BITS}. "
                "Sample instead, with annealed, sampled_influences or sampled_threshold_curve."
            )
        return self.checked(_fill_table(self, n, self.fingerprint(n)))

    def influences(self, n: int | None = None) -> np.ndarray:
        """Give, for each input, the chance that flipping it alone changes the output."""
        known = self.known(n := self.check_size(n))
        with in_float64():
            return np.array(known.pivot_probabilities(n), np.float64)

    def noise_stability(self, eps: ArrayLike, n: int | None = None) -> np.ndarray:
        """Give ``E[f(ω) f(ω^ε)]``."""
        eps, known = as_probabilities("eps", eps), self.known(n := self.check_size(n))
        with in_float64():
            return 1 - 2 * known.flip_probability(n, eps.reshape(-1)).reshape(eps.shape)

    def threshold_curve(self, p: ArrayLike, n: int | None = None) -> np.ndarray:
        """Give ``P(f = +1)`` when each input is +1 with probability ``p``."""
        p, known = as_probabilities("p", p), self.known(n := self.check_size(n))
        with in_float64():
            return np.array(known.plus_probability(n, p.reshape(-1))).reshape(p.shape)

    def known(self, n: int) -> "Known":
        """Give the same function with its exact laws. Call it before turning float64 on."""
        return Tabulated(self.table(n))

    @property
    def by_distance(self) -> bool:
        """Whether the mean is zero and `Known.flip_by_distance` has a closed form."""
        return False

    def law_cost(self, n: int) -> float:
        """Give the number of operations that `Known.output_law` takes for one pair law."""
        return 32.0 * 2.0 ** min(n, 100)

    def sample_cost(self, n: int) -> int:
        """Bound the values that `sample_outputs` holds for one pair law.

        It sizes the blocks, so a change would give a stored run other draws.
        """
        return n

    def sample_outputs(self, key: Array, n: int, law: Array) -> Array:
        """Draw the two outputs ``[2, ...]``, for independent input pairs with the ``law``."""
        return self.evaluate(sample_pairs(key, law[..., None, :, :], (*law.shape[:-2], n)))


class Known(BooleanFunction):
    """A function with exact laws. These methods take checked arguments, and need float64 on."""

    gives_signs = True

    def known(self, n: int) -> "Known":
        return self

    def pivot_probabilities(self, n: int) -> ArrayLike:
        """Give the influences."""
        raise NotImplementedError

    def plus_probability(self, n: int, p: np.ndarray) -> ArrayLike:
        """Give the threshold curve."""
        raise NotImplementedError

    def output_law(self, n: int, law: Array) -> Array:
        """Give the output's pair law when the n input pairs are independent with the ``law``."""
        raise NotImplementedError

    def flip_probability(self, n: int, eps: np.ndarray) -> np.ndarray:
        """Give the chance that noise changes the output on a uniform input."""
        by_distance = self.flip_by_distance(n)
        groups = np.array_split(eps, min(1 + len(eps) * n // 2**22, len(eps)))
        return np.concatenate([binomial_pmf(n, group) @ by_distance for group in groups])

    def flip_by_distance(self, n: int) -> np.ndarray:
        """Give the chance that exactly k random flips change the output, for k from 0 to n."""
        weights = np.asarray(_spectrum.degree_weights(self.table(n).astype(float)))
        # A character of degree d flips when an odd number of the k flips hit it.
        k, degree, hits = np.ogrid[: n + 1, : n + 1, 1 : n + 1 : 2]
        ways = scipy.special.comb(degree, hits) * scipy.special.comb(n - degree, k - hits)
        return ways.sum(-1) @ weights / scipy.special.comb(n, np.arange(n + 1))


class Tabulated(Known):
    """Any function, through its truth table."""

    values: Array

    def table(self, n: int | None = None) -> Array:
        return self.values

    def pivot_probabilities(self, n: int) -> ArrayLike:
        return _spectrum.influences(self.values.astype(float))

    def plus_probability(self, n: int, p: np.ndarray) -> ArrayLike:
        return _spectrum.threshold_curve(self.values.astype(float), p)

    def output_law(self, n: int, law: Array) -> Array:
        outputs = jnp.stack([self.values > 0, self.values < 0]).astype(law.dtype)

        def one(law: Array) -> Array:
            moved = _spectrum.along_every_input(outputs, lambda k: reduce(jnp.kron, [law] * k))
            return outputs @ moved.T

        return jnp.vectorize(one, signature="(2,2)->(2,2)")(law)


class ClosedForm(Known):
    """A function whose `output_law` is cheap at any n. Everything else follows from that."""

    def plus_probability(self, n: int, p: np.ndarray) -> ArrayLike:
        plus = jnp.asarray(p)
        return self.output_law(n, pair_law(plus, plus, 0 * plus))[..., 0, 0]

    def flip_probability(self, n: int, eps: np.ndarray) -> np.ndarray:
        return np.asarray(differ_probability(self.output_law(n, uniform_pair_law(jnp.array(eps)))))

    def law_cost(self, n: int) -> float:
        return 100.0

    def sample_cost(self, n: int) -> int:
        return 16

    def sample_outputs(self, key: Array, n: int, law: Array) -> Array:
        return sample_pairs(key, self.output_law(n, law), law.shape[:-2])


def sample_pairs(key: Array, law: Array, shape: tuple[int, ...]) -> Array:
    """Draw pairs of bits ``[2, *shape]`` from a pair law that broadcasts to ``shape``."""
    uniform = jax.random.uniform(key, shape, law.dtype)
    differ = differ_probability(law)
    differs = uniform < differ
    plus = jnp.where(differs, uniform < law[..., 0, 1], uniform < differ + law[..., 0, 0])
    return jnp.where(jnp.stack([plus, plus ^ differs]), jnp.float32(1), jnp.float32(-1))


def require_signs(valid: Any, total: Any) -> None:
    """Refuse a run in which fewer than all outputs were ±1."""
    if np.any(valid != total):
        raise ValueError(
            "The function must return +1 or -1, or a bool, but it gave other values. Return "
            "`score >= 0` for a score: jnp.sign gives 0 on a tie, and 0/1 labels are not signs. "
            "A filter or a score that is not finite does this too."
        )


@partial(jax.jit, static_argnums=(1, 2))
def _fill_table(function: BooleanFunction, n: int, fingerprint: Hashable) -> Array:
    batch = 2 ** min(n, (_TABLE_BATCH_BITS // n).bit_length() - 1)

    def outputs(start: Array) -> Array:
        rows = start + lax.broadcasted_iota(jnp.int32, (batch, n), 0)
        minus = (rows >> lax.broadcasted_iota(jnp.int32, (batch, n), 1)) & 1
        return function.evaluate((1 - 2 * minus).astype(jnp.float32))

    return lax.map(outputs, jnp.arange(0, 2**n, batch, dtype=jnp.int32)).reshape(-1)
