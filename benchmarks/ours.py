"""How jaxrobust is run: through its front doors with their defaults, from float64 NumPy input."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.judge import EWL_RATIO, L1_RATIO, MCP_GAMMA, MCP_GAMMAS, SCAD_A, Verdict, judge
from benchmarks.peers import repeat
from benchmarks.problems import Problem, fold_ids, in_groups
from jaxrobust import linear, penalties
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
SEARCHES = {"lasso-cv": penalties.Lasso(), "mcp-cv": penalties.MCP(MCP_GAMMAS)}


def fit(problem: Problem, penalty: str) -> Path:
    """Fit one of the named penalties."""
    if penalty in ("binomial", "poisson"):
        return fit_path(problem.X, problem.y, penalties.Lasso(), problem.lams, penalty)
    if penalty == "group":
        groups = np.repeat(*in_groups(problem))
        return fit_path(problem.X, problem.y, penalties.Lasso(), problem.lams, groups=groups)
    if penalty in ON_OWN_GRID:
        return fit_path(problem.X, problem.y, ON_OWN_GRID[penalty])
    return fit_path(problem.X, problem.y, ON_SHARED_GRID[penalty], problem.lams)


def time_ours(problem: Problem, penalty: str, seconds: float) -> dict[str, Any]:
    """Time warm calls, and judge the path as a peer's is judged."""
    if penalty in SEARCHES:
        return _time_search(problem, penalty, seconds)
    fit(problem, penalty)
    path, times = repeat(lambda: fit(problem, penalty), seconds)
    if penalty == "ewl-grid":
        paths = zip(path.coef, GRID_RATIOS, strict=True)
        verdict = max(judge(problem, "ewl", coef, ratio) for coef, ratio in paths)
    else:
        coef = path.coef if path.family.located else np.column_stack([path.coef, path.intercept])
        verdict = judge(problem._replace(lams=path.lams), penalty, coef)
    return _answer(verdict, path.converged.all(), times)


def _time_search(problem: Problem, penalty: str, seconds: float) -> dict[str, Any]:
    X, y, lams = problem
    search = partial(linear.cross_validate, X, y, SEARCHES[penalty], fold_ids(problem), lams=lams)
    search()
    cv, times = repeat(search, seconds)
    coef = np.column_stack([cv.path.coef.reshape(-1, X.shape[1]), cv.mean.ravel()])
    return _answer(judge(problem, penalty, coef), cv.converged.all(), times)


def _answer(verdict: Verdict, converged: bool, times: list[float]) -> dict[str, Any]:
    if verdict.excess > 1 or not converged:
        return {"failure": "uncertified"}
    return {"seconds": float(np.median(times)), "setting": "default", **verdict._asdict()}
