"""The Boolean figures hold the numbers that they claim to show."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrobust import boolean as B
from jaxrobust import plot

KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_curves_run_along_the_chosen_axis_within_their_bands():
    found = B.annealed(KEY, B.DenseNet(8, [4, 1, 2]), [0.1, 0.3], 1000)
    ax = plot.sensitivity(found, x="depth")
    assert_allclose(ax.lines[2].get_xydata().T, [[1, 2, 4], found.covariance[[1, 2, 0], 1]])
    assert_allclose(ax.lines[3].get_ydata(), 0.7**8)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(band.max(), found.covariance_interval[1][:, 0].max())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["ε = 0.1", "ε = 0.3"]


def test_a_list_of_models_is_drawn_against_its_widths():
    found = B.exact([B.DenseNet(n, n // 2) for n in (4, 8)], lambda n: 1 / n)
    line = plot.sensitivity(found, x="n", of="flip_probability").lines[0]
    assert_allclose(line.get_xydata().T, [[4, 8], found.flip_probability])


def test_the_histogram_holds_every_network_and_a_name_stays_text():
    def function(bits):
        return bits[0]

    function.__name__ = r"$\broken{$"
    found = B.quenched(KEY, B.DenseNet(8, 2, head=function), 0.1, 200, 64)
    ax = plot.histogram(found)
    ax.figure.canvas.draw()
    assert ax.patches[0].get_data().values.sum() == 200
    bar = ax.collections[0].get_segments()[0][:, 0]
    assert_allclose(np.ptp(bar) / 2, found.spread().value)


def test_the_phase_diagram_is_sorted():
    found = B.exact(B.DenseNet(4, [3, 1], rho=[0, 0.9, 0.5]), 0.1)
    ax = plot.phase_diagram(found)
    assert_allclose(ax.images[0].get_array(), found.covariance[::-1, [0, 2, 1]].T)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["0", "0.5", "0.9"]


def test_noise_that_depends_on_the_width_is_named_by_its_level():
    found = B.exact(B.DenseNet([4, 8], 2), lambda n: [1 / n, 2 / n])
    assert plot.phase_diagram(found).get_ylabel() == "ε level"
    texts = plot.sensitivity(found, x="n").get_legend().get_texts()
    assert [text.get_text() for text in texts] == ["ε level 0", "ε level 1"]


def test_the_spectrum():
    tables = [B.truth_table(function, 3) for function in (B.Majority(), B.Parity())]
    ax = plot.spectrum(tables, labels=["$majority", "parity"])
    ax.figure.canvas.draw()
    assert [bar.get_height() for bar in ax.patches] == [0, 0.75, 0, 0.25, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (plot.sensitivity, "Give a list"),
        (plot.phase_diagram, "two axes"),
        (plot.histogram, "quenched"),
    ],
)
def test_a_result_of_the_wrong_shape_is_refused(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(B.exact(B.DenseNet(4, 1), 0.1))
