"""How jaxrobust is run: through ``fit_path`` with its defaults, from float64 NumPy input."""

from typing import Any

import numpy as np

from benchmarks.judge import EWL_RATIO, L1_RATIO, MCP_GAMMA, SCAD_A, judge
from benchmarks.peers import repeat
from benchmarks.problems import Problem
from jaxrobust import penalties
from jaxrobust.linear import Path, fit_path

GRID_RATIOS = np.geomspace(1.5, 30, 8)
# These share the problem's strengths with the peers.
ON_SHARED_GRID = {
    "lasso": penalties.Lasso(),
    "mcp": penalties.MCP(MCP_GAMMA),
    "scad": penalties.SCAD(SCAD_A),
    "ewl": penalties.EWL(EWL_RATIO),
    "ewl-grid": penalties.EWL(GRID_RATIOS),
}
ON_OWN_GRID = {
    "enet": penalties.ElasticNet(L1_RATIO),
    "ridge": penalties.Ridge(),
    "ewr": penalties.EWR(),
    "bridge0.5": penalties.Bridge(0.5),
    "bridge1.5": penalties.Bridge(1.5),
}


def fit(problem: Problem, penalty: str) -> Path:
    """Fit one of the named penalties."""
    if penalty in ON_OWN_GRID:
        return fit_path(problem.X, problem.y, ON_OWN_GRID[penalty])
    return fit_path(problem.X, problem.y, ON_SHARED_GRID[penalty], problem.lams)


def time_ours(problem: Problem, penalty: str, seconds: float) -> dict[str, Any]:
    """Time warm calls, and judge the path as a peer's is judged."""
    fit(problem, penalty)
    path, times = repeat(lambda: fit(problem, penalty), seconds)
    if penalty == "ewl-grid":
        paths = zip(path.coef, GRID_RATIOS, strict=True)
        verdict = max(judge(problem, "ewl", coef, ratio) for coef, ratio in paths)
    else:
        verdict = judge(problem._replace(lams=path.lams), penalty, path.coef)
    if verdict.excess > 1 or not path.converged.all():
        return {"failure": "uncertified"}
    return {"seconds": float(np.median(times)), "setting": "default", **verdict._asdict()}
