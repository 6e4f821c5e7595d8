"""`solve` and `solve_path`: pure functions of arrays, for ``jit`` and ``vmap``."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrobust._checks import is_traced, require_finite
from jaxrobust._precision import matmul
from jaxrobust.linear._certificate import DEFAULT_TOL, Points, Status
from jaxrobust.linear._direct import least_squares, ridge, with_unpenalized
from jaxrobust.linear._engine import follow
from jaxrobust.linear._loss import DesignLoss, GramLoss
from jaxrobust.linear._options import check_options, check_shapes
from jaxrobust.linear._strengths import TALL_DEPTH, WIDE_DEPTH
from jaxrobust.linear._task import Model
from jaxrobust.penalties import Penalty, Ridge
from jaxrobust.penalties._base import cast, in_range, require_single


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Solution:
    """What the kernels return. From `solve_path`, each field has a leading axis of strengths.

    Attributes:
        coef: The coefficients.
        intercept: The intercept; zero unless one was fitted.
        status: A `Status` code.
        residual: The largest distance of any column from stationarity.
    """

    coef: Array
    intercept: Array
    status: Array
    residual: Array

    @property
    def converged(self) -> Array:
        """Whether the residual is within the tolerance."""
        return self.status == int(Status.CONVERGED)


def solve(
    X: Any,
    y: Any,
    penalty: Penalty,
    lam: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    fit_intercept: bool = False,
    tol: ArrayLike = DEFAULT_TOL,
) -> Solution:
    """Solve penalised least squares at one strength, by following the path down to it.

    The arguments are those of `solve_path`, with a single number ``lam``.

    >>> import jax, jax.numpy as jnp
    >>> from jaxrobust.penalties import Lasso
    >>> X, y = jnp.eye(2), jnp.array([3.0, 1.0])
    >>> print(jax.vmap(lambda lam: solve(X, y, Lasso(), lam).coef)(jnp.array([1.0, 0.25])).round(3))
    [[1.  0. ]
     [2.5 0.5]]
    """
    if np.ndim(lam):
        raise ValueError("lam must be one number. For several, use solve_path or jax.vmap.")
    path = solve_path(
        X,
        y,
        penalty,
        [lam],
        sample_weight=sample_weight,
        penalty_factor=penalty_factor,
        fit_intercept=fit_intercept,
        tol=tol,
    )
    return jax.tree.map(lambda field: field[0], path)


def solve_path(
    X: Any,
    y: Any,
    penalty: Penalty,
    lams: Any,
    *,
    sample_weight: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    fit_intercept: bool = False,
    tol: ArrayLike = DEFAULT_TOL,
) -> Solution:
    """Minimise ``Σᵢ wᵢ(yᵢ - β₀ - xᵢβ)²/2n + Σⱼ penalty(βⱼ; λfⱼ)`` at each strength.

    The data is used as given, in its own dtype. For a non-convex penalty, the answer is the
    stationary point that the path from λ_max leads to. Bad values raise an error when they are
    concrete, and give `Status.INVALID` when they are traced.

    Args:
        X: The design, ``[n, p]``.
        y: The response, ``[n]``.
        penalty: One penalty. For a grid of shape parameters, ``vmap`` over it.
        lams: The strengths, ``[L]``, in any order.
        sample_weight: The row weights w, which are scaled to mean 1.
        penalty_factor: The factors f. At 0 a column is unpenalised, and at ∞ it is left out.
        fit_intercept: Whether to fit β₀. Static under ``jit``.
        tol: The residual allowed, as a share of the null fit's largest gradient.

    >>> import jax.numpy as jnp
    >>> from jaxrobust.penalties import MCP
    >>> path = solve_path(2 * jnp.eye(4)[:, :2], jnp.array([8.0, 3, 0, 0]), MCP(), [1.0, 2.0])
    >>> print(path.coef.round(3), path.converged)
    [[4.   0.75]
     [3.   0.  ]] [ True  True]
    """
    require_single(penalty)
    X, y, lams, weights, factors = map(_as_array, (X, y, lams, sample_weight, penalty_factor))
    y = y[:, 0] if y.shape[1:] == (1,) else y
    check_shapes(X, factors, y=y, sample_weight=weights)
    check_options(lams, weights, factors, tol)
    require_finite("X", X)
    require_finite("y", y)

    some_free, some_zero = (
        values is not None and (is_traced(values) or (values == 0).any())
        for values in (factors, lams)
    )
    bits = [
        jnp.finfo(data.dtype).bits for data in (X, y) if jnp.issubdtype(data.dtype, jnp.floating)
    ]
    dtype = jnp.result_type(jnp.float32 if max(bits, default=64) <= 32 else float)
    X, y, lams, tol = (jnp.asarray(item, dtype) for item in (X, y, lams, tol))
    if is_traced(arguments := (X, y, lams, weights, factors, penalty)):
        X, y, lams, weights, factors, penalty = _refuse_derivatives(*arguments)
    data = _prepare(X, y, lams, weights, factors, tol, in_range(penalty), fit_intercept)
    model = data.model
    if some_free:
        model = model._replace(null_coef=_fit_null(data))
    solver = ridge if type(penalty) is Ridge and factors is None else follow
    task, points = solver(data.loss, model, cast(penalty, dtype), data.lams)
    if some_zero:
        coef, _ = least_squares(data.X, data.y, (data.valid & (lams == 0)).any())
        points = with_unpenalized(data.loss, task, points, coef)
    return _finish(data, points)


@jax.custom_jvp
def _refuse_derivatives(*arguments: Any) -> Any:
    return arguments


@_refuse_derivatives.defjvp
def _(primals: Any, tangents: Any) -> Any:
    raise NotImplementedError(
        "solve and solve_path cannot be differentiated. Pass their arguments through "
        "jax.lax.stop_gradient to treat the solution as a constant."
    )


def _as_array(values: Any) -> Any:
    if values is None:
        return None
    # Concrete values stay on the host, where they can be checked even inside a trace.
    array = jnp.asarray(values) if is_traced(values) else np.asarray(values)
    if array.dtype.kind in "cOSUMm":
        raise TypeError(f"The kernels take real numbers, not {array.dtype}. Try fit_path.")
    return array


class _Data(NamedTuple):
    """The centred, weighted problem with its strengths in decreasing order, and the way back."""

    X: Array
    y: Array
    loss: GramLoss | DesignLoss
    model: Model
    lams: Array
    order: Array
    valid: Array
    x_mean: Array
    y_mean: Array


@partial(jax.jit, static_argnames="fit_intercept")
def _prepare(
    X: Array,
    y: Array,
    lams: Array,
    weights: Array | None,
    factors: Array | None,
    tol: Array,
    valid: Array,
    fit_intercept: bool,
) -> _Data:
    n, p = X.shape
    weights = jnp.ones(n, X.dtype) if weights is None else weights.astype(X.dtype)
    factors = jnp.ones(p, X.dtype) if factors is None else factors.astype(X.dtype)
    weights = weights / weights.mean()

    def centre(values: Array) -> tuple[Array, Array]:
        # Taking off one of the rows first makes a constant column exactly zero.
        pivot = values[weights.argmax()]
        shift = matmul(weights, values - pivot[None]) / n
        return values - pivot[None] - shift[None], pivot + shift

    root = jnp.sqrt(weights)
    centred, y_mean = centre(y)
    variance = ((root * centred) ** 2).mean()
    X, x_mean = centre(X) if fit_intercept else (X, jnp.zeros(p, X.dtype))
    y, y_mean = (centred, y_mean) if fit_intercept else (y, jnp.zeros_like(y_mean))
    X, y = jnp.where(jnp.isinf(factors)[None], 0, root[:, None] * X), root * y
    diagonal, response_scale = (X**2).mean(0), jnp.sqrt((y**2).mean())
    valid = valid & jnp.isfinite(diagonal.sum() + response_scale) & (factors >= 0).all()
    used = (diagonal > 0) & valid
    diagonal = jnp.where(used, diagonal, 1)
    X, y = jnp.where(valid, X, 0), jnp.where(valid, y, 0)
    loss: GramLoss | DesignLoss = DesignLoss(X, y, diagonal)
    if p <= n:
        loss = GramLoss(matmul(X.T, X) / n, matmul(y, X) / n, diagonal)
    factors = jnp.where(used, factors, 0)
    depth = jnp.asarray(TALL_DEPTH if n > p else WIDE_DEPTH, X.dtype)
    model = Model(factors, used, jnp.zeros(p, X.dtype), variance, response_scale, depth, tol)
    valid = valid & (lams >= 0) & jnp.isfinite(lams)
    lams = jnp.where(valid, lams, 0)
    order = jnp.argsort(-lams)
    return _Data(X, y, loss, model, lams[order], order, valid, x_mean, y_mean)


@jax.jit
def _fit_null(data: _Data) -> Array:
    free = (jnp.asarray(data.model.factors) == 0) & data.model.used
    return least_squares(jnp.where(free[None], data.X, 0), data.y, free.any())[0]


@jax.jit
def _finish(data: _Data, points: Points) -> Solution:
    coef, residual, converged = (jnp.zeros_like(a).at[data.order].set(a) for a in points)
    coef = jnp.where(data.valid[:, None], coef, jnp.nan)
    status = jnp.where(converged, int(Status.CONVERGED), int(Status.NOT_CONVERGED))
    return Solution(
        coef,
        data.y_mean - matmul(coef, data.x_mean),
        jnp.where(data.valid, status, int(Status.INVALID)).astype(jnp.int8),
        jnp.where(data.valid, residual, jnp.nan),
    )
