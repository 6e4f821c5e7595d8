"""scikit-learn's own checks, none of which is expected to fail."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxrobust.estimators import PenalizedClassifier, PenalizedRegressor


@parametrize_with_checks([PenalizedRegressor(cv=3), PenalizedClassifier(cv=3)])
@pytest.mark.optimized
def test_scikit_learns_checks(estimator, check):
    check(estimator)
