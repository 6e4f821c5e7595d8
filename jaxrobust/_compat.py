"""Names that differ between the supported JAX versions."""

import jax
import jax.experimental

# ``with enable_x64(True):`` turns float64 on for one thread and one scope.
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


def x64_is_on() -> bool:
    """Tell whether float64 is on in this thread."""
    return jax.dtypes.canonicalize_dtype(float).itemsize == 8
