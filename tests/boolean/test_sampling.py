"""The sources of randomness, each against the law that it claims."""

import jax
import jax.extend.random
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxrobust._compat import enable_x64
from jaxrobust.boolean._alias import Alias
from jaxrobust.boolean._binomial import sample_binomial
from jaxrobust.boolean._function import pair_law
from jaxrobust.boolean._layer import neuron_chances
from jaxrobust.boolean._noise import Exactly, Independent
from jaxrobust.boolean._words import random_words, stored_words, unpack
from tests.enumeration import assert_follows, cube

KEY = jax.random.key(7)


def test_the_words_are_jaxs_own_threefry():
    counters = jnp.concatenate([jnp.full(6, 5, jnp.uint32), jnp.arange(6, dtype=jnp.uint32)])
    expected = jax.extend.random.threefry_2x32(jax.random.key_data(KEY), counters)
    assert_array_equal(np.ravel(random_words(KEY, (2, 3), 5)), expected)
    stored = jax.jit(stored_words, static_argnums=1)(KEY, (10**5,))  # Some look like NaN.
    assert_array_equal(stored, random_words(KEY, (10**5,)))


@given(st.integers(0, 2**32), st.integers(1, 600), st.sampled_from([0, 1, 8, 60]))
def test_an_alias_table_holds_its_law(seed, outcomes, skew):
    pmf = np.random.default_rng(seed).uniform(0.001, 1, (3, outcomes)) ** skew
    pmf /= pmf.sum(1, keepdims=True)
    table = Alias.of(pmf)
    for law, keep, other in zip(pmf, table.keep / 2**32, table.other, strict=True):
        held = (keep + np.bincount(other, 1 - keep, table.columns)) / table.columns
        assert_allclose(held[:outcomes], law, atol=outcomes * 2.0**-40, rtol=0)
        assert not held[outcomes:].any()


@pytest.mark.parametrize("quick", [True, False])
def test_independent_flips(quick):
    levels = [0, 5e-5, 0.03, 0.5, 0.8, 1 - 5e-5, 1]
    masks = Independent.at(levels if quick else levels * 10)
    draw = jax.jit(lambda masks, level: masks.draw(KEY, (999, 99))(level))
    for level, eps in enumerate(levels):
        words, ones = np.asarray(draw(masks, level)), np.bitwise_count(np.arange(256))
        assert_follows(np.bitwise_count(words), scipy.stats.binom.pmf(np.arange(33), 32, eps))
        assert_follows((words >> 12) & 255, eps**ones * (1.0 - eps) ** (8 - ones))


@pytest.mark.parametrize("eps", [1e-4, 0.003, 0.05, 0.4, 0.9999])
def test_a_quick_table_rounds_each_bits_chance_by_less_than_1e_7(eps):
    table = Independent.at([eps]).quick[0]
    keep = (table >> 16) / 2**16
    law = (keep + np.bincount(table & 0xFFFF, 1 - keep, 2**16)) / 2**16
    assert_allclose(law @ (cube(16) < 0), eps, rtol=0, atol=1e-7)
    counts = np.bincount(np.bitwise_count(np.arange(2**16)), law)
    assert_allclose(counts, scipy.stats.binom.pmf(np.arange(17), 16, eps), rtol=0, atol=2.0**-31)


@pytest.mark.parametrize("flips", [0, 1, 3, 7])
def test_exactly_k_flips_are_uniform_over_the_subsets(flips):
    flipped = np.asarray(unpack(Exactly(jnp.uint32([flips])).draw(KEY, (7, 2000))(0))) < 0
    subsets = np.bitwise_count(np.arange(128)) == flips
    assert_follows(2 ** np.arange(7) @ flipped, subsets / subsets.sum())


@pytest.mark.parametrize(
    ("n", "p"),
    [
        (0, 0.3),
        (9, 0),
        (9, 1),
        (1, 0.4),
        (20, 0.5),
        (256, 0.039),
        (256, 0.04),
        (256, 0.93),
        (10**6, 1e-7),
        (10**6, 0.3),
    ],
)
def test_binomial_draws(n, p, x64):
    draws = jax.jit(sample_binomial)(KEY, n, jnp.full(300_000, p, float))
    assert_follows(np.asarray(draws, int), scipy.stats.binom.pmf(np.arange(n + 1), n, p))


@given(st.floats(0.01, 0.99), st.floats(0.01, 0.99), st.integers(0, 2**32))
def test_a_neurons_law_is_the_orthant_probability(share, rho, seed):
    a, b = np.random.default_rng(seed).standard_normal(2)
    mean_a, mean_b = np.sqrt(rho / (1 - rho)) * np.array([a, b])
    normal, slope = scipy.stats.norm, np.sqrt(share / (1 - share))
    both_plus = scipy.integrate.quad(
        lambda z: normal.pdf(z - mean_b) * normal.sf(slope * abs(z) - mean_a),
        *(mean_b - 9, mean_b + 9),
        points=[np.clip(0, mean_b - 8, mean_b + 8)],
        epsabs=1e-13,
    )[0]
    with enable_x64(True):
        law = np.asarray(pair_law(*jax.jit(neuron_chances)(share, rho, a, b)))
    assert_allclose([law[0, 0], law.sum()], [both_plus, 1], atol=1e-9)
