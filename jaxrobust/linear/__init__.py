"""Penalised linear regression along paths of strengths, with a certificate at every point.

`fit_path` takes data as users bring it. `solve` and `solve_path` are the kernels behind it, for
use under ``jit`` and ``vmap``.
"""

from jaxrobust.linear._certificate import Status
from jaxrobust.linear._families import Huber
from jaxrobust.linear._fit import ConvergenceWarning, fit_path
from jaxrobust.linear._kernels import Solution, solve, solve_path
from jaxrobust.linear._path import Path

__all__ = [
    "ConvergenceWarning",
    "Huber",
    "Path",
    "Solution",
    "Status",
    "fit_path",
    "solve",
    "solve_path",
]
