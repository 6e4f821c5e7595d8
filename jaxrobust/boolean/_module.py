"""The random networks as Flax modules."""

import flax.linen as nn
from jax import Array
from jax.typing import ArrayLike

from jaxrobust.boolean._conv import ConvNet
from jaxrobust.boolean._dense import DenseNet


class SignNetwork(nn.Module):
    """A `DenseNet` or a `ConvNet` as a Linen module, with one parameter, ``weights``.

    >>> import jax, jax.numpy as jnp
    >>> module = SignNetwork(DenseNet(n=8, depth=2))
    >>> variables = module.init(jax.random.key(0), jnp.ones(8))
    >>> module.apply(variables, jnp.ones((5, 8))).shape
    (5,)
    """

    net: DenseNet | ConvNet

    @nn.compact
    def __call__(self, bits: ArrayLike) -> Array:
        return self.net.apply(self.param("weights", self.net.draw), bits)
