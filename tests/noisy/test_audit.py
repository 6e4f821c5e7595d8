"""The audit, on data whose true labels and probabilities are known."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import make_moons
from sklearn.metrics import f1_score

from jaxrobust import deep, noisy
from jaxrobust.noisy import audit
from jaxrobust.noisy._noise_model import fit_noise

KEY = jax.random.key(0)
pytestmark = pytest.mark.optimized


def blobs(n, matrix, shares=None, distance=4.0, seed=0):
    """Give X, the given labels, the true ones, and the true classes' log odds."""
    rng, count = np.random.default_rng(seed), len(matrix)
    true = rng.choice(count, n, p=shares)
    X = rng.normal(size=(n, 5)) + distance * np.eye(5)[true]
    logits = distance * X[:, :count] + np.log(shares or [1] * count)[None]
    return X, noisy.flip_labels(KEY, true, matrix), true, logits


X, GIVEN, TRUE, _ = blobs(900, noisy.pairwise_noise(0.25, 3))


@pytest.fixture(scope="module")
def report():
    return audit(X, GIVEN, model="linear")


def test_it_finds_the_wrong_labels_and_their_matrix(report):
    wrong = GIVEN != TRUE
    assert f1_score(wrong, report.flagged) > 0.97
    assert np.mean(report.suggested == TRUE) > 0.985
    assert np.mean(report.predict(X) == TRUE) > 0.985
    assert report.noise_rate == pytest.approx(wrong.mean(), abs=0.01)
    counts = np.histogram2d(TRUE, GIVEN, 3)[0]
    np.testing.assert_allclose(report.noise_matrix, counts / counts.sum(1)[:, None], atol=0.02)
    assert report.weight[wrong].mean() < 0.1
    np.testing.assert_allclose(report.by_class()["weight"], 1, rtol=1e-4)


def test_the_report(report):
    assert (np.diff(report.score[report.top(300)]) <= 0).all()
    assert report.score[report.top(1)] == report.score.max()
    stricter = report.with_threshold(cut := np.median(report.score[report.flagged]))
    assert list(stricter.flagged) == list(report.score > cut)
    assert list(stricter.suggested != GIVEN) == list(stricter.flagged)
    assert stricter.flagged.sum() < report.flagged.sum()
    for words in "upper bound", "flag rate", "labelled as", f"flagged:    {report.flagged.sum()} ":
        assert words in repr(report)


@pytest.mark.parametrize(
    "matrix",
    [
        np.eye(3),
        noisy.symmetric_noise(0.3, 3),
        noisy.pairwise_noise(0.3, 3, [(0, 2)]),
        0.7 * np.eye(3) + [0.24, 0.05, 0.01],
    ],
)
def test_overlap_and_a_rare_class_are_not_taken_for_noise(matrix):
    _, given, true, logits = blobs(30_000, matrix, [0.8, 0.15, 0.05], distance=2.0)
    noise = fit_noise(3 * logits + [5, 0, -2], given)
    assert np.mean(logits.argmax(1) != true) > 0.06
    assert noise.scores(3 * logits + [5, 0, -2], given).mean() == pytest.approx(
        np.mean(given != true), abs=0.015
    )
    np.testing.assert_allclose(noise.matrix[0], matrix[0], atol=0.015)
    assert (
        np.abs(np.exp(noise.calibrate(3 * logits + [5, 0, -2])) - softmax(logits, 1)).mean() < 0.02
    )


@pytest.mark.parametrize("distance", [0.6, 1.5])
def test_a_rare_overlapping_class_with_clean_labels_is_left_alone(distance):
    X, y, _, logits = blobs(1000, np.eye(2), [0.95, 0.05], distance)
    assert (logits.argmax(1) == 0)[y == 1].sum() > 20
    assert audit(X, y, model="linear").flagged.sum() <= 2


def test_scores_and_probabilities_are_calibrated():
    X, given, _, logits = blobs(6000, noisy.symmetric_noise(0.3, 3), distance=2.0)
    report = audit(X, given, model="linear")
    assert np.abs(report.predict_proba(X) - softmax(logits, 1)).mean() < 0.025
    joint = softmax(logits, 1) * noisy.symmetric_noise(0.3, 3)[given]
    chances = 1 - joint[np.arange(6000), given] / joint.sum(1)
    assert np.abs(report.score - chances).mean() < 0.025


def test_it_takes_a_network_for_a_curved_boundary_and_else_not():
    X, true = make_moons(1000, noise=0.15, random_state=0)
    given = noisy.flip_labels(KEY, true, noisy.symmetric_noise(0.2, 2))
    report = audit(X, given)
    assert report.model.kind == "network"
    assert f1_score(given != true, report.flagged) > 0.94
    assert np.mean(pickle.loads(pickle.dumps(report)).predict(X) == true) > 0.97
    assert audit(*blobs(1000, noisy.symmetric_noise(0.2, 2))[:2]).model.kind == "linear"


