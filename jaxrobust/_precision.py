"""Matrix products whose accuracy matters."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax


def matmul(left: Array, right: Array) -> Array:
    """Multiply at the dtype's full precision, which is not the default on GPUs and TPUs."""
    precise = partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    if left.ndim == right.ndim == 2:
        return precise(left, right)
    # A CPU is precise anyway, and asking makes JAX 0.12's products with a vector 20 times slower.
    return lax.platform_dependent(left, right, cpu=jnp.matmul, default=precise)
