"""Boolean functions and their exact analysis, against enumeration."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

from jaxrobust import boolean as B
from tests.enumeration import (
    assert_within_errors,
    cube,
    iterated,
    majority,
    pair_weights,
    sensitivity,
    tribes,
)

KEY = jax.random.key(0)
WEIGHTS = np.array([3, -1, 1, 2, 1.0])
CASES = {
    **{f"majority-{n}": (B.Majority(), n, majority) for n in (1, 2, 5, 6, 8)},
    "dictator": (B.Dictator(2), 4, lambda x: x[:, 2]),
    "parity": (B.Parity(), 6, lambda x: x.prod(1)),
    "iterated": (B.IteratedMajority(3), 9, iterated),
    "iterated-5": (B.IteratedMajority(5), 5, majority),
    "tribes": (B.Tribes(3), 7, lambda x: tribes(x, 3)),
    "weighted": (B.WeightedMajority(WEIGHTS), 5, lambda x: np.where(x @ WEIGHTS >= 0, 1, -1)),
}
every_case = pytest.mark.parametrize(("function", "n", "oracle"), CASES.values(), ids=CASES)


@every_case
def test_closed_forms_agree_with_enumeration(function, n, oracle):
    x, table = cube(n), oracle(cube(n))
    assert_array_equal(function(x), table)
    assert_array_equal(B.truth_table(function, n), table)
    assert not function.odd or (table == -table[::-1]).all()
    pivotal = [(table != table[np.arange(2**n) ^ (1 << i)]).mean() for i in range(n)]
    assert_allclose(function.influences(n), pivotal, atol=1e-13)
    levels = [0, 1e-9, 0.2, 0.5, 0.9, 1]
    stability = [table @ pair_weights(n, eps) @ table for eps in levels]
    assert_allclose(function.noise_stability(levels, n), stability, atol=1e-13)
    curve = [np.where(x > 0, p, 1 - p).prod(1) @ (table > 0) for p in levels]
    assert_allclose(function.threshold_curve(levels, n), curve, atol=1e-13)
    expected = [sensitivity(table, flips=k)[0] for k in range(n + 1)]
    size = {} if function.size else {"n": n}
    assert_allclose(B.exact(function, flips=range(n + 1), **size).covariance, expected, atol=1e-13)


@every_case
def test_the_law_on_biased_pairs_agrees_with_enumeration(function, n, oracle, x64):
    law, rows = np.array([[0.5, 0.05], [0.15, 0.3]]), (cube(n) < 0).astype(int)
    outputs = np.stack([oracle(cube(n)) == sign for sign in (1, -1)])
    expected = outputs @ law[rows[:, None], rows[None]].prod(-1) @ outputs.T
    output_law = jax.jit(function.known(n).output_law, static_argnums=0)
    assert_allclose(output_law(n, law), expected, atol=1e-13)
    draws = 40_000
    laws = jnp.broadcast_to(law, (draws, 2, 2))
    first, second = np.asarray(jax.jit(lambda k: function.sample_outputs(k, n, laws))(KEY)) < 0
    seen = np.bincount(2 * first + second, minlength=4).reshape(2, 2) / draws
    assert_within_errors(seen, np.sqrt(expected * (1 - expected) / draws), expected)


@pytest.mark.parametrize("n", [64, 201])
def test_a_wide_majoritys_law_agrees_with_counting_the_minuses_of_both_copies(n, x64):
    laws = np.random.default_rng(n).dirichlet([9, 1, 1, 9], 4).reshape(-1, 2, 2)
    laws = np.concatenate([laws, laws[:, ::-1], [[[0.5, 1e-18], [1e-18, 0.5]]]])
    # The first input has three votes and the others two, so it decides a tie.
    outputs = np.eye(2)[1 * (np.arange(2 * n + 2) > n)]
    for law, found in zip(laws, B.Majority().output_law(n, jnp.array(laws)), strict=True):
        others = reduce(scipy.signal.convolve2d, [law] * (n - 1))
        votes = scipy.signal.convolve2d(*(spaced(*one) for one in [(others, 2), (law, 3)]))
        expected = outputs.T @ votes @ outputs
        assert_allclose(found, expected, atol=1e-12)
    assert_allclose(found[0, 1], expected[0, 1], rtol=1e-11)


def spaced(table, gap):
    return np.kron(table, np.diag(np.arange(gap) == 0))[: 1 - gap, : 1 - gap]


@pytest.mark.parametrize(
    ("weights", "integers"),
    [
        ([2**24 + 1, 2**24], [2, 1]),
        ([1e8, 1, 1e8], [1, 1, 1]),
        ([1e-50, 2e-50], [1, 2]),
        ([0.1, 0.2, 0.3], [1, 2, 3]),
        ([0, 0], [0, 0]),
    ],
)
def test_a_weighted_majority_sums_exactly(weights, integers):
    expected = np.where(cube(len(weights)) @ integers >= 0, 1, -1)
    assert_array_equal(B.WeightedMajority(weights).table(), expected)


def test_weighted_majorities_under_vmap():
    weights = jax.random.normal(KEY, (5, 9))
    tables = jax.vmap(lambda w: B.WeightedMajority(w).table())(weights)
    assert_array_equal(tables, np.sign(np.asarray(weights, float) @ cube(9).T))


def test_closed_forms_at_large_sizes():
    limit = 2 / np.pi * np.arcsin(0.8)
    assert_allclose(B.Majority().noise_stability(0.1, 10**6), limit, atol=1e-6)
    assert_allclose(B.Majority().influences(10**6 + 1).sum(), np.sqrt(2e6 / np.pi), rtol=2e-6)
    assert_allclose(B.Parity().noise_stability(1e-9, 10**6), np.exp(-2e-3), rtol=1e-11)
    r = 0.98
    for _ in range(12):
        r = (3 * r + r**3) / 4
    assert_allclose(B.IteratedMajority().noise_stability(0.01, 3**12), r, rtol=1e-11)
    assert abs(B.Tribes().threshold_curve(0.5, 10**6) - 0.5) < 0.15
    slope = B.exact(B.Tribes(16), 1e-15, n=10**6).flip_probability / 1e-15
    assert_allclose(slope, B.Tribes(16).influences(10**6).sum(), rtol=1e-6)


@pytest.mark.parametrize("n", [0, 1, 4, 7, 11])
def test_table_kernels_on_batches(n, x64):
    tables = np.random.default_rng(n).choice([-1, 1], (2, 3, 2**n))
    tables[0, 0, 0] = -1
    coefficients = tables @ scipy.linalg.hadamard(2**n) / 2**n
    assert_array_equal(B.fourier(tables), coefficients)
    degrees = np.bitwise_count(np.arange(2**n))
    assert_allclose(B.degree_weights(tables), coefficients**2 @ np.eye(n + 1)[degrees], atol=1e-14)
    assert_allclose(B.influences(tables), coefficients**2 @ (cube(n) < 0), atol=1e-14)
    stability = ((tables @ pair_weights(n, 0.1)) * tables).sum(-1)
    assert_allclose(B.noise_stability(tables, [0.1, 0])[..., 0], stability, atol=1e-13)
    curve = (tables > 0) @ np.where(cube(n) > 0, 0.8, 0.2).prod(1)
    assert_allclose(jax.jit(jax.vmap(B.threshold_curve, (0, None)))(tables, 0.8), curve, atol=1e-13)


def test_russos_formula_holds_under_grad():
    table = B.truth_table(B.Tribes(2), 6)
    total = B.influences(table).sum()
    assert_allclose(jax.grad(B.threshold_curve, 1)(table, 0.5), total, rtol=1e-5)
    assert_allclose(jax.grad(B.noise_stability, 1)(table, 0.0), -2 * total, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float16, jnp.bfloat16, np.float64])
def test_any_signed_dtype_gives_the_same_answer(dtype):
    table = majority(cube(13))
    assert_array_equal(B.fourier(table.astype(dtype)), B.fourier(table.tolist()))
    bits = np.where(np.arange(1001) < 501, 1, -1).astype(dtype)
    assert (B.Majority()(bits), B.Parity()(bits), B.Majority()(-bits)) == (1, 1, -1)


def test_sampled_influences_and_threshold_curves():
    found = B.sampled_influences(KEY, B.Majority(), 20_000, n=40)
    assert_within_errors(found.value, found.se, B.Majority().influences(40))
    p = np.linspace(0, 1, 21)
    found = B.sampled_threshold_curve(KEY, B.Tribes(4), p, 20_000, n=100)
    assert_within_errors(found.value, found.se, B.Tribes(4).threshold_curve(p, 100))
    net = B.DenseNet(n=6, depth=2)
    found = B.sampled_influences(KEY, net, 20_000, indices=3)
    assert_within_errors(found.value, found.se, B.exact(net, flips=1).flip_probability)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: B.truth_table(B.Parity(), 60), "2\\*\\*60 rows"),
        (lambda: B.truth_table(B.Parity()), "n="),
        (lambda: B.truth_table(B.Parity, 3), "not a class"),
        (lambda: B.truth_table(lambda x: jnp.sign(x.sum()), 4), "tie"),
        (lambda: B.truth_table(lambda x: 1.5 * x[0], 4), r"\+1 or -1"),
        (lambda: B.truth_table(lambda x: x, 4), "one bit"),
        (lambda: B.fourier([0, 1, 1, 0]), "only 0 and 1"),
        (lambda: B.fourier([True, False]), "only 0 and 1"),
        (lambda: B.fourier([1, -1, 1]), "2\\*\\*n"),
        (lambda: B.fourier([1, np.nan]), "missing"),
        (lambda: B.fourier(B.Majority()), "truth_table"),
        (lambda: B.noise_stability([1, -1], 1.5), "eps must be from 0 to 1"),
        (lambda: B.Majority()([0, 1, 1]), "2 \\* x - 1"),
        (lambda: B.IteratedMajority(4), "odd"),
        (lambda: B.IteratedMajority().influences(10), "power of 3"),
        (lambda: B.Dictator(5)([1, 1]), "more than 5 inputs"),
        (lambda: B.WeightedMajority([1, 2])([1, 1, 1]), "takes 2 inputs"),
        (lambda: B.WeightedMajority([1, np.nan]), "finite"),
        (lambda: B.sampled_influences(KEY, B.Parity(), n=10**6), "indices="),
        (lambda: B.sampled_influences(KEY, B.Parity(), n=4, indices=[4]), "0 to 3"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
