"""ROWClassifier."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxrobust.estimators import ROWClassifier


@parametrize_with_checks([ROWClassifier("linear", 1.0, cv=2)])
@pytest.mark.optimized
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_probabilities_are_those_of_the_true_class():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 2))
    chances = expit(3 * X[:, 0] - 1)
    given = (rng.random(8000) < chances) ^ (rng.random(8000) < 0.2)
    model = ROWClassifier("linear").fit(X, given)
    assert np.abs(model.predict_proba(X)[:, 1] - chances).mean() < 0.025
    assert abs(model.audit_.noise_rate - 0.2) < 0.025
