"""Annealed estimates: every shortcut against direct simulation, enumeration and the exact law."""

import tracemalloc

import jax
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

from jaxrobust import boolean as B
from jaxrobust._mesh import Devices
from jaxrobust.boolean import _chain, _runner
from jaxrobust.boolean._chain import Chain
from jaxrobust.boolean._noise import Levels
from tests.enumeration import assert_within_errors, convolve, cube, sensitivity, size_three_filters

KEY = jax.random.key(2)
EDGES = [0, 1e-9, 0.05, 0.5, 1]


def assert_agrees(found, covariance, flip):
    assert_within_errors(found.covariance, found.covariance_se, covariance)
    assert_within_errors(found.flip_probability, found.flip_probability_se, flip)


@pytest.mark.parametrize(
    "net",
    [
        B.DenseNet(1, 2),
        B.DenseNet(12, 3, head=B.Majority()),
        B.DenseNet(12, 3, rho=0.6, head=B.Majority()),
        B.DenseNet(9, 2, rho=0.3, head=B.IteratedMajority()),
        B.DenseNet(6, 2, head=B.Tribes(3)),
        B.DenseNet(6, 3, rho=0.8, head=B.Tribes(3)),
        B.DenseNet(4, 2, rho=0.5, head=B.Parity()),
        B.DenseNet(5, 2, rho=0.5, head=lambda x: x[0] + x[1] * x[2] > 0),
        B.DenseNet(8, 4, rho=1),
    ],
    ids=repr,
)
def test_the_chain_direct_simulation_and_the_exact_law_agree(net, optimize):
    truth, chain = B.exact(net, EDGES), B.annealed(KEY, net, EDGES)
    optimize()
    direct = B.annealed(KEY, net, EDGES, method="direct")
    assert (chain.method, direct.method) == ("chain", "direct")
    for found in chain, direct:
        assert_agrees(found, truth.covariance, truth.flip_probability)
        assert found.flip_probability[0] == 0
        assert_allclose(found.unflipped, truth.unflipped, atol=0.02)


@pytest.mark.parametrize("noise", [{"eps": [0.003, 0.3]}, {"flips": [0, 1, 5]}], ids=str)
def test_grids_with_tables_and_without(noise, monkeypatch):
    net = B.DenseNet([20, 600, 700], [5, 0, 1, 5])
    monkeypatch.setattr(_chain, "_WIDEST_TABLE", 600)
    found, truth = B.annealed(KEY, net, **noise), B.exact(net, **noise)
    assert found.covariance.shape == (3, 4, len(*noise.values()))
    assert_agrees(found, truth.covariance, truth.flip_probability)