def test_images_and_a_model_of_the_users():
    patterns = np.random.default_rng(0).normal(size=(5, 20, 20))
    images = np.clip(128 + 10 * np.tensordot(X, patterns, 1), 0, 255).astype(np.uint8)
    for model in "linear", deep.MLP(3, (8,)):
        report = audit(images, GIVEN, model=model)
        assert f1_score(GIVEN != TRUE, report.flagged) > 0.93
        assert np.mean(report.predict(images) == TRUE) > 0.96


@pytest.mark.parametrize(
    ("change", "names"),
    [
        (lambda X: X * [1e-12, 1e12, 1, 1, 1] + [0, 0, 1.7e9, 0, 0], ["a", "b", "c"]),
        (lambda X: np.c_[X, np.full(len(X), 7.1)].tolist(), [-1, 1, 40]),
        (sparse.csr_array, [2.0, 3.0, 9.0]),
    ],
)
def test_awkward_input_gives_the_same_audit(report, change, names):
    found = audit(change(X), np.array(names)[GIVEN, None], model="linear")
    np.testing.assert_allclose(found.score, report.score, atol=2e-3)
    assert list(found.suggested) == [names[label] for label in report.suggested]
    assert list(found.predict(change(X))) == [names[label] for label in report.predict(X)]


@pytest.mark.parametrize("fault", ["outlier", "code for missing", "shared term"])
def test_what_would_hide_a_columns_signal_does_not(fault):
    spoilt, rows = X.copy(), {"outlier": 1, "code for missing": 20, "shared term": 0}[fault]
    spoilt[:rows, :3] = -99_999
    spoilt += 300 * X[:, 4:] * (fault == "shared term")
    report = audit(spoilt, GIVEN, model="linear")
    assert f1_score((GIVEN != TRUE)[rows:], report.flagged[rows:]) > 0.95


def test_copies_of_a_row_do_not_vouch_for_each_other():
    X, given, true, _ = blobs(200, noisy.symmetric_noise(0.2, 2))
    report = audit(np.tile(X, (5, 1)), np.tile(given, 5))
    assert f1_score(np.tile(given != true, 5), report.flagged) > 0.9


def test_rows_that_repeat_by_chance_do():
    X = np.random.default_rng(0).integers(2, size=(1000, 2))
    given = noisy.flip_labels(KEY, true := X[:, 0] ^ X[:, 1], noisy.symmetric_noise(0.2, 2))
    sites = [None, "a"] * 500
    report = audit(X, given, subgroups=sites)
    assert list(report.suggested) == list(true)
    assert list(report.by_subgroup()["subgroup"]) == ["a", "missing"]


def test_a_frame_with_subgroups_shows_whose_rows_are_switched_off():
    frame = pd.DataFrame(X, columns=list("abcde"), index=np.arange(900) + 1000)
    frame["site"] = pd.Categorical(np.where(np.arange(900) % 2, "north", "south"))
    given = np.where(frame["site"] == "north", GIVEN, TRUE)
    report = audit(frame, pd.Series(given), model="linear", subgroups=frame["site"])
    table = pd.DataFrame(report.by_subgroup()).set_index("subgroup")
    assert list(table["flag_rate"]) == pytest.approx([0.25, 0], abs=0.04)
    assert table["weight"]["north"] < 0.9 < 1.1 < table["weight"]["south"]
    assert "north" in repr(report)
    assert list(report.to_frame().index) == list(frame.index)
    assert list(report.predict(frame.iloc[:, ::-1])) == list(report.predict(frame))


def test_a_class_of_one_row_is_not_judged_and_spoils_nothing():
    y = np.where(np.arange(900) == 5, "typo", GIVEN.astype(str))
    report = audit(X, y, model="linear")
    assert not report.flagged[5]
    assert "Not judged, with under 5 rows each: typo" in repr(report)
    assert f1_score(GIVEN != TRUE, report.flagged) > 0.96


def test_labels_that_nothing_predicts_are_not_flagged():
    with pytest.warns(UserWarning, match="better than chance"):
        report = audit(X, np.random.default_rng(1).random(900) < 0.1, model="linear")
    assert not report.flagged.any()
    assert report.predict_proba(X)[:, 1].mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": GIVEN[1:]}, "each of X's 900 rows"),
        ({"y": X[:, 0]}, "looks continuous"),
        ({"y": ["a"] * 900}, "one class only"),
        ({"y": [None, *GIVEN[1:]]}, "missing label at row 0"),
        ({"X": np.where(X[7, 1] == X, np.inf, X)}, "infinite value at row 7, column 1"),
        ({"X": pd.DataFrame({"note": ["a", "b"] * 450})}, "columns of text.*'note'"),
        ({"X": X[:3], "y": [0, 1, 0]}, r"more folds \(5\) than rows \(3\)"),
        ({"X": np.ones(2000), "y": np.arange(2000)}, "2,000 classes, past the limit"),
        ({"model": "forest"}, "model must be one of"),
        ({"model": deep.MLP(7)}, "one output for each of y's 3 classes"),
        ({"alpha": -1}, "alpha must be greater than 0"),
        ({"subgroups": [1, 2]}, "subgroups must hold a label for each"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        audit(**{"X": X, "y": GIVEN} | change)
