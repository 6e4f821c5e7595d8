"""A fence for XLA's loop fusion."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

_Tree = TypeVar("_Tree")


def computed_once(values: _Tree) -> _Tree:
    """Give the same values, stored before anything reads them.

    On a CPU, XLA recomputes a chain of elementwise operations inside each of its readers, and drops
    ``optimization_barrier`` before it does. It cannot see through a branch. A GPU heeds the
    barrier, and would wait for the host at a branch.
    """
    return lax.platform_dependent(values, cpu=_behind_a_branch, default=lax.optimization_barrier)


def _behind_a_branch(values: _Tree) -> _Tree:
    always = lax.optimization_barrier(jnp.bool_(True))
    return lax.cond(always, lambda x: x, lambda x: jax.tree.map(jnp.zeros_like, x), values)
