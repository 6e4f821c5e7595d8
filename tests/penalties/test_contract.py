"""What every penalty must do, against textbook formulas and brute force."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrobust._compat import enable_x64
from tests.formulas import CASES

pytestmark = pytest.mark.parametrize("name", CASES)


def draws(count, seed=0):
    """Shapes, strengths, steps and points, over three decades each."""
    rng = np.random.default_rng(seed)
    shape, lam, step = np.exp(rng.uniform(-3, 3, (3, count)))
    return shape, lam, step, np.exp(rng.uniform(-3, 3.5, count)) * rng.choice([-1, 1], count)


def test_value_matches_the_formula(name, x64):
    make, formula = CASES[name]
    shape, lam, _, z = draws(200)
    values = jax.vmap(lambda s, lam, z: make(s).value(z, lam))(shape, lam, z)
    assert_allclose(values, formula(np.abs(z), lam, shape), rtol=1e-12)


@pytest.mark.parametrize(("dtype", "slack"), [(np.float64, 1e-12), (np.float32, 2e-6)])
def test_prox_is_no_worse_than_a_dense_search(name, dtype, slack):
    make, formula = CASES[name]
    arguments = [values.astype(dtype) for values in draws(600)]
    with enable_x64(dtype is np.float64):
        x = jax.jit(jax.vmap(lambda s, lam, step, z: make(s).prox(z, lam, step)))(*arguments)
    assert x.dtype == dtype
    x = np.asarray(x, float)
    shape, lam, step, z = (values.astype(float) for values in arguments)

    def objective(x):
        return (x - z) ** 2 / 2 + step * formula(np.abs(x), lam, shape)

    fractions = np.concatenate([np.linspace(0, 1, 4001), np.geomspace(1e-12, 1e-2, 500)])
    lowest = objective(fractions[:, None] * z).min(0)
    assert (objective(x) <= lowest * (1 + slack) + (slack * z) ** 2).all()


def test_gradients_match_finite_differences(name, x64):
    make, _ = CASES[name]
    arguments = np.stack(draws(100, seed=1), axis=1)

    def both(arguments):
        shape, lam, step, z = arguments
        return jnp.stack([make(shape).value(z, lam), make(shape).prox(z, lam, step)])

    values = jax.jit(jax.vmap(both))
    found = jax.jit(jax.vmap(jax.jacrev(both)))(arguments) * arguments[:, None]
    for index, change in enumerate(1e-6 * np.eye(4)):
        expected = (values(arguments * (1 + change)) - values(arguments * (1 - change))) / 2e-6
        noise = 1e-8 * (1 + np.abs(values(arguments)))
        assert (np.abs(found[..., index] - expected) <= 1e-5 * np.abs(expected) + noise).all()


def test_zero_and_zero_strength(name):
    penalty, z = CASES[name][0](0.5), jnp.array([-2.0, 0.0, 1e-3, 3.0])
    assert_array_equal(penalty.prox(z, 0.0), z)
    assert penalty.value(z, 0.0) == 0
    for lam in 0.0, 1.0:
        gradients = jax.grad(penalty.value, argnums=(0, 1))(z, lam)
        assert gradients[0][1] == 0
        assert all(np.isfinite(gradient).all() for gradient in gradients)
        assert np.isfinite(jax.grad(lambda z, lam=lam: penalty.prox(z, lam).sum())(z)).all()


def test_survives_pickling(name):
    penalty = CASES[name][0](0.5)
    assert pickle.loads(pickle.dumps(penalty)) == penalty
