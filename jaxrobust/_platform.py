"""Tells a CPU from an accelerator, which wants far more work in each call."""

from typing import Any

import jax
from jax import Array


def default_device() -> Any:
    """Give the device on which this thread makes new arrays."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def has_cpu() -> bool:
    """Tell whether JAX may use the host, which ``JAX_PLATFORMS`` can forbid."""
    return "cpu" in (jax.config.jax_platforms or "cpu")  # type: ignore[attr-defined]


def on_cpu(array: Array | None = None) -> bool:
    """Tell whether a concrete array, or else a new one, lies on a CPU."""
    devices = [default_device()] if array is None else array.devices()
    return all(device.platform == "cpu" for device in devices)
