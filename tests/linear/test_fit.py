"""The options of `fit_path`, against scikit-learn and closed forms."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

from jaxrobust import penalties as P
from jaxrobust.linear import fit_path
from tests.formulas import regression

X, Y = regression()
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, len(Y))
SHAPES = {"tall": (X, Y), "wide": regression(40, 50)}


def tight(*arguments, **options):
    return fit_path(*arguments, tol=1e-11, **options)


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_elastic_net_agrees_with_scikit_learn(shape, standardize, fit_intercept, weights):
    X, y = SHAPES[shape]
    options = {"sample_weight": weights, "standardize": standardize, "fit_intercept": fit_intercept}
    path = tight(X, y, P.ElasticNet(0.8), [0.2], **options)
    scale = np.sqrt(np.diag(np.cov(X.T, aweights=weights, ddof=0))) if standardize else 1
    peer = linear_model.ElasticNet(
        0.2, l1_ratio=0.8, fit_intercept=fit_intercept, tol=1e-14, max_iter=10**5
    )
    peer.fit(X / scale, y, sample_weight=weights)
    assert_allclose(path.coef[0], peer.coef_ / scale, atol=1e-7)
    assert_allclose(path.intercept[0], peer.intercept_, atol=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("uneven", [False, True])
def test_ridge_matches_its_normal_equations(shape, uneven):
    X, y = SHAPES[shape]
    factors = np.linspace(0, 2, X.shape[1]) if uneven else np.ones(X.shape[1])
    path = tight(X, y, P.Ridge(), [2.0, 0.01], penalty_factor=factors, standardize=False)
    centred = X - X.mean(0)
    for lam, coef in zip(path.lams, path.coef, strict=True):
        system = centred.T @ centred + len(y) * lam * np.diag(factors)
        assert_allclose(coef, np.linalg.solve(system, centred.T @ y), atol=1e-7)


@pytest.mark.parametrize("penalty", [P.Lasso(), P.EWL(), P.EWR(), P.Bridge(0.5)], ids=repr)
def test_orthogonal_columns_give_the_prox(penalty, x64):
    basis = np.linalg.qr(with_ones(X))[0][:, 1:] * np.sqrt(len(X))
    path = tight(basis, Y, penalty)
    for lam, coef in zip(path.lams[::9], path.coef[::9], strict=True):
        if isinstance(penalty, P.EWR) and lam > P.ewr_max_lam(1.0):
            continue  # A stationary point need not be the global minimum there.
        expected = penalty.for_response(Y.var()).prox(basis.T @ Y / len(Y), lam)
        assert_allclose(coef, expected, atol=1e-8)


@pytest.mark.parametrize(
    "penalty", [P.Lasso(), P.ElasticNet(0.2), P.EWL(), P.Bridge(0.5)], ids=repr
)
def test_the_grid_starts_where_the_last_coefficient_leaves(penalty):
    path = fit_path(X, Y, penalty)
    assert path.lams.shape == (100,)
    assert_allclose(np.diff(np.log(path.lams)), np.log(1e-4) / 99)
    assert path.nonzero[0] == 0
    assert fit_path(X, Y, penalty, 0.999 * path.lams[0]).nonzero[0] > 0


def test_other_default_grids():
    wide = fit_path(*SHAPES["wide"], P.Lasso()).lams
    assert_allclose(wide[-1] / wide[0], 1e-2)
    for penalty, unit in (P.Ridge(), 1), (P.EWR(), 1), (P.Bridge(1.5), Y.std() ** 0.5):
        assert_allclose(fit_path(X, Y, penalty).lams[[0, -1]], [1e3 * unit, 1e-4 * unit])
    assert_allclose(fit_path(X, Y, P.Ridge(), standardize=False).lams[0], 1e3 * X.var(0).mean())


def test_factors_of_zero_and_infinity():
    path = tight(X, Y, P.Lasso(), penalty_factor=[0, np.inf, 2, 1, 1, 1])
    null = np.linalg.lstsq(with_ones(X[:, :1]), Y)[0]
    assert_allclose([path.intercept[0], *path.coef[0]], [*null, 0, 0, 0, 0, 0], atol=1e-10)
    gradient = (Y - with_ones(X[:, :1]) @ null) @ X / X.std(0) / len(Y)
    assert_allclose(path.lams[0], np.abs(gradient[2:] / [2, 1, 1, 1]).max())
    dropped = tight(np.delete(X, 1, axis=1), Y, P.Lasso(), penalty_factor=[0, 2, 1, 1, 1])
    assert_allclose(path.coef, np.insert(dropped.coef, 1, 0, axis=1), atol=1e-8)


def test_every_factor_zero_or_infinite():
    free = fit_path(X, Y, P.Lasso(), penalty_factor=np.zeros(6))
    assert_allclose(free.coef, np.tile(np.linalg.lstsq(with_ones(X), Y)[0][1:], (100, 1)))
    for adaptive in 0, 1:
        none = fit_path(X, Y, P.Lasso(), penalty_factor=np.full(6, np.inf), adaptive=adaptive)
        assert not none.coef.any()
        assert_allclose(none.intercept, Y.mean())


def test_factors_are_used_as_given():
    scaled = fit_path(X, Y, P.EWL(), penalty_factor=np.full(6, 1e-6))
    plain = fit_path(X, Y, P.EWL())
    assert_allclose(scaled.lams, 1e6 * plain.lams)
    assert_allclose(scaled.coef, plain.coef, atol=1e-8)


def test_strengths_are_answered_in_the_callers_order():
    lams = [0.01, 5.0, 0.0, 0.3, 0.01, 1e9]
    path = tight(X, Y, P.Lasso(), lams)
    assert_array_equal(path.lams, lams)
    assert_allclose(path.coef, [tight(X, Y, P.Lasso(), lam).coef[0] for lam in lams], atol=1e-9)


def test_more_strengths_than_the_default_grid():
    lams = np.geomspace(3, 1e-3, 250)
    peer = linear_model.lasso_path((X - X.mean(0)) / X.std(0), Y - Y.mean(), alphas=lams, tol=1e-14)
    assert_allclose(tight(X, Y, P.Lasso(), lams).coef * X.std(0), peer[1].T, atol=1e-7)


def test_zero_strength_has_a_direct_solvers_precision():
    powers = np.linspace(0, 1, 40)[:, None] ** np.arange(1, 11)  # Its Gram matrix is near singular.
    path = fit_path(powers, powers @ np.arange(10.0), P.MCP(), 0)
    assert_allclose(path.coef[0], np.arange(10), atol=1e-6)


def test_zero_strength_on_wide_data_has_the_least_norm():
    X, y = SHAPES["wide"]
    path = fit_path(X, y, P.Ridge(), [0, 1e-13], standardize=False)
    assert_allclose(path.coef, [np.linalg.pinv(X - X.mean(0), 1e-10) @ y] * 2, atol=1e-9)


def test_an_offset_is_a_known_part_of_the_prediction():
    path = fit_path(X, Y, P.Lasso(), offset=WEIGHTS)
    assert_allclose(
        path.predict(X, WEIGHTS), fit_path(X, Y - WEIGHTS, P.Lasso()).predict(X) + WEIGHTS
    )
    with pytest.raises(ValueError, match="needs offset"):
        path.predict(X)


@pytest.mark.parametrize("shape", SHAPES)
def test_adaptive_lasso(shape):
    X, y = SHAPES[shape]
    Z = (X - X.mean(0)) / X.std(0)
    pilot = linear_model.Ridge(0.1 * len(y) if shape == "wide" else 0).fit(Z, y).coef_
    peer = linear_model.Lasso(0.05, tol=1e-14, max_iter=10**5).fit(Z * pilot**2, y)
    path = tight(X, y, P.Lasso(), 0.05, adaptive=2)
    assert_allclose(path.coef[0], peer.coef_ * pilot**2 / X.std(0), atol=1e-8)


def test_a_grid_is_its_single_paths():
    ratios = [1.5, 3, np.inf]
    grid = fit_path(X, Y, P.EWL(ratios))
    assert grid.coef.shape == (3, 100, 6)
    assert grid.lams.shape == grid.intercept.shape == grid.converged.shape == (3, 100)
    assert_array_equal(grid.coef, [fit_path(X, Y, P.EWL(ratio)).coef for ratio in ratios])
    assert_allclose(grid.coef[2], fit_path(X, Y, P.Lasso()).coef, atol=1e-8)


def test_each_row_of_a_grid_gets_its_own_strengths():
    grid = fit_path(X, Y, P.ElasticNet([1, 0.25, 0]))
    assert_allclose(grid.lams[:, 0], [grid.lams[0, 0], 4 * grid.lams[0, 0], 1e3])


@pytest.mark.parametrize("penalty", [P.Ridge(), P.ElasticNet(0)], ids=repr)
def test_one_column_in_large_units_does_not_hide_the_others(penalty):
    units = np.array([1e8, 1, 1, 1, 1, 1])
    centred = X - X.mean(0)
    expected = np.linalg.solve(centred.T @ centred + np.diag(4 / units**2), centred.T @ Y)
    path = fit_path(X * units, Y, penalty, 0.1, standardize=False)
    assert_allclose(path.coef[0] * units, expected, atol=1e-4)


def test_a_category_does_not_change_the_adaptive_pilot():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 0] + 0.1 * X[:, 1], "kind": np.arange(40) % 2})
    y = 5 * (frame.a - frame.b) + 0.01 * Y
    plain = fit_path(frame, y, P.Lasso(), 0.01, adaptive=1)
    path = fit_path(frame.astype({"kind": "category"}), y, P.Lasso(), 0.01, adaptive=1)
    assert plain.coef[0, 0] > 4
    assert_allclose(path.coef[0, :2], plain.coef[0, :2], rtol=1e-4)


def test_ridges_grid_follows_the_factors():
    plain, scaled = (tight(X, Y, P.Ridge(), penalty_factor=np.full(6, f)) for f in (1, 1e-6))
    assert_allclose(scaled.coef, plain.coef, atol=1e-8)


def test_a_path_remembers_the_default_that_it_used():
    assert_allclose(fit_path(X, Y, P.EWR()).penalty.ratio, Y.var())


def test_a_users_penalty_may_divide_by_the_strength():
    class Scaled(P.Penalty):
        singular: bool = False

        def profile(self, size, lam):
            return 9 * lam**2 * jnp.log1p(size / (9 * lam))

    path = fit_path(X, Y, Scaled(), penalty_factor=[0, np.inf, 1, 1, 1, 1])
    assert path.converged.all()
    assert Scaled().value(Y, 0.0) == 0
