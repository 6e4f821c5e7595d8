"""Every stage of the engine, judged by NumPy code that shares nothing with it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer

from benchmarks.judge import judge
from benchmarks.ours import fit
from benchmarks.problems import standardized, synthetic
from jaxrobust import penalties as P
from jaxrobust.linear import ConvergenceWarning, Status, _engine, fit_path
from tests.formulas import CASES, Root, regression


def spectra(n=120, p=80):
    """Smooth curves, whose neighbouring columns are almost equal."""
    rng = np.random.default_rng(0)
    bumps = np.exp(-((np.linspace(0, 1, p) - rng.uniform(size=(12, 1))) ** 2) / 0.05)
    amounts = rng.normal(size=(n, 12))
    X = amounts @ bumps + 1e-4 * rng.normal(size=(n, p))
    return standardized(X, amounts[:, 0] + 0.01 * rng.normal(size=n))


def duplicated():
    X, y = regression(60, 8)
    return standardized(np.hstack([X, X[:, :2], -X[:, :1], np.eye(3)[np.arange(60) % 3]]), y)


PROBLEMS = {
    "duplicated": duplicated,
    "spectra": spectra,
    "few-rows": lambda: synthetic(30, 400),
    "wide": lambda: synthetic(90, 700),
    "growing": lambda: synthetic(500, 400, signals=80),
}
ALL = ["lasso", "mcp", "scad", "ewl", "enet", "ridge", "ewr", "bridge0.5", "bridge1.5"]


@pytest.mark.parametrize(
    ("name", "penalty"),
    [
        *(("duplicated", penalty) for penalty in ALL),
        *(("spectra", penalty) for penalty in ["lasso", "ewl", "ridge"]),
        *(("few-rows", penalty) for penalty in ["lasso", "bridge0.5", "bridge1.5", "ridge"]),
        *(("wide", penalty) for penalty in ["lasso", "scad", "ewr"]),
        ("growing", "lasso"),
    ],
)
def test_every_point_is_certified(name, penalty):
    problem = PROBLEMS[name]()
    path = fit(problem, penalty)
    assert path.converged.all()
    assert judge(problem._replace(lams=path.lams), penalty, path.coef).excess <= 1


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("weighted", "user"))])
def test_no_small_move_improves_a_composite_or_users_penalty(name):
    make, formula = CASES[name]
    X, y, _ = standardized(*regression())
    shape = 8.0 if name == "weighted-bridge" else 2.0  # Its γ must exceed any column's gain.
    path = fit_path(X, y, make(shape), tol=1e-9)
    assert path.nonzero[0] == 0
    assert path.nonzero[-1] >= 5
    path = path[1:]  # At λ_max itself, a very concave penalty makes zero a saddle.

    def objective(coef):
        penalty = formula(np.abs(coef), path.lams[:, None], shape).sum(1)
        return ((coef @ X.T - y) ** 2).mean(1) / 2 + penalty

    for move in 1e-4 * np.vstack([np.eye(6), -np.eye(6)]):
        assert (objective(path.coef + move) >= objective(path.coef) - 1e-12).all()


def test_a_users_singular_penalty_follows_the_bridge_path():
    X, y = regression()
    bridge = fit_path(X, y, P.Bridge(0.5), tol=1e-9)
    assert_allclose(fit_path(X, y, Root(), bridge.lams, tol=1e-9).coef, bridge.coef, atol=1e-6)


@pytest.mark.parametrize("shape", [(200, 70), (80, 90)], ids=["tall", "wide"])
@pytest.mark.parametrize("penalty", [P.MCP(), P.EWL(), P.Bridge(0.5)], ids=repr)
def test_a_concave_penalty_does_not_split_a_coefficient_among_copies(shape, penalty):
    X, y, lams = synthetic(*shape)
    alone = fit_path(X, y, penalty, lams[:40], tol=1e-9)
    copied = fit_path(np.hstack([X, 3 - 2 * X[:, ::-1]]), y, penalty, lams[:40], tol=1e-9)
    assert copied.converged.all()
    assert_allclose(copied.coef, np.hstack([alone.coef, 0 * alone.coef]), atol=1e-6)


def test_the_residual_is_the_one_at_the_returned_coefficients():
    X, y, lams = PROBLEMS["wide"]()
    path = fit_path(X, y, P.Lasso(), lams)
    gradient, lam = (path.coef @ X.T - y) @ X / len(y), lams[:, None]
    distance = np.where(
        path.coef == 0, np.abs(gradient) - lam, np.abs(gradient + lam * np.sign(path.coef))
    )
    assert path.residual.max() > 1e-7
    assert_allclose(path.residual, np.maximum(distance.max(1), 0), atol=1e-12)


def test_one_strength_agrees_with_the_default_path():
    X, y = load_breast_cancer(return_X_y=True)
    path = fit_path(X, y, P.MCP())
    singles = [fit_path(X, y, P.MCP(), lam).coef[0] for lam in path.lams]
    assert_allclose(singles * X.std(0), path.coef * X.std(0), atol=1e-7)


def test_new_values_compile_nothing(compilations):
    fit_path(*regression(31, 7), P.MCP(2.5), [1.0, 0.1])
    assert compilations
    compilations.clear()
    X, y = regression(50, 7, seed=1)
    fit_path(
        X, y, P.MCP(7), [3, 0.2, 0.5], sample_weight=np.arange(50), standardize=False, tol=1e-7
    )
    fit_path(X, y, P.MCP([2, 3, 4]), 0.3)
    assert not compilations


def test_failure_is_flagged_and_warned_about_once(monkeypatch):
    monkeypatch.setattr(_engine, "_MAX_NEWTON_STEPS", 1 - 4 * _engine._EARNINGS)

    class Starved(P.Lasso):
        """A new class, so that the lowered limit is compiled."""

    with pytest.warns(ConvergenceWarning, match="of 100 points did not converge") as caught:
        path = fit_path(*regression(), Starved())
    assert len(caught) == 1
    assert (path.status == Status.NOT_CONVERGED).any()
    assert (path.residual[~path.converged] > 1e-3 * path.lams[-1]).all()


def test_wide_data_needs_no_square_matrix():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10, 150_000))  # A square matrix would take 180 GB.
    path = fit_path(X, X[:, 7], P.Lasso(), [0.5 * X[:, 7].std()])
    assert_allclose(path.coef[0], 0.5 * np.eye(1, 150_000, 7)[0], atol=1e-4)
