"""Several reductions as one kernel.

The engine's loops work on short vectors, so a kernel's launch and compilation outweigh its
arithmetic. XLA makes three kernels of an ordinary sum, and one of any number taken together.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def reduce_together(sums: Sequence[Array] = (), maxima: Sequence[Array] = ()) -> tuple[Array, ...]:
    """Give the sums, then the maxima, of two or more vectors of one length and dtype."""
    operands = (*sums, *maxima)
    starts = np.array([0] * len(sums) + [-np.inf] * len(maxima), jnp.result_type(*operands))
    combiners = [lax.add] * len(sums) + [lax.max] * len(maxima)

    def combine(left: tuple[Array, ...], right: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(combiner(a, b) for combiner, a, b in zip(combiners, left, right, strict=True))

    return lax.reduce(operands, tuple(starts), combine, (0,))
