"""Names that differ between the supported JAX versions."""

import jax
import jax.experimental

# ``with enable_x64(True):`` turns float64 on for one thread and one scope.
enable_x64 = getattr(jax, "enable_x64", None) or jax.experimental.enable_x64  # type: ignore[attr-defined]
