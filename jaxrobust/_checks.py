"""Checks on values that may be traced, shared by kernels and front doors."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def is_traced(*trees: Any) -> bool:
    """Tell whether any leaf is a stand-in made by ``jit``, ``vmap`` or ``grad``."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def require(name: str, value: Any, holds: Callable[[np.ndarray], Any], condition: str) -> None:
    """Raise a ``ValueError`` at the first entry of a concrete ``value`` that fails ``holds``."""
    if is_traced(value):
        return
    values = np.asarray(value)
    valid = np.asarray(holds(values))
    if not valid.all():
        index = tuple(np.argwhere(~valid)[0].tolist())
        where = f"{name}[{', '.join(map(str, index))}]" if index else "it"
        raise ValueError(f"{name} must be {condition}, but {where} is {values[index]}.")


def require_nonnegative(name: str, value: Any) -> None:
    """Require finite entries that are at least zero."""
    require(name, value, lambda v: (v >= 0) & np.isfinite(v), "finite and at least 0")
