"""The kernels' data: centred, masked where it is invalid, and held as a loss, all under a trace."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._precision import matmul
from jaxrobust.linear._direct import least_squares
from jaxrobust.linear._families import Family, Gaussian, median, robust_spread
from jaxrobust.linear._groups import Groups
from jaxrobust.linear._loss import DesignLoss, GramLoss
from jaxrobust.linear._rows import RowLoss
from jaxrobust.linear._strengths import TALL_DEPTH, WIDE_DEPTH
from jaxrobust.linear._support import fit_columns
from jaxrobust.linear._task import Model


class Data(NamedTuple):
    """A differentiable problem whose last column is the intercept's, and the way back from it."""

    rows: RowLoss
    model: Model
    groups: Groups
    valid: Array
    x_mean: Array
    y_centre: Array


@partial(jax.jit, static_argnames="fit_intercept")
def prepare(
    X: Array,
    y: Array,
    offset: Array | None,
    weights: Array | None,
    factors: Array | None,
    labels: Array | None,
    family: Family,
    tol: Array,
    valid: Array,
    fit_intercept: bool,
) -> Data:
    """Prepare the kernels' arguments; ``y`` and ``offset`` are ``[K, n]``."""
    (n, p), dtype, runs = X.shape, X.dtype, len(y)
    weights = jnp.ones(n, dtype) if weights is None else weights.astype(dtype)
    offset = jnp.zeros_like(y) if offset is None else offset.astype(dtype)
    factors_given = factors is not None
    factors = jnp.ones(p, dtype) if factors is None else factors.astype(dtype)
    valid &= (weights >= 0).all() & (factors >= 0).all() & family.check(y.T)
    valid &= jnp.isfinite((X**2).sum() + (y**2).sum() + offset.sum() + 1 / weights.sum())
    valid &= jnp.isfinite(weights.sum())
    weights = jnp.where(valid, weights, 1)
    weights = weights / weights.sum()
    X, y, offset = (jnp.where(valid, part, 0) for part in (X, y, offset))

    def centre(values: Array) -> tuple[Array, Array]:
        # Taking off one of the rows first makes a constant column exactly zero. The centre is a
        # constant to derivatives, which the intercept makes up for.
        pivot = lax.stop_gradient(values[weights.argmax()])
        shift = lax.stop_gradient(matmul(weights, values - pivot[None]))
        return values - pivot[None] - shift[None], pivot + shift

    X, x_mean = centre(X) if fit_intercept else (X, jnp.zeros(p, dtype))
    y, offset = (y - offset, 0 * offset) if family.located else (y, offset)
    family, stiffness = family.for_response(y, weights), family.stiffness(y, weights)
    y_centre, variance = jnp.zeros((), dtype), jnp.ones((), dtype)
    if isinstance(family, Gaussian):
        centred, mean = centre(y[0])
        variance = matmul(weights, (centred - matmul(weights, centred)) ** 2)
        y, y_centre = (centred[None], mean) if fit_intercept else (y, y_centre)
    elif family.located:
        variance = robust_spread(y[0], weights) ** 2
        y_centre = lax.stop_gradient(median(y[0], weights)) * float(fit_intercept)
        y = y - y_centre
    scale = jnp.sqrt((y**2 * weights[None]).sum() / stiffness)
    if not isinstance(family, Gaussian):
        scale = jnp.sqrt(variance) if family.located else jnp.where(scale > 0, scale, 1)

    X = jnp.where(jnp.isinf(factors)[None], 0, X)
    X = jnp.vstack([X.T, jnp.full((1, n), float(fit_intercept), dtype)])
    squares = lax.stop_gradient(matmul(X**2, weights))
    used = jnp.tile(squares > 0, runs)
    factors = jnp.where(used & valid, jnp.tile(jnp.append(factors, jnp.zeros(1, dtype)), runs), 0)
    groups = Groups()
    if labels is not None:
        numbers = jnp.unique(labels, return_inverse=True, size=p)[1].astype(jnp.int32)
        labels = jnp.tile(jnp.append(numbers, jnp.int32(p)), runs)
        groups = Groups.of(labels, used, len(labels), factors)
        sizes = jnp.bincount(labels[: p + 1], length=p + 1)[labels].astype(dtype)
        factors = (
            groups.share(groups.total(factors)) if factors_given else factors * jnp.sqrt(sizes)
        )
    diagonal = lax.stop_gradient(stiffness) * jnp.where(used, jnp.tile(squares, runs), 1)
    depth = jnp.asarray(TALL_DEPTH if n > p else WIDE_DEPTH, dtype)
    model = Model(factors, used, jnp.zeros_like(factors), variance, scale, depth, tol, labels)
    rows = RowLoss(X, y, offset, weights, family, diagonal)
    return Data(rows, model, groups, valid, x_mean, y_centre)


def _weighted(rows: RowLoss) -> tuple[Array, Array]:
    """Give the X and y of plain least squares. Centring has dealt with the intercept."""
    root = jnp.sqrt(rows.weights * len(rows.weights))
    return rows.X[:-1].T * root[:, None], rows.y[0] * root


@jax.jit
def as_squares(rows: RowLoss, model: Model) -> tuple[GramLoss | DesignLoss, Model]:
    """Give the Gaussian family's faster loss, and its model."""
    (X, y), diagonal = _weighted(rows), rows.diagonal[:-1]
    n, p = X.shape
    model = jax.tree.map(lambda leaf: leaf[:-1] if leaf.ndim else leaf, model)
    if p <= n:
        return GramLoss(matmul(X.T, X) / n, matmul(y, X) / n, diagonal), model
    return DesignLoss(X, y, diagonal), model


@partial(jax.jit, static_argnames="size")
def unpenalized(rows: RowLoss, model: Model, mask: Array, size: int) -> Array:
    """Fit the coefficients in the mask alone, of which there are at most ``size``."""
    if isinstance(rows.family, Gaussian):
        X, y = _weighted(rows)
        return least_squares(jnp.where(mask[None], X, 0), y, mask.any())[0]
    start = (
        jnp.zeros((len(rows.y), len(rows.X)), rows.X.dtype).at[:, -1].set(rows.intercept_guess())
    )
    return fit_columns(rows, mask, jnp.where(mask, start.ravel(), 0), model.response_scale, size)[0]
