"""The objective's curvature: over all coefficients, and on the support of each fitted point."""

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import sparse

from jaxrobust._checks import require_concrete
from jaxrobust._tables import as_matrix
from jaxrobust.linear._design import standardize
from jaxrobust.linear._goal import Goal, Point
from jaxrobust.linear._groups import Bend, Groups
from jaxrobust.linear._loss import GramLoss
from jaxrobust.linear._metrics import row_deviances
from jaxrobust.linear._path import Path, predictors
from jaxrobust.linear._problem import read_problem
from jaxrobust.linear._sample import Sample
from jaxrobust.penalties import EWL, MCP, SCAD, Penalty

# An eigenvalue within this share of a column's curvature counts as zero.
_FLAT = 1e-10
# Each penalty at which the greatest concavity is 1 over this number.
_OF_REACH: dict[type, Callable[[float], Penalty]] = {
    EWL: EWL,
    MCP: MCP,
    SCAD: lambda reach: SCAD(max(1 + reach, np.nextafter(2, 3))),
}


def convex_penalty(
    X: Any,
    kind: type[Penalty] = EWL,
    *,
    sample_weight: Any = None,
    standardize: Any = True,
    fit_intercept: bool = True,
) -> Penalty:
    """Give the penalty with the smallest γ that keeps least squares on X convex at every strength.

    With μ the least eigenvalue of the solver's ``XᵀX/n``, that is ``EWL(ratio=1/μ)``, whose γ is
    ``λ²/μ``, as section 4 of the thesis proposes; ``MCP(1/μ)``; or ``SCAD(1 + 1/μ)``. With
    collinear columns, or more columns than rows, μ is 0 and only the lasso limit is convex.

    Args:
        X: As for `fit_path`.
        kind: The class `EWL`, `MCP` or `SCAD`.
        sample_weight: As for `fit_path`.
        standardize: As for `fit_path`.
        fit_intercept: As for `fit_path`.

    >>> print(f"{convex_penalty([[1, 1], [2, 3], [3, 2]]).ratio:.3f}")
    2.000
    """
    if not isinstance(kind, type) or kind not in _OF_REACH:
        raise TypeError(f"kind must be one of the classes EWL, MCP and SCAD, not {kind!r}.")
    options = {"standardize": standardize, "fit_intercept": fit_intercept}
    return _OF_REACH[kind](_reach(X, sample_weight=sample_weight, **options))


def _reach(X: Any, **options: Any) -> float:
    """Give the inverse of the least eigenvalue."""
    require_concrete("convex_penalty", "jaxrobust.penalties.ewl_min_gamma", X, options)
    rows = len(as_matrix(X)[0])
    problem = read_problem("convex_penalty", X, np.zeros(rows), EWL(), **options)
    design = standardize(problem, problem.weights)
    if not 0 < design.used.sum() <= len(problem.X):
        return np.inf
    matrix = design.matrix(design.used) / np.sqrt(len(problem.X))
    norms = np.linalg.norm(matrix, axis=0)
    _, values, right = np.linalg.svd(np.linalg.qr(matrix / norms, "r"))
    if values[-1] ** 2 < np.finfo(float).eps:
        return np.inf
    # The inverse's norm keeps its digits where columns differ in scale.
    return float(np.linalg.norm(right / values[:, None] / norms, 2) ** 2)


@jax.jit
def _bends(penalty: Penalty, labels: Any, used: Any, lams: Any, coef: Any) -> tuple[Bend, Any]:
    """Give the convex part of the penalty's Hessian at each point, and what is free to move."""

    def bend(lams: Any, coef: Any) -> tuple[Bend, Any]:
        groups = Groups.of(labels, used, len(used), coef)
        goal = Goal(penalty, groups, lams, jnp.ones_like(coef), 0 * coef)
        return goal.derivatives(Point(coef, 0 * coef))[1].convex(), used & goal.movable(coef)

    return jax.vmap(bend)(lams, coef)


@jax.jit
def _concavity(penalty: Penalty, lams: Any, scale: Any) -> Any:
    """Give the penalty's greatest concavity at each strength, from a search over sizes."""

    def deepen(found: Any, size: Any) -> tuple[Any, None]:
        return jnp.fmax(found, -penalty.curvature(size + 0 * lams, lams)), None

    # SCAD is concave only on a range that starts at λ.
    start = deepen(deepen(0 * lams, 0.0)[0], 1.5 * lams)[0]
    return lax.scan(deepen, start, scale * jnp.geomspace(1e-8, 1e8, 1000))[0]


