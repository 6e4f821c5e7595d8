"""`fit_path`: the front door from a user's data to a certified path."""

import math
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxrobust._checks import require_concrete, require_finite, require_nonnegative, require_one
from jaxrobust._compat import enable_x64
from jaxrobust._progress import Progress
from jaxrobust._tables import Columns, as_matrix, as_numbers, as_vector
from jaxrobust.linear._certificate import DEFAULT_TOL, Points, Status
from jaxrobust.linear._copies import without_copies
from jaxrobust.linear._design import Design
from jaxrobust.linear._direct import least_squares, ridge, with_unpenalized
from jaxrobust.linear._engine import follow
from jaxrobust.linear._options import check_options, check_shapes
from jaxrobust.linear._path import Path
from jaxrobust.linear._strengths import GRID_SIZE, TALL_DEPTH, WIDE_DEPTH
from jaxrobust.linear._task import Model
from jaxrobust.penalties import Penalty, Ridge
from jaxrobust.penalties._base import grid_cells, grid_shape, require_penalty

# The strength of an adaptive fit's ridge pilot, as a share of the mean eigenvalue of XᵀX/n.
_PILOT_STRENGTH = 0.1


class ConvergenceWarning(UserWarning):
    """Some points of a path did not meet their tolerance."""


def fit_path(
    X: Any,
    y: Any,
    penalty: Penalty,
    lams: Any = None,
    family: str = "gaussian",
    sample_weight: Any = None,
    penalty_factor: Any = None,
    offset: Any = None,
    standardize: bool = True,
    fit_intercept: bool = True,
    *,
    adaptive: float = 0.0,
    tol: float = DEFAULT_TOL,
) -> Path:
    """Fit a penalised regression at each strength, and at each shape parameter of a grid.

    The objective is ``Σᵢ wᵢ(yᵢ - offsetᵢ - β₀ - xᵢβ)²/2n + Σⱼ penalty(βⱼ; λfⱼ)``, in float64.
    For a non-convex penalty, each point is the stationary point that the path from λ_max leads
    to, which need not be the global minimum.

    Args:
        X: An array, list, SciPy sparse matrix, or pandas or polars frame, ``[n, p]``. A category
            column becomes one unscaled indicator per level.
        y: The response, ``[n]``.
        penalty: A penalty. An array of G shape parameters adds a leading axis to the result.
        lams: The strengths, in any order. The default is 100 that suit the penalty and the data.
        family: The loss: ``"gaussian"`` is least squares.
        sample_weight: The row weights w, which are scaled to mean 1.
        penalty_factor: The factors f, used as given. At 0 a column is unpenalised, and at ∞ it is
            left out. A mapping from column names or numbers also works; the rest get 1.
        offset: A known part of each row's prediction.
        standardize: Whether the penalty sees each column scaled to variance 1. The result is on
            the data's own scale either way.
        fit_intercept: Whether to fit β₀.
        adaptive: Divides each factor by ``|pilot|`` to this power; 1 with `Lasso` is the adaptive
            lasso (Zou, 2006). The pilot is least squares, or ridge where that is not unique.
        tol: The residual allowed, as a share of the null fit's largest gradient.

    >>> import numpy as np
    >>> from jaxrobust.penalties import EWL
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> path = fit_path(X, 3 * X[:, 1] + 1, EWL(ratio=[2.0, 20.0]), lams=[1.0, 0.1])
    >>> path.coef.shape, bool(path.converged.all())
    ((2, 2, 4), True)
    >>> print(path.at(0.1).coef[0].round(3))
    [0. 3. 0. 0.]
    """
    arguments = X, y, penalty, lams, sample_weight, penalty_factor, offset, tol
    require_concrete("fit_path", "jaxrobust.linear.solve_path", *arguments)
    require_penalty(penalty)
    if family != "gaussian":
        raise ValueError(f"family must be 'gaussian', not {family!r}.")
    for name, flag in ("standardize", standardize), ("fit_intercept", fit_intercept):
        if not isinstance(flag, int | np.bool_):
            raise TypeError(f"{name} must be True or False, not {flag!r}.")
    X, columns = as_matrix(X)
    y, offset = as_vector("y", [] if y is None else y), as_vector("offset", offset)
    weights, factors = (
        as_vector("sample_weight", sample_weight),
        _factors(penalty_factor, columns, X.shape[-1]),
    )
    lams = None if lams is None else np.atleast_1d(as_numbers("lams", lams))
    check_shapes(X, factors, y=y, sample_weight=weights, offset=offset)
    check_options(lams, weights, factors, tol)
    require_one("adaptive", adaptive)
    require_nonnegative("adaptive", adaptive)
    require_finite("y", y)
    if offset is not None:
        require_finite("offset", offset)
        y = y - offset

    p = X.shape[1]
    factors = np.ones(p) if factors is None else factors
    scaled = np.full(p, bool(standardize)) & (True if columns is None else ~columns.indicators)
    names = None if columns is None else columns.names
    build = partial(Design.build, X, y, weights, scaled, fit_intercept=fit_intercept, names=names)
    design = build(excluded=np.isinf(factors))
    with enable_x64(True):
        if adaptive:
            factors = _adapt(design, factors, adaptive, _spare(design, columns, fit_intercept))
            if np.isinf(factors[design.used]).any():
                design = build(excluded=np.isinf(factors))
        lams, points = _solve_grid(design, _model(design, factors, tol), penalty, lams)

    coef, intercept = design.restore(points.coef)  # type: ignore[arg-type]
    status = np.where(points.converged, Status.CONVERGED, Status.NOT_CONVERGED).astype(np.int8)
    if failures := np.count_nonzero(status):
        warnings.warn(
            f"{failures} of {status.size} points did not converge; the largest such strength is "
            f"{lams[status != 0].max():.3g}. See path.converged and path.residual. A larger tol, "
            "or standardize=True, may help.",
            ConvergenceWarning,
            stacklevel=2,
        )
    residual = np.asarray(points.residual)
    penalty = penalty.for_response(design.variance or 1.0)
    return Path(lams, coef, intercept, status, residual, penalty, columns, offset is not None)


