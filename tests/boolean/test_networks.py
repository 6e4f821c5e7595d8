"""The kernels that draw and apply networks, and users' own models."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrobust import boolean as B
from jaxrobust.boolean import _packed
from jaxrobust.boolean._words import pack
from tests.enumeration import assert_within_errors, convolve, cube, majority, sensitivity

KEY = jax.random.key(1)


def random_bits(rows, n):
    return np.random.default_rng(0).choice([-1, 1], (rows, n))


def small_integers(key, shape):
    return jax.random.randint(key, shape, -2, 3)


@pytest.mark.parametrize("head", [None, B.Majority(), lambda x: x[1] * x[2]])
def test_dense_kernels_under_vmap(head):
    net, x = B.DenseNet(n=12, depth=3, rho=0.3, head=head), random_bits(50, 12)
    weights = jax.jit(jax.vmap(net.draw))(jax.random.split(KEY, 20))
    outputs = jax.jit(jax.vmap(net.apply, (0, None)))(weights, x)
    assert outputs.dtype == jnp.int32
    for thetas, found in zip(np.asarray(weights, float), outputs, strict=True):
        layer = x
        for theta in thetas:
            layer = np.where(layer @ theta.T >= 0, 1, -1)
        assert_array_equal(found, net.head(layer))
    assert net.apply(0 * weights[0], x[0]) == 1  # The sign of zero.


def test_weights_on_one_input_are_correlated_across_neurons():
    def draw(rho):
        return B.DenseNet(n=2, depth=40_000, rho=rho).draw(KEY).reshape(-1, 4)

    for rho, weights in zip([0, 0.6, 1], jax.vmap(draw)(jnp.array([0, 0.6, 1])), strict=True):
        expected = np.kron([[1, rho], [rho, 1]], np.eye(2))
        assert_within_errors(np.cov(weights.T), np.sqrt((1 + expected**2) / 40_000), expected)


CONVOLUTIONS = [
    B.ConvNet(0),
    B.ConvNet(9),
    B.ConvNet(3, filter_size=1, stride=2),
    B.ConvNet(4, stride=2, filters="positive"),
    B.ConvNet(2, filter_size=3, stride=4, filters=small_integers),
    B.ConvNet(3, filter_size=5, stride=3, filters=small_integers),
    B.ConvNet(2, filter_size=7, filters="ones"),
    B.ConvNet(2, filter_size=41, stride=2),
    B.ConvNet(3, filter_size=101),
    B.ConvNet(5, width=11, head=B.Majority()),
    B.ConvNet(3, filter_size=7, width=2),
    B.ConvNet(3, filter_size=5, stride=2, width=24, head=B.Parity()),
]


@pytest.mark.parametrize("net", CONVOLUTIONS, ids=repr)
def test_convolutions_plain_and_packed(net):
    x = random_bits(64, net.n)
    weights = np.asarray(jax.jit(jax.vmap(net.draw))(jax.random.split(KEY, 64)))
    expected = np.array([convolve(x, w, net.stride, net.width is not None) for w in weights])
    assert net.width or expected.shape[2] == 1
    expected = np.asarray(net.head(expected)) if net.width else expected[..., 0]
    assert_array_equal(jax.jit(jax.vmap(net.apply, (0, None)))(weights, x), expected)
    if _packed.can_pack(net):

        @jax.jit
        def packed(weights, minus):
            tables = _packed.tables_of(net, weights, 2 // len(weights))
            return _packed.packed_outputs(net, tables, pack(minus))

        assert_array_equal(packed(weights, x.T < 0), expected.diagonal())
        assert_array_equal(packed(weights[:1], x.T < 0), expected[0])


def test_all_ones_with_the_stride_of_the_filter_is_iterated_majority():
    net, x = B.ConvNet(3, stride=3, filters="ones"), random_bits(99, 27)
    assert_array_equal(net.apply(net.draw(KEY), x), B.IteratedMajority()(x))


@pytest.mark.parametrize("net", [B.DenseNet(7, 2, head=B.Majority()), B.ConvNet(3)], ids=repr)
def test_the_flax_module_is_the_same_network(net):
    module, x = B.SignNetwork(net), random_bits(30, 7)
    variables = module.init(KEY, x)
    outputs = jax.jit(module.apply)(variables, x)
    assert_array_equal(outputs, net.apply(variables["params"]["weights"], x))
    assert_array_equal(B.Classifier(module, variables, n=7)(x), outputs)


def test_a_random_function_has_its_known_law():
    model = B.RandomFunction(
        30, lambda key: {"w": jax.random.normal(key, (30,))}, lambda p, x: p["w"] @ x >= 0
    )
    expected = B.exact(B.DenseNet(30, 1), 0.1).covariance
    for found in B.annealed(KEY, model, 0.1), B.quenched(KEY, model, 0.1, 500, 100).annealed:
        assert_within_errors(found.covariance, found.covariance_se, expected)


@pytest.mark.parametrize("classes", [1, 2, 4])
def test_a_classifier_is_measured_as_its_truth_table(classes):
    module = nn.Sequential(
        [lambda x: x.reshape(len(x), -1), nn.Dense(9), nn.tanh, nn.Dense(classes)]
    )
    images = cube(6).reshape(-1, 2, 3).astype(np.float32)
    variables = module.init(KEY, images)
    scores = np.asarray(module.apply(variables, images))
    table = np.where(scores[:, 0] >= 0 if classes == 1 else scores.argmax(1) == 1, 1, -1)
    model = module if classes < 4 else (module.init, module.apply)
    classifier = B.Classifier(model, variables, (2, 3), positive=1 if classes == 4 else None)
    expected = sensitivity(table, eps=0.1)[0]
    assert_allclose(B.exact(classifier, 0.1).covariance, expected, atol=1e-12)
    found = B.quenched(KEY, classifier, 0.1, inputs=50_000).annealed
    assert_within_errors(found.covariance, found.covariance_se, expected)


def test_an_nnx_classifier_runs_in_evaluation_mode():
    try:
        from flax import nnx
    except (ImportError, AttributeError):
        pytest.skip("this Flax cannot import NNX under this JAX")
    rngs = nnx.Rngs(0)
    linear, dropout = nnx.Linear(5, 1, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
    classifier = B.Classifier(nnx.Sequential(dropout, linear), n=5)
    assert_array_equal(classifier.table(), np.sign(linear(cube(5).astype(np.float32))[:, 0]))
    assert not dropout.deterministic


def test_a_callable_sees_the_present_value_of_what_it_closes_over():
    settings = {"inputs": 1}

    def function(x):
        return x[: settings["inputs"]].sum() > 0

    for settings["inputs"] in 1, 5:
        table = majority(cube(5)[:, : settings["inputs"]])
        assert_array_equal(B.truth_table(function, 5), table)
        found = B.annealed(KEY, function, 0.2, n=5)
        assert_within_errors(found.covariance, found.covariance_se, sensitivity(table, eps=0.2)[0])


def test_a_callable_sees_the_present_value_of_a_large_array():
    net, held = B.DenseNet(10, 3), {}

    def function(x):
        return net.apply(held["weights"], x)

    for held["weights"] in jax.vmap(net.draw)(jax.random.split(KEY, 3)):
        assert_array_equal(B.truth_table(function, 10), function(cube(10)))


def test_a_callable_keeps_its_dtypes_where_the_estimators_use_float64():
    def function(x):
        sums = jax.lax.conv(x[None, None], jax.random.normal(KEY, (1, 1, 3)), (1,), "VALID")
        count = jax.lax.fori_loop(
            0, 4, lambda i, count: count + jnp.where(sums[0, 0, i] > 1, 1, 0), 0
        )
        return jax.lax.cond(count == 1, lambda: x[0] > 0, lambda: count > 0)

    expected = sensitivity(B.truth_table(function, 6), eps=0.1)[0]
    assert_allclose(B.exact(function, 0.1, n=6).covariance, expected, atol=1e-12)
    found = B.annealed(KEY, B.DenseNet(6, 1, 0.5, function), 0.1)
    truth = B.exact(B.DenseNet(6, 1, 0.5, function), 0.1).covariance
    assert_within_errors(found.covariance, found.covariance_se, truth)


def test_checkpoints_share_one_program_and_can_be_mapped(compilations):
    module, x = nn.Dense(2), cube(4).astype(np.float32)
    checkpoints = jax.vmap(module.init, (0, None))(jax.random.split(KEY), x)
    first, second = (jax.tree.map(lambda leaf, i=i: leaf[i], checkpoints) for i in range(2))
    B.annealed(KEY, B.Classifier(module, first, 4), 0.1, 100)
    compilations.clear()
    B.annealed(KEY, B.Classifier(module, second, 4), 0.1, 100)
    assert not compilations
    tables = jax.vmap(lambda variables: B.Classifier(module, variables, 4).table())(checkpoints)
    assert_array_equal(tables[1], B.Classifier(module, second, 4).table())


def frozen(key, shape=(5,)):
    return np.random.default_rng().standard_normal(shape)


def logarithms(key, shape):
    return jnp.log(jax.random.normal(key, shape))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: B.annealed(KEY, B.RandomFunction(5, frozen, lambda w, x: w @ x > 0), 0.1),
            "freeze",
        ),
        (lambda: B.annealed(KEY, B.ConvNet(2, filters=frozen), 0.1), "freeze"),
        (lambda: B.annealed(KEY, B.ConvNet(2, filters=logarithms), 0.1), "not finite"),
        (lambda: B.DenseNet(2, 1, head=jnp.sum).apply(np.ones((1, 2, 2)), [1, 1]), "or a bool"),
        (lambda: B.ConvNet(range(500), width=range(1, 500)), "limit is 10,000"),
        (lambda: B.DenseNet(0, 1), "n must be a whole number from 1"),
        (lambda: B.DenseNet(8, 2.5), "depth must be a whole number"),
        (lambda: B.DenseNet(8, -1), "depth"),
        (lambda: B.DenseNet(10**30, 1), "n must be"),
        (lambda: B.DenseNet(8, 1, rho=1.1), "rho must be from 0 to 1"),
        (lambda: B.DenseNet(8, 1, rho=np.nan), "rho"),
        (lambda: B.DenseNet(8, 1, head="majority"), "such as Majority"),
        (lambda: B.DenseNet(8, 1, head=B.IteratedMajority()), "power of 3"),
        (lambda: B.DenseNet(10**6, 100).draw(KEY), "at most"),
        (lambda: B.DenseNet(8, [1, 2]).draw(KEY), "grid"),
        (lambda: B.DenseNet(2, 1).apply(np.ones((1, 2, 2)), [1, 1, 1]), r"\[..., 2\]"),
        (lambda: B.DenseNet(2, 1).apply(np.ones((5, 1, 2, 2)), [1, 1]), "vmap"),
        (lambda: B.ConvNet(100, stride=2), "limit of 16,777,216 inputs"),
        (lambda: B.ConvNet([2, 10**9], stride=2), "limit"),
        (lambda: B.ConvNet(10**6), "gates"),
        (lambda: B.ConvNet(2, filter_size=4), "odd"),
        (lambda: B.ConvNet(2, filters="normal"), "one of"),
        (lambda: B.ConvNet(2, filters=lambda key, shape: jnp.ones(5)).draw(KEY), "shape"),
        (lambda: B.ConvNet(3, stride=2, width=12), "multiple of 2\\*\\*3"),
        (lambda: B.ConvNet(3, head=B.Majority()), "Give a width"),
        (lambda: B.Classifier(lambda p, x: x, n=3), "positive="),
        (lambda: B.Classifier(lambda p, x: nn.sigmoid(x[:, 0]), n=3), "threshold=0.5"),
        (lambda: B.Classifier(nn.Dense(2), n=3), "needs params"),
        (lambda: B.annealed(KEY, nn.Dense(2), 0.1, n=3), "Classifier"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
