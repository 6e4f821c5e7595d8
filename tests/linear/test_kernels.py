"""The kernels, alone and under ``jit`` and ``vmap``."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.problems import synthetic
from jaxrobust import penalties as P
from jaxrobust._compat import enable_x64
from jaxrobust.linear import Status, fit_path, solve, solve_path
from tests.formulas import regression

X, Y = regression()


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 2e-4), (np.float64, 1e-8)])
@pytest.mark.parametrize("shape", [(40, 6), (80, 100)], ids=str)
def test_vmap_over_strength_shape_and_response_agrees_with_a_loop(dtype, atol, shape):
    X, y, lams = (part.astype(dtype) for part in synthetic(*shape, signals=3))
    lams, ratios = lams[[10, 30, 50]], np.array([4, 10, 50], dtype)
    responses = np.stack([y, -y + X[:, 0], 0 * y])

    def one(lam, ratio, y):
        return solve(X, y, P.EWL(ratio), lam, tol=1e-5 if dtype is np.float32 else 1e-10)

    with enable_x64(dtype is np.float64):
        batch = jax.jit(jax.vmap(one))(lams, ratios, responses)
        loop = [one(*lane).coef for lane in zip(lams, ratios, responses, strict=True)]
    assert batch.coef.dtype == dtype
    assert np.all(batch.converged)
    assert_allclose(batch.coef, loop, atol=atol)
    expected = fit_path(X, y, P.EWL(4), lams[0], standardize=False, fit_intercept=False, tol=1e-10)
    assert_allclose(batch.coef[0], expected.coef[0], atol=atol)


def test_vmap_over_a_penalty_that_holds_a_grid(x64):
    grid, lams = P.EWL(gamma=[5.0, 50.0]), np.array([0.1, 1.0])
    paths = jax.jit(jax.vmap(lambda pen: solve_path(X, Y, pen, lams, fit_intercept=True)))(grid)
    assert_allclose(paths.coef, fit_path(X, Y, grid, lams, standardize=False).coef, atol=1e-8)


@pytest.mark.parametrize("penalty", [P.Lasso(), P.Ridge()], ids=repr)
@pytest.mark.parametrize("traced", [False, True])
def test_options_agree_with_the_front_door(penalty, traced, x64):
    X, y = regression()
    X[1:, 5] = 0.3
    lams, options = np.array([0.1, 0, 2, 0.1]), {"sample_weight": np.arange(40.0), "tol": 1e-11}
    if penalty == P.Lasso():
        options["penalty_factor"] = np.array([0, np.inf, 2, 1, 1, 1])
    kernel = jax.jit(solve_path, static_argnames="fit_intercept") if traced else solve_path
    path = kernel(X, y[:, None], penalty, lams, fit_intercept=True, **options)
    expected = fit_path(X, y, penalty, lams, standardize=False, **options)
    assert np.all(path.converged)
    assert_allclose(path.coef, expected.coef, atol=1e-9)
    assert_allclose(path.intercept, expected.intercept, atol=1e-9)
    assert not path.coef[:, 5].any()


@pytest.mark.parametrize("penalty", [P.Lasso(), P.Ridge()], ids=repr)
def test_float32_converges_down_to_zero_strength(penalty):
    path = solve_path(X, Y, penalty, [1, 1e-3, 1e-6, 0])
    expected = fit_path(X, Y, penalty, [1, 1e-3, 1e-6, 0], standardize=False, fit_intercept=False)
    assert np.all(path.converged)
    assert_allclose(path.coef, expected.coef, atol=2e-4)


def test_float32_stays_float32_when_float64_is_on(x64):
    solution = solve(X.astype(np.float32), Y.astype(np.float32), P.MCP(), np.float64(0.5))
    assert solution.coef.dtype == solution.residual.dtype == np.float32


def test_a_bad_lane_fails_alone():
    responses = np.stack([Y, Y, np.where(Y > 5, np.nan, Y), Y, Y])
    lams, gammas = np.array([0.5, -1, 0.5, np.nan, 0.5]), np.array([3, 3, 3, 3, -1.0])
    batch = jax.vmap(lambda y, lam, gamma: solve(X, y, P.MCP(gamma), lam))(responses, lams, gammas)
    assert_array_equal(batch.status, [Status.CONVERGED] + [Status.INVALID] * 4)
    assert np.isnan(batch.coef[1:]).all()
    assert_allclose(batch.coef[0], solve(X, Y, P.MCP(), 0.5).coef, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solve(X, Y, P.Lasso(), -1), "at least 0"),
        (lambda: solve(X, Y, P.Lasso(), [1, 2]), "solve_path"),
        (lambda: solve(X, Y, P.MCP([2, 3]), 1), "vmap"),
        (lambda: solve(X, Y * np.nan, P.Lasso(), 1), "missing value"),
        (lambda: solve(X.astype(str), Y, P.Lasso(), 1), "fit_path"),
        (lambda: jax.jit(solve)(X, Y[1:], P.Lasso(), 1.0), "40 rows"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
