"""Agreement with glmnet 4.1.6, whose answers `glmnet_reference.R` has stored."""

import json
import pathlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrobust.linear import cross_validate, fit_path
from jaxrobust.penalties import Lasso

STORED = json.loads(pathlib.Path(__file__).with_name("glmnet_reference.json").read_text())
X, OFFSETS = np.reshape(STORED["X"], (6, -1)).T, np.reshape(STORED["offsets"], (3, -1)).T
FAMILIES = "gaussian", "binomial", "poisson", "multinomial"


def run(door, family, **options):
    options |= {"sample_weight": STORED["weights"], "penalty_factor": STORED["factors"]}
    options |= {"offset": OFFSETS if family == "multinomial" else OFFSETS[:, 0], "tol": 1e-10}
    return door(X, STORED[family]["y"], Lasso(), lams=STORED["lams"], family=family, **options)


def by_strength(stored, like):
    return np.reshape(stored, (-1, len(STORED["lams"]), 6)).swapaxes(0, 1).reshape(like.shape)


@pytest.mark.parametrize("family", FAMILIES)
def test_coefficients(family):
    path = run(fit_path, family)
    expected = by_strength(STORED[family]["beta"], path.coef)
    if family == "multinomial":  # glmnet centres an unpenalised column at its median.
        expected[..., 3] -= expected[..., 3].mean(1, keepdims=True)
    assert_allclose(path.coef, expected, atol=1e-7)
    if family != "multinomial":
        assert_allclose(path.intercept, STORED[family]["a0"], atol=1e-7)


def test_grouped_multinomial():
    path = run(fit_path, "multinomial", groups="columns")
    assert_allclose(path.coef, by_strength(STORED["multinomial"]["grouped"], path.coef), atol=1e-7)


@pytest.mark.parametrize(
    ("family", "metric"),
    [(family, metric) for family in FAMILIES for metric in STORED[family]["cv"]],
)
def test_cross_validation(family, metric):
    stored, name = STORED[family]["cv"][metric], metric.replace("class", "misclassification")
    cv = run(cross_validate, family, folds=STORED["folds"], metric=name)
    copies = (
        2 if (family, metric) == ("binomial", "mse") else 1
    )  # glmnet adds both classes' errors.
    assert_allclose(copies * cv.mean, stored["cvm"], rtol=1e-6)
    assert_allclose(copies * cv.se, stored["cvsd"], rtol=1e-6)
    assert_allclose([cv.lam_min, cv.lam_1se], stored["lambda.min"] + stored["lambda.1se"])
