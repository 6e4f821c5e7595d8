"""Tells a CPU from an accelerator, which wants far more work in each call."""

import jax.numpy as jnp
from jax import Array


def on_cpu(array: Array | None = None) -> bool:
    """Tell whether a concrete array, or else a new one, lies on a CPU."""
    devices = (jnp.zeros(()) if array is None else array).devices()
    return all(device.platform == "cpu" for device in devices)