def local_shapes(sample: Sample, path: Path) -> Iterator[tuple[float, float, bool]]:
    """Give the mean deviance, the degrees of freedom and the local convexity of each point."""
    problem, design, model = sample.problem, sample.design, sample.model
    (n, p), runs, family = problem.X.shape, len(problem.y), problem.family
    width = len(design.used) // runs
    scaled = path.coef.reshape(-1, runs, p) * np.where(np.isinf(design.scale), 0, design.scale)
    coef = np.pad(scaled, ((0, 0), (0, 0), (0, width - p))).reshape(len(scaled), -1)
    lams = np.outer(path.lams, model.factors)
    lams = np.where(problem.relax & (coef != 0), 0, lams)
    bends, movable = jax.device_get(_bends(path.penalty, model.labels, design.used, lams, coef))
    X = design.matrix(np.ones(p, bool)) / np.sqrt(n)
    weights = np.ones(n) if design.weights is None else design.weights
    if width > p:
        X = np.column_stack([X, np.sqrt(weights / n)])

    factors, kinds = np.unique(model.factors, return_inverse=True)
    strengths = np.outer(path.lams, factors)
    concavity = np.asarray(_concavity(path.penalty, strengths, design.response_scale))
    order = np.argsort(-path.lams)
    following = np.empty_like(order)
    following[order] = np.append(order[1:], order[-1])

    def hessian_on(places: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, bool]:
        """Give the loss's Hessian and False, or if that is smaller a root of it and True."""
        if isinstance(design.loss, GramLoss):
            return np.asarray(design.loss.gram)[np.ix_(places, places)], False
        own, chances = family.curvature(problem.y, eta)
        weights = np.sqrt(own)[..., None]
        if chances is not None:
            mine = np.arange(runs)[:, None, None] == places // width
            weights = np.sqrt(chances)[..., None] * (mine - chances[places // width].T)
        root = (weights * X[:, places % width]).reshape(runs * n, -1)
        return (root, True) if len(places) > len(root) else (root.T @ root, False)

    for point, free in enumerate(movable):
        eta = predictors(path.coef[point], path.intercept[point], problem.X, problem.offset)
        places = np.flatnonzero(free | movable[following[point]])
        (matrix, is_root), inside = hessian_on(places, eta), free[places]
        bend = jax.tree.map(itemgetter((point, places[inside])), bends)
        depths = concavity[point, kinds[places]]
        if is_root:
            df, convex = _dual_trace(matrix[:, inside], bend), not depths.any()
        else:
            sizes = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
            df = _trace(matrix[np.ix_(inside, inside)], bend, sizes[inside])
            convex = _outweighs(matrix / np.outer(sizes, sizes), depths / sizes**2)
        intercept = problem.fit_intercept and width == p
        deviances = row_deviances(family, problem.y, eta, weights)
        yield np.average(deviances, weights=weights), df + intercept, convex


def _as_sparse(bend: Bend) -> Any:
    if bend.across is None or bend.ray is None or bend.ids is None:
        return sparse.diags_array(bend.along)
    rays = sparse.csr_array((bend.ray, (np.arange(len(bend.ids)), bend.ids)))
    radial = sparse.diags_array(bend.along - bend.across) @ rays @ rays.T
    return sparse.diags_array(bend.across) + radial


def _outweighs(hessian: np.ndarray, depths: np.ndarray) -> bool:
    """Tell whether a Hessian with a unit diagonal makes up for these concavities."""
    if not depths.any() or depths.max() > 1 + _FLAT:
        return not depths.any()
    return np.linalg.eigvalsh(hessian - np.diag(depths))[0] > -_FLAT


def _trace(hessian: np.ndarray, bend: Bend, sizes: np.ndarray) -> float:
    """Give the smoother's trace. ``sizes`` are the roots of the Hessian's diagonal."""
    if not len(hessian):
        return 0.0
    units, flat = np.outer(sizes, sizes), _FLAT * np.eye(len(hessian))
    smoothed = (hessian + _as_sparse(bend).toarray()) / units
    return np.linalg.solve(smoothed + flat, hessian / units).trace()


def _dual_trace(root: np.ndarray, bend: Bend) -> float:
    """Do the same from a root of the Hessian, by Woodbury's identity."""
    if not root.size:
        return 0.0
    flat = _FLAT * (root**2).sum(0).mean()
    inverse = _as_sparse(bend.map(lambda value: 1 / (value + flat)))
    return len(root) - np.linalg.inv(np.eye(len(root)) + root @ (inverse @ root.T)).trace()
