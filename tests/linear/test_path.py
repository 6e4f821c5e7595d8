"""The result of `fit_path`."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrobust import penalties as P
from jaxrobust.linear import Status, fit_path
from tests.formulas import regression

X, Y = regression()
LAMS = [0.1, 1.0, 0.0, 0.5]


@pytest.fixture(scope="module")
def grid():
    return fit_path(pd.DataFrame(X, columns=["lam", *"bcdef"]), Y, P.EWL([2, 20]), LAMS)


def test_predictions(grid):
    assert grid.predict(X[:3]).shape == (2, 4, 3)
    assert_allclose(grid.predict(X)[1, 3], X @ grid.coef[1, 3] + grid.intercept[1, 3])
    with pytest.raises(ValueError, match=r"needs X as \[rows, 6\]"):
        grid.predict(X[0])


def test_at_a_fitted_strength(grid):
    for lam, index in (0.5 * (1 + 1e-8), 3), (0, 2), (1, 1):
        assert_array_equal(grid.at(lam).coef, grid.coef[:, index])
        assert grid.at(lam).converged.all()
    assert grid[0].at(0.5).predict(X).shape == (40,)


def test_between_strengths_the_model_is_marked_as_interpolated(grid):
    model = grid.at(0.2)
    assert_allclose(model.predict(X), 0.75 * grid.predict(X)[:, 0] + 0.25 * grid.predict(X)[:, 3])
    assert_array_equal(model.status, Status.INTERPOLATED)
    assert not model.converged.any()
    with pytest.raises(ValueError, match="outside the fitted strengths, 0 to 1"):
        grid.at(2)
    with pytest.raises(ValueError, match="one strength"):
        model.at(0.2)


def test_indexing_keeps_the_matching_penalty(grid):
    assert grid[1].penalty == grid[1, 2].penalty == grid.at(1)[1].penalty == P.EWL(20)
    assert_array_equal(grid[1, 2].coef, grid.coef[1, 2])
    assert_array_equal(grid[:, :2].penalty.ratio, [2, 20])
    assert_array_equal(grid[:, 1].to_frame()["ratio"], [2, 20])
    assert_array_equal(grid[::-1].at(0.5).coef, grid.coef[::-1, 3])


def test_frame_and_repr(grid):
    frame = grid.to_frame()
    assert_array_equal(frame["ratio"], np.repeat([2, 20], 4))
    assert_array_equal(frame["lam"], LAMS * 2)
    assert_array_equal(frame[["coef:lam", *"bcdef"]], grid.coef.reshape(8, 6))
    assert "8 converged" in repr(grid)
    assert "1 interpolated" in repr(grid[0].at(0.2))


def test_pickling_and_tree_mapping(grid):
    for copy in pickle.loads(pickle.dumps(grid)), jax.tree.map(np.copy, grid):
        assert copy.names == grid.names
        assert_array_equal(copy.predict(X), grid.predict(X))