def _factors(given: Any, columns: Columns | None, p: int) -> np.ndarray | None:
    """Give a factor for each coefficient: from a list, or from a mapping of labels or names."""
    keys = list(given.keys()) if hasattr(given, "keys") else []
    # A pandas series is a mapping too, unless its index says nothing about X's columns.
    named = columns is not None and keys != list(range(len(keys)))
    if isinstance(given, dict) or named:
        columns = columns or Columns(tuple(range(p)), (None,) * p)
        if unknown := set(keys) - {*columns.labels, *columns.names}:
            raise ValueError(f"penalty_factor names columns that X lacks: {list(unknown)}.")
        lookup, owners = dict(given), np.repeat(range(len(columns.labels)), columns.widths)
        given = [
            lookup.get(name, lookup.get(columns.labels[owner], 1.0))
            for name, owner in zip(columns.names, owners, strict=True)
        ]
    factors = as_vector("penalty_factor", given)
    if factors is not None and columns is not None and factors.shape == (len(columns.labels),):
        return np.repeat(factors, columns.widths)
    return factors


def _least_squares(design: Design, columns: np.ndarray) -> tuple[np.ndarray, int]:
    """Fit the columns in this mask alone, and give their rank."""
    coef = np.zeros(len(columns))
    if not columns.any():
        return coef, 0
    coef[columns], rank = least_squares(design.matrix(columns), design.y)
    return coef, int(rank)


def _model(design: Design, factors: np.ndarray, tol: float) -> Model:
    used = design.used
    return Model(
        np.where(used, factors, 0),
        used,
        _least_squares(design, used & (factors == 0))[0],
        np.float64(design.variance),
        np.sqrt(design.y @ design.y / len(design.y)),
        np.float64(TALL_DEPTH if design.is_tall() else WIDE_DEPTH),
        np.float64(tol),
    )


def _spare(design: Design, columns: Columns | None, fit_intercept: bool) -> int:
    """Count the indicators that are redundant because each category's add up to a constant."""
    if columns is None:
        return 0
    blocks = np.split(np.arange(len(design.used)), np.cumsum(columns.widths)[:-1])
    complete = sum(
        bool(design.X[:, block[design.used[block]]].any(1).all())
        for block, levels in zip(blocks, columns.levels, strict=True)
        if levels is not None
    )
    return complete if fit_intercept else max(complete - 1, 0)


def _adapt(design: Design, factors: np.ndarray, power: float, spare: int) -> np.ndarray:
    """Divide the factors by a power of the pilot's coefficients, on the solver's scale."""
    used, rank = design.used, -1
    if used.sum() - spare <= len(design.y):
        pilot, rank = _least_squares(design, used)
    if rank < used.sum() - spare:
        lam = _PILOT_STRENGTH * np.asarray(design.loss.diagonal)[used].mean(keepdims=True)
        model = _model(design, np.ones_like(factors), DEFAULT_TOL)
        pilot = np.asarray(ridge(design.loss, model, Ridge(), lam)[1].coef[0])
    with np.errstate(all="ignore"):
        return np.where(factors == 0, 0, factors / np.abs(pilot) ** power)


def _solve_grid(
    design: Design, model: Model, penalty: Penalty, lams: np.ndarray | None
) -> tuple[np.ndarray, Points]:
    """Solve a path for each shape parameter, side by side. Give the strengths and the points."""
    shape = grid_shape(penalty)
    penalties = [grid_cells(penalty, cell) for cell in range(math.prod(shape))]
    if not penalties:
        raise ValueError("The penalty's grid of shape parameters is empty.")

    ladder, places, unpenalized = None, slice(None), None
    if lams is not None:
        # Padding with zeros, which are skipped, lets any number of strengths share one program.
        distinct, places = np.unique(-lams, return_inverse=True)  # type: ignore[assignment]
        ladder = np.pad(-distinct, (0, -len(distinct) % GRID_SIZE))
        unpenalized = None if lams.all() else _least_squares(design, design.used)[0]
    closed_form = type(penalty) is Ridge and bool(np.all(model.factors == model.used))
    loss = jax.device_put(design.loss) if shape else design.loss
    models = [model] * len(penalties)
    if any(choosy := [one.concave and not one.convex for one in penalties]):
        lean = model._replace(factors=without_copies(design.loss, np.asarray(model.factors)))
        models = [lean if picks_one else model for picks_one in choosy]

    def solve_one(job: int) -> tuple[np.ndarray, ...]:
        solver = ridge if closed_form else follow
        with enable_x64(True):
            task, points = solver(
                loss, models[job], penalties[job], ladder, partial(progress.report, job)
            )
            if unpenalized is not None:
                points = with_unpenalized(loss, task, points, unpenalized)
        return tuple(np.asarray(part)[places] for part in (task.ladder.lams, *points))

    if not shape:
        with Progress("fit_path") as progress:
            found, *points = solve_one(0)
        return found.copy(), Points(*points)  # type: ignore[arg-type]
    with (
        ThreadPoolExecutor(os.cpu_count()) as pool,
        Progress("fit_path", len(penalties)) as progress,
    ):
        paths = list(pool.map(solve_one, range(len(penalties))))
    found, *points = (np.reshape(part, shape + part[0].shape) for part in zip(*paths, strict=True))
    return found, Points(*points)  # type: ignore[arg-type]
