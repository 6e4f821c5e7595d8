"""The figures of model selection draw what the results hold."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxrobust import linear, plot
from jaxrobust import penalties as P
from tests.formulas import regression, responses

X, Y = regression(60, 6)


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def test_the_curve_and_the_surface():
    cv = linear.cross_validate(X, Y, P.EWL([2, 20]), 3)
    row = cv.index()[0]
    lines = plot.cv_curve(cv).lines
    assert_array_equal(lines[row].get_ydata(), cv.mean[row, ::-1])
    assert [line.get_xdata()[0] for line in lines[-2:]] == [cv.lam_min, cv.lam_1se]
    surface = plot.cv_surface(cv)
    assert_array_equal(surface.collections[1].get_array()[0], cv.mean[1, ::-1])
    assert_array_equal(surface.lines[0].get_xydata(), [[cv.lam_min, row]])


def test_one_path_has_a_curve_and_no_surface():
    cv = linear.cross_validate(X, Y, P.EWL(), 3, lams=[0, 1, 0.1])
    assert_array_equal(plot.cv_curve(cv).lines[0].get_ydata(), cv.mean[[0, 2, 1]])
    with pytest.raises(ValueError, match="list of shape parameters"):
        plot.cv_surface(cv)


def test_frequencies_keep_names_as_text():
    frame = pd.DataFrame(X, columns=[r"$\nonsense{$", *"bcdef"])
    found = linear.stability_selection(frame, Y, P.EWL(), 10)
    ax = plot.frequencies(found)
    ax.figure.canvas.draw()
    assert ax.get_legend().get_texts()[0].get_text() == frame.columns[0]
    assert_array_equal(ax.lines[1].get_ydata(), found.frequency[:, 0])


def test_a_multinomial_path_names_its_classes():
    y = np.array([*"uvw"])[responses(X)["multinomial"]]
    ax = plot.coefficients(linear.fit_path(X, y, P.Lasso(), family="multinomial"), named=18)
    assert {"x0 (u)", "x0 (v)"} <= {text.get_text() for text in ax.get_legend().get_texts()}
