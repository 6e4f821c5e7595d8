"""Penalised linear models along paths of strengths, with a certificate at every point.

`fit_path` takes data as users bring it, and `cross_validate` and `assess` choose among its points.
`solve` and `solve_path` are the kernels behind them, for use under ``jit``, ``vmap`` and ``grad``.
"""

from jaxrobust.linear._assess import Assessment, assess
from jaxrobust.linear._certificate import Status
from jaxrobust.linear._convexity import convex_penalty
from jaxrobust.linear._cv import CrossValidation, cross_validate
from jaxrobust.linear._families import Huber
from jaxrobust.linear._fit import ConvergenceWarning, fit_path
from jaxrobust.linear._kernels import Solution, solve, solve_path
from jaxrobust.linear._path import Path
from jaxrobust.linear._resample import Bootstrap, Stability, bootstrap, stability_selection
from jaxrobust.linear._simulate import Simulation, simulate

__all__ = [
    "Assessment",
    "Bootstrap",
    "ConvergenceWarning",
    "CrossValidation",
    "Huber",
    "Path",
    "Simulation",
    "Solution",
    "Stability",
    "Status",
    "assess",
    "bootstrap",
    "convex_penalty",
    "cross_validate",
    "fit_path",
    "simulate",
    "solve",
    "solve_path",
    "stability_selection",
]
