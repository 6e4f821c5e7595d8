"""`assess`: judge a path by information criteria and by its local convexity."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy.special import gammaln

from jaxrobust._checks import require_choice, require_nonnegative, require_one
from jaxrobust._progress import Progress
from jaxrobust.linear._choice import describe, lowest
from jaxrobust.linear._convexity import local_shapes
from jaxrobust.linear._fit import warn_of_failures
from jaxrobust.linear._jobs import Jobs
from jaxrobust.linear._path import Path, tabulate
from jaxrobust.linear._problem import read_problem
from jaxrobust.penalties import Penalty

if TYPE_CHECKING:
    import pandas as pd

CRITERIA = "aic", "bic", "ebic"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """A path, and how well each of its points does on the rows that it was fitted to.

    With D the deviance, the fit is ``n log(D/n)`` for least squares and Huber's loss, whose scale
    is unknown, and D for the other families.

    Attributes:
        path: The fit. The arrays below have the shape of its ``lams``.
        deviance: D; for least squares, the sum of squared residuals.
        df: The degrees of freedom: the trace of the smoother on the support, with the penalty's
            concavity left out. For the lasso, EWL, MCP and SCAD that is the rank of the non-zero
            columns, plus 1 for an intercept.
        aic: The fit plus ``2 df``.
        bic: The fit plus ``df log n``.
        ebic: BIC plus twice the log of the number of supports of that size (Chen and Chen, 2008).
        locally_convex: Whether the loss's curvature at the point outweighs the penalty's greatest
            concavity, on the columns that are non-zero there or at the next weaker strength
            (Breheny and Huang, 2011). Where it does, the path does not jump.
        allowed: Whether a point can be selected. It must have converged. Where the scale is
            unknown, its df must be at most n/2, since a fit that interpolates would always win.
    """

    path: Path
    deviance: np.ndarray
    df: np.ndarray
    aic: np.ndarray
    bic: np.ndarray
    ebic: np.ndarray
    locally_convex: np.ndarray
    allowed: np.ndarray

    def select(self, criterion: str = "bic", *, convex: bool = False) -> Path:
        """Give the model of least ``"aic"``, ``"bic"`` or ``"ebic"``.

        With ``convex``, only the locally convex points count.
        """
        require_choice("criterion", criterion, CRITERIA)
        allowed = self.allowed & (self.locally_convex | (not convex))
        return self.path[lowest(self.path, getattr(self, criterion), allowed)]

    def to_frame(self) -> "pd.DataFrame":
        """Give a pandas table with a row for each point."""
        names = [field.name for field in dataclasses.fields(self)][1:]
        return tabulate(self.path, **{name: getattr(self, name) for name in names})

    def __repr__(self) -> str:
        if not isinstance(self.df, np.ndarray):
            return "Assessment(...)"
        head = f"Assessment of {self.df.size} points, {self.locally_convex.sum()} locally convex"
        names = CRITERIA if self.allowed.any() else ()
        return "\n".join([head, *(f"  {name:4}: {describe(self.select(name))}" for name in names)])


def assess(
    X: Any, y: Any, penalty: Penalty, lams: Any = None, *, ebic_weight: float = 1.0, **options: Any
) -> Assessment:
    """Fit a path, and give each point's degrees of freedom, AIC, BIC, EBIC and local convexity.

    The sample size n is the sum of the weights if all are whole numbers, and otherwise the number
    of rows with weight.

    Args:
        X: As for `fit_path`.
        y: As for `fit_path`.
        penalty: A penalty, or a grid of them.
        lams: As for `fit_path`.
        ebic_weight: Scales EBIC's extra term. At 0, EBIC is BIC.
        **options: Those of `fit_path`.

    >>> import numpy as np
    >>> from jaxrobust.penalties import MCP
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 4))
    >>> np.flatnonzero(assess(X, 3 * X[:, 1] + rng.normal(size=100), MCP()).select("ebic").coef)
    array([1])
    """
    require_one("ebic_weight", ebic_weight)
    require_nonnegative("ebic_weight", ebic_weight)
    problem = read_problem("assess", X, y, penalty, lams, **options)
    jobs = Jobs(problem, "assess")
    path = jobs.fit()
    warn_of_failures(path.status, path.lams)
    found = []
    with jobs.scope(), Progress("assess") as progress:
        for cell in np.ndindex(jobs.shape):
            for point in local_shapes(jobs.whole, path[cell]):
                found.append(point)
                progress.report(0, len(found) / path.lams.size)
    mean_deviance, df, convex = (
        np.reshape(part, path.lams.shape) for part in zip(*found, strict=True)
    )

    n, located = problem.frequencies.sum(), problem.family.located
    with np.errstate(divide="ignore"):
        fit = n * (np.log(mean_deviance) if located else mean_deviance)
    used = np.isfinite(jobs.whole.design.scale)
    units, chosen = problem.count_units(used), problem.count_units(path.support)
    supports = gammaln(units + 1) - gammaln(chosen + 1) - gammaln(units - chosen + 1)
    bic = fit + df * np.log(n)
    allowed = path.converged & ((df <= max(n / 2, df.min()) + 1e-3) | (not located))
    ebic = bic + 2 * ebic_weight * supports
    return Assessment(path, n * mean_deviance, df, fit + 2 * df, bic, ebic, convex, allowed)
