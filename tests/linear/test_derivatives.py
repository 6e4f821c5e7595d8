"""The kernels' families and groups, and their derivatives against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrobust import penalties as P
from jaxrobust.linear import Status, fit_path, solve, solve_path
from tests.formulas import regression, responses

X = regression(60, 6)[0]
YS, GROUPS = responses(X), np.array([7, 3, 7, 9, 9, 9])


@pytest.mark.parametrize(
    ("family", "make", "p", "groups"),
    [
        ("gaussian", P.EWL, 6, None),
        ("gaussian", P.MCP, 62, None),
        ("gaussian", lambda shape: P.EWR(), 6, None),
        ("gaussian", lambda shape: P.Bridge(shape / 16), 6, None),
        ("binomial", P.SCAD, 6, None),
        ("poisson", lambda shape: P.EWL(gamma=shape), 6, GROUPS),
        ("huber", P.MCP, 6, None),
        ("multinomial", P.EWL, 6, None),
    ],
)
def test_derivatives_and_solutions(family, make, p, groups, x64):
    rng, X = np.random.default_rng(0), regression(60, p)[0]
    y = responses(X)[family]
    runs = (3,) if family == "multinomial" else ()
    values = {
        "X": X,
        "y": y + 0.5 if family == "poisson" else y * 1.0,
        "shape": 9.0,
        "lam": 0.25 if p > 6 else 0.1,
        "sample_weight": rng.uniform(0.5, 2, 60),
        "penalty_factor": np.append(rng.uniform(0.5, 2, p - 1), 1)
        if groups is None
        else groups / 6,
        "offset": rng.normal(size=(60, *runs)) / 5,
    }
    fixed = {"y": y, "penalty_factor": values["penalty_factor"]}
    movable = set(values) - ({"y"} if family.endswith("nomial") else set())
    movable -= set() if groups is None else {"penalty_factor"}
    values = {name: values[name] for name in sorted(movable)}
    options = {"family": family, "groups": groups, "fit_intercept": True, "tol": 1e-12}
    probe = rng.normal(size=(*runs, p + 1))

    def call(door, values, **more):
        given = fixed | values | options | more
        return door(
            given.pop("X"), given.pop("y"), make(given.pop("shape")), given.pop("lam"), **given
        )

    def summary(fit):
        return (fit.coef * probe[..., :-1]).sum() + (fit.intercept * probe[..., -1]).sum()

    def front(values):
        return call(fit_path, values, standardize=False)[0]

    value, gradient = jax.jit(jax.value_and_grad(lambda v: summary(call(solve, v))))(values)
    assert_allclose(value, summary(front(values)), rtol=1e-8)
    assert front(values).nonzero > 0
    for name, at in values.items():
        direction = 1e-5 * rng.normal(size=np.shape(at))
        up, down = (summary(front(values | {name: at + sign * direction})) for sign in (1, -1))
        found = np.sum(np.asarray(gradient[name]) * direction)
        assert_allclose(found, (up - down) / 2, rtol=1e-4, atol=1e-10, err_msg=name)


def test_forward_mode_at_masks_and_limits_in_float32():
    weights, factors = np.arange(60.0), np.array([0, np.inf, 1, 1, 1, 1])
    lams, y = np.array([100, 0.1, 0]), YS["gaussian"]

    def coef(lams, ratio, weights, factors):
        return solve_path(
            X, y, P.EWL(ratio), lams, sample_weight=weights, penalty_factor=factors
        ).coef

    jacobians = jax.jacfwd(coef, (0, 1, 2, 3))(lams, np.inf, weights, factors)
    assert all(np.isfinite(jacobian).all() for jacobian in jacobians)
    options = {"standardize": False, "fit_intercept": False, "tol": 1e-12}
    ends = fit_path(X, y, P.Lasso(), [0.1001, 0.1], "gaussian", weights, factors, **options).coef
    assert_allclose(jacobians[0][1, :, 1], (ends[0] - ends[1]) / 1e-4, rtol=2e-3)
    assert not np.any(jacobians[0][0])


def test_second_derivatives_of_ridge(x64):
    gram, moments = X.T @ X / 60, X.T @ YS["gaussian"] / 60
    second = jax.hessian(lambda lam: solve(X, YS["gaussian"], P.Ridge(), lam).coef)(0.5)
    inverse = np.linalg.inv(gram + 0.5 * np.eye(6))
    assert_allclose(second, 2 * np.linalg.matrix_power(inverse, 3) @ moments, rtol=1e-7)


def test_lanes_of_a_classifier_fail_alone_in_float32():
    y = YS["binomial"] * 1.0
    lanes = np.stack([y, 2 * y, X[:, 0] > X[:, 0].mean()])

    def one(y):
        return solve(X, y, P.MCP(), 0.02, family="binomial", fit_intercept=True)

    batch = jax.jit(jax.vmap(one))(lanes)
    assert_array_equal(batch.status, [Status.CONVERGED, Status.INVALID, Status.SEPARATED])
    expected = fit_path(X, y, P.MCP(), 0.02, "binomial", standardize=False)
    assert_allclose(batch.coef[0], expected.coef[0], atol=2e-4)
    assert np.isfinite(batch.coef[2]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": 2 * YS["binomial"] - 1, "family": "binomial"}, "from 0 to 1"),
        ({"family": "multinomial"}, "class numbers"),
        ({"family": "multinomial", "y": np.ones((60, 3))}, "sum to 1"),
        ({"groups": [0, 1]}, "6 columns"),
        ({"groups": GROUPS, "penalty_factor": np.arange(6.0)}, "one group"),
        ({"offset": np.ones(3)}, "60 rows"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        solve(**{"X": X, "y": YS["gaussian"], "penalty": P.Lasso(), "lam": 0.1} | options)


def test_traced_labels_must_be_one_hot():
    with pytest.raises(TypeError, match="one-hot"):
        jax.jit(lambda y: solve(X, y, P.Lasso(), 0.1, family="multinomial"))(jnp.zeros(60, int))
