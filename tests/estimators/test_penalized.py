"""The estimators, against the front doors that they call and inside scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

from jaxrobust import penalties as P
from jaxrobust.estimators import PenalizedClassifier, PenalizedRegressor
from jaxrobust.linear import cross_validate, fit_path
from tests.formulas import regression, responses

X, Y = regression(60, 6)
YS = responses(X)


def test_the_choice_is_that_of_cross_validate():
    model, cv = PenalizedRegressor(rule="1se").fit(X, Y), cross_validate(X, Y)
    assert (model.lam_, model.penalty_) == (cv.lam_1se, cv.penalty)
    assert_allclose(model.predict(X), cv.select("1se").predict(X), atol=1e-4)
    grouped = PenalizedRegressor(P.EWL([2, 9]), 0.1, cv=GroupKFold(3))
    assert grouped.fit(X, Y, fold_groups=np.arange(60) // 7).cv_.scores.shape == (3, 2, 1)


def test_a_given_strength_is_not_cross_validated():
    offset = np.linspace(0, 1, 60)
    model = PenalizedRegressor(lam=0.1, family="poisson").fit(X, YS["poisson"], offset=offset)
    expected = fit_path(X, YS["poisson"], P.EWL(), 0.1, "poisson", offset=offset, tol=1e-11)
    assert model.cv_ is None
    assert_allclose(model.predict(X, offset), expected.predict(X, offset)[0])


def test_in_a_pipeline_a_search_and_a_pickle():
    holes, y = np.where(X > 5, np.nan, X), np.array(["a", "b", "c"])[YS["multinomial"]]
    grid = {"penalizedclassifier__lam": [9, 0.05], "penalizedclassifier__penalty__ratio": [50]}
    search = GridSearchCV(make_pipeline(SimpleImputer(), PenalizedClassifier(P.EWL())), grid, cv=3)
    copy = pickle.loads(pickle.dumps(search.fit(holes, y)))
    assert (copy.best_estimator_[-1].lam_, copy.best_estimator_[-1].penalty_) == (0.05, P.EWL(50))
    expected = search.best_estimator_[-1].model_.predict(SimpleImputer().fit_transform(holes))
    assert_allclose(copy.predict_proba(holes), expected)
    assert_array_equal(copy.predict(holes), copy.classes_[expected.argmax(1)])


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_names_and_categories(library):
    columns = {"x": X[:, 0], "kind": [*"abc"] * 20, "z": X[:, 1]}
    frame = pd.DataFrame(columns).astype({"kind": "category"})
    if library is pl:
        frame = pl.DataFrame(columns, schema_overrides={"kind": pl.Categorical})
    model = PenalizedRegressor(lam=0.01).fit(frame, Y)
    assert list(model.feature_names_in_) == ["x", "kind", "z"]
    assert model.model_.names == ("x", "kind=a", "kind=b", "kind=c", "z")
    assert_array_equal(model.predict(frame[["z", "x", "kind"]]), model.predict(frame))


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (PenalizedRegressor(family="binomial"), Y, "PenalizedClassifier"),
        (PenalizedRegressor(rule="2se"), Y, "rule must"),
        (PenalizedRegressor("lasso", 0.1), Y, "instance such as"),
        (PenalizedClassifier(), Y, "looks continuous"),
        (PenalizedClassifier(), ["a"] * 60, "one class only"),
    ],
)
def test_bad_input(model, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, y)
