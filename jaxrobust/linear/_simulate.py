"""`simulate`: an estimator's sampling distribution, over many data sets at once."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrobust._checks import (
    as_count,
    require_concrete,
    require_finite,
    require_key,
    require_nonnegative,
    require_one,
)
from jaxrobust._extras import import_extra
from jaxrobust._precision import matmul
from jaxrobust._progress import Progress
from jaxrobust._tables import as_matrix, as_vector, require_room
from jaxrobust.linear._fit import ConvergenceWarning
from jaxrobust.linear._kernels import Solution
from jaxrobust.linear._options import check_shapes

if TYPE_CHECKING:
    import pandas as pd

# Data sets run in batches whose designs hold about this many entries, up to so many at once.
_BATCH_ENTRIES, _LARGEST_BATCH = 2**22, 256


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """An estimator's answers on simulated data. The summaries leave out the fits that failed.

    Attributes:
        truth: The true coefficients, ``[p]``.
        estimates: Each data set's, along a first axis. A path's come before the last axis.
        converged: Whether each estimate is finite and, if it is a `Solution`, has converged.
    """

    truth: np.ndarray
    estimates: np.ndarray
    converged: np.ndarray

    def _mean(self, values: np.ndarray) -> np.ndarray:
        sound = self.converged if values.ndim == self.converged.ndim else self.converged[..., None]
        with np.errstate(all="ignore"):
            return np.where(sound, values, 0).sum(0) / sound.sum(0)

    @property
    def bias(self) -> np.ndarray:
        """Each coefficient's mean error."""
        return self._mean(self.estimates - self.truth)

    @property
    def variance(self) -> np.ndarray:
        """Each coefficient's variance, with the number of data sets as the divisor."""
        return self._mean((self.estimates - self.truth - self.bias) ** 2)

    @property
    def bias_se(self) -> np.ndarray:
        """The Monte Carlo standard error of `bias`."""
        return np.sqrt(self.variance / (self.converged.sum(0)[..., None] - 1))

    @property
    def mse(self) -> np.ndarray:
        """Each coefficient's mean squared error."""
        return self.bias**2 + self.variance

    @property
    def right_sign(self) -> np.ndarray:
        """How often each coefficient has its true sign, where zero is a sign of its own."""
        return self._mean(np.sign(self.estimates) == np.sign(self.truth))

    @property
    def sign_recovery(self) -> np.ndarray:
        """How often all the coefficients have their true sign."""
        return self._mean((np.sign(self.estimates) == np.sign(self.truth)).all(-1))

    @property
    def sign_recovery_se(self) -> np.ndarray:
        """Its Monte Carlo standard error, which has a width even at 0 and 1 (Agresti and Coull)."""
        count = self.converged.sum(0)
        share = (self.sign_recovery * count + 2) / (count + 4)
        return np.sqrt(share * (1 - share) / (count + 4))

    def to_frame(self) -> "pd.DataFrame":
        """Give a pandas table with a row for each coefficient of each point."""
        shape = self.bias.shape
        point, column = np.divmod(np.arange(math.prod(shape)), shape[-1])
        names = "truth", "bias", "bias_se", "variance", "mse", "right_sign"
        fields = {name: np.broadcast_to(getattr(self, name), shape).ravel() for name in names}
        return import_extra("pandas", "pandas").DataFrame(
            {"point": point, "column": column} | fields
        )

    def __repr__(self) -> str:
        if not isinstance(self.estimates, np.ndarray):
            return "Simulation(...)"
        with np.printoptions(precision=3, threshold=8):
            return (
                f"Simulation of {len(self.estimates)} data sets, {self.converged.mean():.1%} used\n"
                f"  squared bias:  {np.asarray((self.bias**2).sum(-1))!s}\n"
                f"  variance:      {np.asarray(self.variance.sum(-1))!s}\n"
                f"  sign recovery: {self.sign_recovery.round(3)} ± {self.sign_recovery_se.round(3)}"
            )


def simulate(
    key: Array,
    estimator: Callable[[Array, Array], Any],
    X: Any,
    coef: Any,
    noise: float | Callable[[Array, Array], Array] = 1.0,
    datasets: int = 1000,
) -> Simulation:
    """Run an estimator on many simulated data sets, under ``vmap``.

    It computes in JAX's default precision. Each data set depends only on the key and its number.

    Args:
        key: A JAX key.
        estimator: A function of X and y that JAX can trace, and that gives coefficients or a
            `Solution`: ``lambda X, y: solve(X, y, EWL(), 0.1)``.
        X: The design, or a function that draws one from a key.
        coef: The true coefficients.
        noise: The standard deviation of normal errors, or a function that draws y from a key and
            the linear predictor.
        datasets: How many data sets to draw.

    >>> import jax, numpy as np
    >>> from jaxrobust.linear import solve
    >>> from jaxrobust.penalties import Lasso
    >>> X = np.tile([[1.0, 1], [1, -1]], (200, 1))
    >>> found = simulate(jax.random.key(0), lambda X, y: solve(X, y, Lasso(), 0.5), X, [2, 0])
    >>> print(found.bias.round(1), found.sign_recovery)
    [-0.5  0. ] 1.0
    """
    require_concrete("simulate", "jax.vmap over jaxrobust.linear.solve", key, X, coef, noise)
    require_key(key)
    datasets = as_count("datasets", datasets, 2, 2**31 - 1)
    fixed = None if callable(X) else as_matrix(X)[0]
    design = jax.eval_shape(X, key) if fixed is None else fixed
    check_shapes(design, None)
    truth = np.asarray(as_vector("coef", coef))
    if truth.shape != design.shape[1:]:
        raise ValueError(f"coef must hold one number for each of X's {design.shape[1]} columns.")
    require_finite("coef", truth)
    if fixed is not None:
        require_finite("X", fixed)
    if not callable(noise):
        require_one("noise", noise)
        require_nonnegative("noise", noise)

    def one(fixed: Array | None, number: Array) -> tuple[Array, Array]:
        design_key, noise_key = jax.random.split(jax.random.fold_in(key, number))
        design = jnp.asarray(X(design_key) if fixed is None else fixed, float)
        eta = matmul(design, jnp.asarray(truth, float))
        if callable(noise):
            found = estimator(design, noise(noise_key, eta))
        else:
            found = estimator(design, eta + float(noise) * jax.random.normal(noise_key, eta.shape))
        estimate, sound = (
            (found.coef, found.converged) if isinstance(found, Solution) else (found, True)
        )
        if jnp.shape(estimate)[-1:] != truth.shape:
            raise ValueError(f"estimator must give {len(truth)} coefficients along its last axis.")
        return estimate, sound & jnp.isfinite(estimate).all(-1)

    size = int(np.clip(_BATCH_ENTRIES // math.prod(design.shape), 1, min(_LARGEST_BATCH, datasets)))
    batch, on_device, batches = jax.jit(jax.vmap(one, (None, 0))), jax.device_put(fixed), []
    with Progress("simulate") as progress:
        for start in range(0, datasets, size):
            batches.append(
                jax.device_get(batch(on_device, np.arange(start, start + size, dtype="u4")))
            )
            require_room((datasets, batches[0][0][0].size), "simulate keeps every estimate")
            progress.report(0, min((start + size) / datasets, 1))
    estimates, sound = (np.concatenate(part)[:datasets] for part in zip(*batches, strict=True))
    if not sound.all():
        message = f"{np.sum(~sound)} of {sound.size} estimates failed, and are left out."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Simulation(truth, estimates.astype(float), sound)