@pytest.mark.optimized
def test_a_list_of_models_and_of_sizes():
    models = [B.DenseNet(n, n // 4) for n in (8, 20)]
    found = B.annealed(KEY, models, lambda n: n**-0.5, method="direct", draws=20_000)
    truth = [B.exact(net, net.n**-0.5).covariance for net in models]
    assert_within_errors(found.covariance, found.covariance_se, truth)
    assert found.to_frame()[["n", "depth"]].to_numpy().tolist() == [[8, 2], [20, 5]]
    found, truth = (
        f(B.Tribes(2), flips=2, n=[4, 11])
        for f in (lambda *a, **k: B.annealed(KEY, *a, **k), B.exact)
    )
    assert_agrees(found, truth.covariance, truth.flip_probability)


@pytest.mark.parametrize(
    ("net", "noise"),
    [
        (B.ConvNet(3), {"eps": 0.1}),
        (B.ConvNet(2, stride=2, filters="positive"), {"flips": 2}),
        (B.ConvNet(2, width=6, head=B.Tribes(2)), {"eps": 0.1}),
    ],
    ids=str,
)
@pytest.mark.parametrize("method", ["auto", "direct"])
def test_convolutions_against_every_sequence_of_filters(net, noise, method):
    filters, chances = zip(*size_three_filters(net.depth, net.filters == "gaussian"), strict=True)
    last = np.array([convolve(cube(net.n), f, net.stride, bool(net.width)) for f in filters])
    expected = sensitivity(net.head(last) if net.width else last[..., 0], chances, **noise)
    assert_agrees(B.annealed(KEY, net, draws=500_000, method=method, **noise), *expected)


@pytest.mark.parametrize(
    "net",
    [
        B.ConvNet(3, filter_size=5, stride=2),
        B.ConvNet(4, filter_size=5, filters="ones"),
        B.ConvNet(4, filters=lambda key, shape: jax.random.randint(key, shape, -1, 2)),
    ],
    ids=repr,
)
def test_packed_filters_of_other_kinds_agree_with_direct_simulation(net):
    packed = B.annealed(KEY, net, 0.1, 200_000)
    direct = B.annealed(jax.random.key(3), net, 0.1, 200_000, method="direct")
    assert (packed.method, direct.method) == ("packed", "direct")
    assert_within_errors(
        packed.covariance, packed.covariance_se, direct.covariance, direct.covariance_se
    )


def test_at_stride_one_positive_filters_are_stable_and_signed_ones_are_not():
    signed, positive = (
        B.annealed(KEY, B.ConvNet([32, 512], filters=filters), 0.05, 20_000)
        for filters in ("gaussian", "positive")
    )
    assert (positive.flip_probability_interval[1] < 0.1).all()
    assert signed.flip_probability_interval[1][0] < 0.2 < 0.4 < signed.flip_probability[1]


def test_a_million_neurons_follow_the_mean_field_until_it_forgets():
    found = B.annealed(KEY, B.DenseNet(10**6, [3, 100]), 0.01, 20_000)
    differ = 0.01
    for _ in range(3):
        differ = 2 / np.pi * np.arcsin(np.sqrt(differ))
    assert_agrees(found, [1 - 2 * differ, 0], [differ, 0.5])


@pytest.mark.optimized
def test_memory_does_not_grow_with_the_draws():
    def peak(draws):
        tracemalloc.start()
        B.annealed(KEY, B.DenseNet(4, 1), 0.1, draws)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(10**6)
    assert peak(10**8) < peak(10**6) + 10**6


@pytest.mark.optimized
def test_counts_stay_exact_past_two_to_the_31_and_tiny_noise_is_not_biased():
    draws, net = 2**31 + 1001, B.DenseNet(1000, 0, head=B.Parity())
    found = B.annealed(KEY, net, 1e-9, draws)
    flips = found.flip_probability * draws
    assert_allclose(flips, round(flips), atol=1e-6)
    assert_within_errors(flips, np.sqrt(1e-6 * draws), 1e-6 * draws)


def test_draws_past_two_to_the_32_are_new_ones():
    sampler = Chain.of([B.DenseNet(9, 2)], Levels.of([0.1, 0.2, 0.3], None, 9))
    runner = _runner.Runner([sampler], KEY, Devices.of(None))
    low, high = (runner.count(range(i, i + 9999), float)[0] for i in (0, 2**32))
    assert (low != high).any()


@pytest.mark.parametrize(
    ("net", "method"),
    [
        (B.DenseNet(16, 3), "auto"),
        (B.DenseNet(16, 3, rho=0.5), "auto"),
        pytest.param(B.DenseNet(16, 3), "direct", marks=pytest.mark.optimized),
        (B.ConvNet(3, stride=2), "auto"),
    ],
    ids=str,
)
def test_the_key_alone_fixes_the_result(net, method):
    usual = B.annealed(KEY, net, [0.1, 0.3], 30_001, method=method)
    for key, chunk_size in (KEY, 1), (jax.random.PRNGKey(2), 10**9):
        assert usual == B.annealed(
            key, net, [0.1, 0.3], 30_001, method=method, chunk_size=chunk_size
        )
    assert usual != B.annealed(jax.random.key(3), net, [0.1, 0.3], 30_001, method=method)


@pytest.mark.parametrize("head", [B.Dictator(), B.Tribes(2)], ids=repr)
@pytest.mark.optimized
def test_intervals_cover_the_exact_value_95_times_in_100(head):
    net, eps, seeds = B.DenseNet(8, 2, head=head), [0.002, 0.2], 600
    truth, covered = B.exact(net, eps), []
    for seed in range(seeds):
        found = B.annealed(jax.random.key(seed), net, eps, 2000)
        for name in "covariance", "flip_probability":
            _, _, low, high = found.estimate(name)
            covered.append((low <= getattr(truth, name)) & (getattr(truth, name) <= high))
    least, most = scipy.stats.binom.interval(0.9999, seeds, 0.95)
    hits = np.reshape(covered, (seeds, -1)).sum(0)
    assert ((least <= hits) & (hits <= most)).all(), hits


def test_an_interval_has_a_width_when_no_flip_was_seen():
    found = B.annealed(KEY, B.DenseNet(8, 2), 1e-9, 1000)
    assert found.flip_probability == 0 < found.flip_probability_se
    assert 0.002 < found.flip_probability_interval[1] < 0.005
    assert found.covariance_interval[0] < 1 == found.covariance_interval[1]


def test_a_target_error():
    net = B.DenseNet(16, 3)
    found = B.annealed(KEY, net, [0.01, 0.3], target_se=0.002)
    assert 0.0015 < found.covariance_se.max() <= 0.002
    assert found == B.annealed(KEY, net, [0.01, 0.3], found.draws)
    with pytest.warns(RuntimeWarning, match="above target_se"):
        assert B.annealed(KEY, net, [0.01, 0.3], 5000, target_se=1e-5).draws == 5000


def test_new_numbers_compile_nothing(compilations):
    def run(rho, eps, draws):
        B.annealed(KEY, B.DenseNet(16, 3, rho), eps, draws)
        B.annealed(KEY, B.ConvNet(3), eps, draws)
        B.quenched(KEY, B.DenseNet(16, 3, rho), eps, draws // 100, 64)

    run(0.5, 0.1, 1000)
    compilations.clear()
    run(0.7, 0.25, 20_000)
    assert not compilations


def test_the_result_reads_well():
    found = B.annealed(KEY, B.DenseNet(16, range(20)), 0.1, 1e4)
    text = repr(found).splitlines()
    assert "10,000 draws (chain)" in text[0]
    assert text[1].split() == ["depth", "eps", "covariance", "flip_probability", "unflipped"]
    assert len(text) == 15
    assert_array_equal(found.to_frame()["covariance_low"], found.covariance_interval[0])
    assert isinstance(B.annealed(KEY, B.DenseNet(16, 2), 0.1).covariance, float)


NET = B.DenseNet(8, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f(KEY, NET, 1.5), "eps must be from 0 to 1"),
        (lambda f: f(KEY, NET, [0.1, np.nan]), r"eps\[1\] is nan"),
        (lambda f: f(KEY, NET, []), "list of numbers"),
        (lambda f: f(KEY, NET, "0.1"), "eps"),
        (lambda f: f(KEY, NET), "either"),
        (lambda f: f(KEY, NET, 0.1, flips=1), "either"),
        (lambda f: f(KEY, NET, flips=9), "flips must be a whole number from 0 to 8"),
        (lambda f: f(KEY, NET, flips=range(10**10)), "flips has 10,000,000,000 entries"),
        (lambda f: f(KEY, B.DenseNet(8, range(10**10)), 0.1), "depth has 10,000,000,000 entries"),
        (lambda f: f(KEY, B.Majority(), 0.1, n=range(1, 10**10)), "n has 9,999,999,999 entries"),
        (lambda f: f(KEY, NET, 0.1, draws=0), "draws"),
        (lambda f: f(KEY, NET, 0.1, target_se=0), "target_se"),
        (lambda f: f(KEY, NET, 0.1, chunk_size=0), "chunk_size"),
        (lambda f: f(KEY, NET, 0.1, method="fast"), "one of 'auto', 'direct'"),
        (lambda f: f(KEY, NET, 0.1, n=8), "leave n out"),
        (lambda f: f(0, NET, 0.1), "jax.random.key"),
        (lambda f: f(jax.random.split(KEY), NET, 0.1), "one JAX key"),
        (lambda f: f(KEY, B.Majority(), 0.1), "n="),
        (lambda f: f(KEY, lambda x: (x[0] + 1) / 2, 0.1, n=3), "0/1 labels"),
        (lambda f: f(KEY, B.DenseNet(10**6, 9), 0.1, method="direct"), "at most"),
        (lambda f: jax.jit(lambda: f(KEY, NET, 0.1))(), "draw and apply"),
        (lambda f: jax.jit(lambda key: f(key, NET, 0.1))(KEY), "draw and apply"),
    ],
)
@pytest.mark.parametrize("estimator", [B.annealed, B.quenched])
def test_bad_input_is_refused(estimator, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(estimator)
