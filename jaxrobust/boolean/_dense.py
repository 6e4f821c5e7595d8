"""Fully connected sign networks."""

import math
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxrobust._checks import is_traced, require_one
from jaxrobust._precision import matmul
from jaxrobust._pytree import static
from jaxrobust.boolean._arguments import MAX_WIDTH, as_counts, as_probabilities
from jaxrobust.boolean._function import BooleanFunction, sign
from jaxrobust.boolean._named import Dictator
from jaxrobust.boolean._network import MAX_DEPTH, Network
from jaxrobust.boolean._wrap import as_function

_WIDEST_DRAWN_AT_ONCE = 256


class DenseNet(Network):
    """Layers ``ω ← sign(θ ω)`` of equal width, then a head.

    The weights are ``θᵢⱼ = √ρ νⱼ + √(1 - ρ) ψᵢⱼ``, for independent standard normals ν and ψ.
    A list for ``n``, ``depth`` or ``rho`` asks the estimators for a curve.

    Args:
        n: The width.
        depth: The number of layers. At 0, the head sees the input.
        rho: The correlation between two neurons' weights on one input.
        head: A Boolean function or a callable on the last layer. The default is its first bit.

    >>> net = DenseNet(n=16, depth=3)
    >>> weights = jax.vmap(net.draw)(jax.random.split(jax.random.key(0), 1000))
    >>> jax.vmap(net.apply, in_axes=(0, None))(weights, jnp.ones((5, 16))).shape
    (1000, 5)
    """

    n: Any = static()
    depth: Any = static()
    rho: Any = 0.0
    head: Any = None

    axes = "n", "depth", "rho"

    def __post_init__(self) -> None:
        self._set(
            n=as_counts("n", self.n, 1, MAX_WIDTH),
            depth=as_counts("depth", self.depth, 0, MAX_DEPTH),
            head=Dictator() if self.head is None else as_function("head", self.head),
        )
        if is_traced(self.rho):
            require_one("a traced rho", self.rho)
        else:
            rho = as_probabilities("rho", self.rho)
            self._set(rho=rho if rho.ndim else float(rho))
        for n in np.ravel(self.n):
            self.head.check_size(n)

    @property
    def odd(self) -> bool:
        """Whether every network drawn is odd."""
        return self.head.odd

    def fingerprint(self) -> Hashable:
        return self.head.fingerprint(self.n)

    def _weight_shape(self) -> tuple[int, ...]:
        return self.depth, self.n, self.n

    def _draw(self, key: Array, dtype: DTypeLike) -> Array:
        shared, own = (jnp.asarray(jnp.sqrt(share), dtype) for share in (self.rho, 1 - self.rho))

        def layer(key: Array) -> Array:
            normals = jax.random.normal(key, (self.n + 1, self.n), dtype)
            return shared * normals[:1] + own * normals[1:]

        keys = jax.random.split(key, self.depth)
        # Drawing takes several times the memory of its result, so large layers go one at a time.
        return lax.map(layer, keys) if self.n > _WIDEST_DRAWN_AT_ONCE else jax.vmap(layer)(keys)

    def evaluate(self, weights: Array, bits: Array) -> Array:
        if not self.depth:
            return self.head.evaluate(bits).astype(bits.dtype)

        def layer(rows: Array, theta: Array) -> tuple[Array, None]:
            return sign(matmul(rows, theta.T)), None

        rows = bits.reshape(math.prod(bits.shape[:-1]), self.n).astype(weights.dtype)
        read, head = self.neurons_read()
        rows = layer(lax.scan(layer, rows, weights[:-1])[0], weights[-1, read])[0]
        return head.evaluate(rows).astype(bits.dtype).reshape(bits.shape[:-1])

    def neurons_read(self) -> tuple[slice, BooleanFunction]:
        """Give the part of the last layer that matters, and the head as a function of that."""
        if isinstance(self.head, Dictator):
            return slice(self.head.index, self.head.index + 1), Dictator()
        return slice(None), self.head

    def __repr__(self) -> str:
        return super().__repr__().replace(f", head={Dictator()}", "")
