"""The bootstrap, stability selection and simulation, against what theory says of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from jaxrobust import penalties as P
from jaxrobust.linear import (
    ConvergenceWarning,
    bootstrap,
    fit_path,
    simulate,
    solve,
    solve_path,
    stability_selection,
)
from jaxrobust.linear._folds import bootstrap_draw, half_draw
from jaxrobust.linear._problem import read_problem
from tests.formulas import regression, responses

X, Y = regression(60, 6)
KEY, SIGNS = jax.random.key(0), np.tile([[1.0, 1], [1, -1]], (50, 1))


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_a_resample_is_a_fit_of_its_rows(family):
    y, options = responses(X)[family], {"lams": [0.2, 0.05], "family": family, "tol": 1e-11}
    found = bootstrap(X, y, P.Lasso(), resamples=3, seed=5, **options)
    counts = bootstrap_draw(read_problem("", X, y, P.Lasso(), **options), 5, 2).astype(int)
    rows = np.repeat(np.arange(60), counts)
    assert len(rows) == 60 > len(set(rows))
    assert_allclose(found.coef[2], fit_path(X[rows], y[rows], P.Lasso(), **options).coef, atol=1e-7)
    assert_array_equal(
        bootstrap(X, y, P.Lasso(), resamples=2, seed=5, **options).coef, found.coef[:2]
    )
    assert_array_equal(found.to_frame()["se"], found.se.ravel())
    if family == "multinomial":
        assert_array_equal(np.bincount(y[rows]), np.bincount(y))


@pytest.mark.parametrize("copies", [1, 4])
def test_the_bootstrap_of_least_squares_gives_the_sandwich(copies):
    X, y = regression(400, 6)
    found = bootstrap(X, y, P.Lasso(), 1e-9, 800, sample_weight=np.full(400, copies))
    hat = np.linalg.pinv(X - X.mean(0))
    sandwich = np.sqrt(hat**2 @ (y - found.path.predict(X)[0]) ** 2 / copies)
    assert_allclose(found.se[0], sandwich, rtol=4 / np.sqrt(2 * 800))
    assert_allclose(np.ptp(found.interval(0.6827), axis=0)[0], 2 * sandwich, rtol=0.15)


def test_halves_are_complementary_and_stratified():
    y = np.repeat([0, 1, 2], [41, 12, 7])
    problem = read_problem("", X, y, P.Lasso(), family="multinomial")
    first, second, third = (half_draw(problem, 0, number) for number in range(3))
    assert_array_equal(first + second, 1)
    assert_array_equal(np.bincount(y, first), [20, 6, 4])
    assert (first != third).any()


def test_stability_selection_keeps_its_bound():
    false, bounds = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(200, 50))
        found = stability_selection(X, X[:, :3].sum(1) + rng.normal(size=200), resamples=20)
        assert found.selected[:3].all()
        false.append(found.selected[3:].sum())
        bounds.append(found.false_selections)
    assert np.mean(false) <= min(bounds)
    assert 0.5 < min(bounds) <= max(bounds) <= 1


def test_frequencies_are_those_of_the_half_samples():
    frame, lams = pd.DataFrame(X, columns=[*"abcdef"]), [0.1, 1.5]
    found = stability_selection(frame, Y, resamples=5, lams=lams, false_selections=4)
    halves = [half_draw(read_problem("", X, Y, P.Lasso()), 0, number) > 0 for number in range(6)]
    supports = [fit_path(X[rows], Y[rows], P.Lasso(), lams[::-1]).support for rows in halves]
    assert_allclose(found.frequency, np.mean(supports, axis=0))
    assert_array_equal(found.allowed, [True, False])
    assert found.to_frame()["name"].iloc[0] == "a"
    assert "\n  a" in repr(found)


def test_soft_thresholding_has_its_textbook_moments():
    truth, lams, sd, count = np.array([0.3, 0]), np.array([0.2, 0.1]), 0.1, 4000
    found = simulate(KEY, lambda X, y: solve_path(X, y, P.Lasso(), lams), SIGNS, truth, 1.0, count)
    z = truth + sd * norm.ppf((np.arange(10**5) + 0.5) / 10**5)[:, None, None]
    exact = np.sign(z) * np.maximum(abs(z) - lams[:, None], 0)
    assert (abs(found.bias - (exact.mean(0) - truth)) < 4 * found.bias_se).all()
    spread = ((exact - exact.mean(0)) ** 2).std(0) / np.sqrt(count)
    assert (abs(found.variance - exact.var(0)) < 4 * spread).all()
    recovery = (np.sign(exact) == np.sign(truth)).mean(0).prod(-1)
    assert (abs(found.sign_recovery - recovery) < 4 * found.sign_recovery_se).all()
    assert_array_equal(found.to_frame()["mse"], found.mse.ravel())
    assert "4000 data sets" in repr(found)


def test_random_designs_other_noise_and_either_kind_of_key():
    def run(key, count):
        def estimator(X, y):
            return solve(X, y, P.Lasso(), 0.02, family="binomial")

        def labels(key, eta):
            return jax.random.bernoulli(key, jax.nn.sigmoid(eta))

        return simulate(
            key, estimator, lambda k: jax.random.normal(k, (400, 2)), [1, 0], labels, count
        )

    found = run(KEY, 300)
    assert -0.25 < found.bias[0] < -0.05
    assert_allclose(run(jax.random.PRNGKey(0), 5).estimates, found.estimates[:5], atol=1e-4)


def test_failed_estimates_are_left_out():
    with pytest.warns(ConvergenceWarning, match="estimates failed"):
        found = simulate(KEY, lambda X, y: jnp.sqrt(y[:2] / abs(y[0])), SIGNS, [0, 0], datasets=50)
    assert 0 < found.converged.sum() < 50
    assert_allclose(found.bias[0], 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bootstrap(X, Y, P.Lasso(), 0.1, 1), "resamples must"),
        (lambda: bootstrap(X, Y, P.Lasso(), None, 10**6), "past the limit"),
        (lambda: bootstrap(X, Y, P.Lasso(), 0.1, 2).interval(95), "level must"),
        (lambda: stability_selection(X, Y, threshold=0.5), "threshold must"),
        (lambda: stability_selection(X, Y, false_selections=0), "false_selections must"),
        (lambda: stability_selection(X, Y, P.Ridge()), "sparse penalty"),
        (lambda: stability_selection(X, Y, P.MCP([2, 3])), "not a grid"),
        (lambda: simulate(0, jnp.matmul, SIGNS, [0, 0]), "key must"),
        (lambda: simulate(KEY, jnp.matmul, SIGNS, [0]), "2 columns"),
        (lambda: simulate(KEY, jnp.matmul, SIGNS, [0, 0], -1), "noise must"),
        (lambda: simulate(KEY, lambda X, y: y, SIGNS, [0, 0]), "2 coefficients"),
        (lambda: simulate(KEY, lambda X, y: y[:2], SIGNS, [0, 0], datasets=1e9), "past the limit"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
