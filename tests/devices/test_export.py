"""Every kernel lowers for NVIDIA GPUs and for TPUs, with no call back to the host."""

import re
from functools import partial

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrobust import _platform, deep, linear, losses, noisy, optim
from jaxrobust import boolean as B
from jaxrobust import penalties as P
from jaxrobust.boolean import _quadrature, _runner
from jaxrobust.deep import _programs
from jaxrobust.linear import _engine, _jobs, _task
from jaxrobust.noisy import _reweight

PLATFORMS = "cuda", "tpu"
KEY, RNG = jax.random.key(0), np.random.default_rng(0)
X, IMAGES = RNG.normal(size=(80, 70)).astype("f4"), np.ones((4, 6, 6), "f4")
Y, LABELS, LOGITS, TABLE = X[:, 0], np.arange(80, dtype="i4") % 3, X[:, :3], np.ones(16, "f4")
MATRIX, PARAMS = np.eye(3, dtype="f4"), {"kernel": LOGITS, "bias": LOGITS[0]}
DROPPING, EWL = deep.MLP(3, (4,), dropout=0.5), P.EWL(gamma=2.0)


def lowered(function, *arguments, **options):
    """Give the text of a jitted function's program, which holds both platforms' code."""
    text = jax.export.export(function, platforms=PLATFORMS)(*arguments, **options).mlir_module()
    assert not re.search(r"custom_call @\w*(callback|lapack)|stablehlo.send", text)
    return text


def step(optimizer):
    def update(params):
        with jax.numpy_dtype_promotion("standard"):  # optax's Adam fails under the strict rule.
            return optimizer.update(params, optimizer.init(params), params)

    return update, PARAMS


def squares(x):
    return jnp.square(x).reshape(len(x), -1).sum(1)


def path(family, X, y, **options):
    return (
        partial(linear.solve_path, family=family, fit_intercept=True, **options),
        X,
        y,
        EWL,
        Y[:2] ** 2,
    )


# Each is a function and its traced arguments.
KERNELS = {
    "forward_cross_entropy": (losses.forward_cross_entropy, LOGITS, LABELS, MATRIX),
    "generalized_cross_entropy": (losses.generalized_cross_entropy, LOGITS, LABELS),
    "nce_rce": (losses.nce_rce, LOGITS, LABELS),
    "symmetric_cross_entropy": (losses.symmetric_cross_entropy, LOGITS, LABELS),
    "quadratic_weights": (losses.quadratic_weights, Y, 1.0),
    "welsch": (losses.welsch, Y, Y),
    "row_init": (partial(losses.row_init, 3),),
    "row_loss": (jax.grad(partial(losses.row_loss, num_classes=3)), Y, LABELS, 1.0),
    "row_weights": (partial(losses.row_weights, num_classes=3), Y, LABELS, 1.0),
    "row_update": (lambda *given: losses.row_update(losses.row_init(3), *given), Y, LABELS, 1.0),
    "proximal": step(optim.proximal(0.1, EWL, 0.1)),
    "proximal_sgd": step(optim.proximal_sgd(0.1, EWL, 0.1, 0.9)),
    "proximal_adam": step(optim.proximal_adam(0.1, EWL, 0.1, groups="neurons")),
    "max_norm": step(optim.max_norm(1.0)),
    "norm_ball": step(optim.norm_ball(1.0, "l1")),
    "penalty_value": (optim.penalty_value, PARAMS, EWL, 0.1),
    "ridge_shrinkage": (optim.ridge_shrinkage, Y, 0.1),
    "equivalent_ridge": (optim.equivalent_ridge, Y, 0.1, 5),
    "stopping_shrinkage": (optim.stopping_shrinkage, Y, 0.1, 5),
    "ewl_min_gamma": (P.ewl_min_gamma, 0.1, 1.0),
    "ewr_max_lam": (P.ewr_max_lam, 1.0),
    "flip_labels": (noisy.flip_labels, KEY, LABELS, MATRIX),
    "influence": (
        lambda w, *rows: noisy.influence(lambda w, x: x @ w, w, rows, rows),
        *(MATRIX, LOGITS, LABELS),
    ),
    "activation_penalty": (deep.activation_penalty, X, 0.1),
    "add_noise": (deep.add_noise, KEY, PARAMS, 0.1),
    "bootstrap_counts": (lambda key: deep.bootstrap_counts(key, 9, 2), KEY),
    "consistency_loss": (deep.consistency_loss, LOGITS, LOGITS),
    "pseudo_label_loss": (deep.pseudo_label_loss, LOGITS, LOGITS),
    "encoder_tangents": (partial(deep.encoder_tangents, jnp.tanh, count=2), LOGITS),
    "fgsm": (partial(deep.fgsm, squares), X, 0.1),
    "pgd": (partial(deep.pgd, squares, norm="l2"), X, 0.1),
    "robust_accuracy": (partial(deep.robust_accuracy, jnp.tanh), LOGITS, LABELS, 0.1),
    "image_tangents": (deep.image_tangents, IMAGES),
    "matching_pursuit": (partial(deep.matching_pursuit, k=3), X, X),
    "mc_dropout": (lambda k, x: deep.mc_dropout(k, DROPPING, DROPPING.init(k, x), x), KEY, X),
    "mixup": (deep.mixup, KEY, X, LOGITS),
    "multitask_loss": (lambda y: deep.multitask_loss(y, y, {"a": losses.welsch}), {"a": Y}),
    "out_of_bag": (deep.out_of_bag, X, X),
    "random_flip": (deep.random_flip, KEY, IMAGES),
    "random_rotate": (deep.random_rotate, KEY, IMAGES),
    "random_shift": (deep.random_shift, KEY, IMAGES),
    "rotate": (deep.rotate, IMAGES, 10.0),
    "resample_labels": (partial(deep.resample_labels, num_classes=3), KEY, LABELS, 0.1),
    "tangent_distance": (deep.tangent_distance, X, X, X[:, None], X[:, None]),
    "tangent_penalty": (partial(deep.tangent_penalty, jnp.tanh), X, X[:, None]),
    "tying_penalty": (deep.tying_penalty, PARAMS, PARAMS, 0.1),
    "degree_weights": (B.degree_weights, TABLE),
    "fourier": (B.fourier, TABLE),
    "influences": (B.influences, TABLE),
    "noise_stability": (B.noise_stability, TABLE, 0.1),
    "threshold_curve": (B.threshold_curve, TABLE, 0.1),
    "truth_table": (partial(B.truth_table, B.Tribes(2), 4),),
    "solve": (jax.grad(lambda y: linear.solve(LOGITS, y, EWL, 0.1).coef.sum()), Y),
    "solve_path": path("gaussian", X, Y),
    "wide groups": path("gaussian", X[:9], Y[:9], groups=np.arange(70) // 2),
    "binomial": path("binomial", LOGITS, Y > 0),
    "multinomial": path("multinomial", LOGITS, MATRIX[LABELS]),
    "poisson": path("poisson", LOGITS, LABELS),
    "huber": path("huber", LOGITS, Y),
}
for pen in (
    *(EWL, P.EWR(2.0), P.MCP(), P.SCAD(), P.Bridge(0.5), P.ElasticNet(0.5), P.Lasso(), P.Ridge()),
    P.EntropyWeighted(P.ElasticNet(0.5), 2.0),
):
    KERNELS[repr(pen)] = lambda pen, z: (pen.value(z, 0.1), pen.prox(z, 0.1, 1.0)), pen, Y
for net in B.DenseNet(8, 2, 0.5), B.ConvNet(2, stride=2):
    KERNELS[repr(net)] = lambda net, key: net.apply(net.draw(key), jnp.ones(net.n)), net, KEY

# Front doors, and functions that compute on the host.
NO_KERNELS = """annealed quenched exact merge sampled_influences sampled_threshold_curve assess
bootstrap convex_penalty cross_validate fit_path simulate stability_selection audit co_teach fit
fit_linear noise_cancelling_alpha pairwise_noise symmetric_noise bag manifold_tangents default_mask
sparsity"""


def test_no_kernel_is_left_out():
    areas = B, deep, linear, losses, noisy, optim, P
    names = {n for area in areas for n in area.__all__ if not isinstance(getattr(area, n), type)}
    assert names - set(KERNELS) == set(NO_KERNELS.split())


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_lowers_without_float64(name):
    function, *arguments = KERNELS[name]
    assert "f64>" not in lowered(jax.jit(function), *arguments)


class Lowered(Exception):
    """Ends a front door once its program has been seen."""


@pytest.fixture
def program_of(monkeypatch):
    """Gives the lowered form of the first call that an accelerator's route makes to a program."""
    monkeypatch.setattr(_platform, "on_cpu", lambda array=None: False)
    monkeypatch.setattr(_jobs, "_ACCELERATOR_ENTRIES", 0)

    def catch(module, name, call):
        real = getattr(module, name)

        def lower(*arguments, **options):
            raise Lowered(lowered(real, *arguments, **options))

        monkeypatch.setattr(module, name, lower)
        with pytest.raises(Lowered) as caught:
            call()
        return caught.value.args[0]

    return catch


def train(**options):
    plugins = noisy.ROW(), deep.Mixup(), deep.Shift(), deep.Adversarial(0.1)
    model = deep.CNN2D(3, (4,), 0.1, True, channels=(2,))
    return deep.fit(model, IMAGES, LABELS[:4], plugins=plugins, **options)


PROGRAMS = {
    "table chain": lambda: B.annealed(KEY, B.DenseNet(64, 3), 0.1),
    "binomial chain": lambda: B.annealed(KEY, B.DenseNet(64, 3, 0.5, B.Majority()), 0.1),
    "packed": lambda: B.annealed(KEY, B.ConvNet(3), flips=2),
    "direct": lambda: B.quenched(KEY, B.DenseNet(64, 3), 0.1),
    "bfloat16": lambda: B.quenched(KEY, B.DenseNet(64, 3), 0.1, method="bfloat16"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_sampler_lowers(name, program_of):
    text = program_of(_runner, "count_blocks", PROGRAMS[name])
    # The one that needs float64 runs on a TPU's host.
    assert ("f64>" in text) == (name == "binomial chain")


@pytest.mark.parametrize(
    ("module", "name", "call"),
    [
        (_programs, "train", partial(train, seed=[0, 1], optimizer=deep.ProximalAdam(EWL, 0.1))),
        (_programs, "evaluate", lambda: deep.fit(DROPPING, X, LABELS, validation=0.2)),
        (_quadrature, "_strip_sums", lambda: B.exact(B.DenseNet(9, 2, 0.5), 0.1)),
        (_reweight, "_advance", lambda: noisy.fit_linear(LOGITS, LABELS, lam=0.1, alpha=1)),
    ],
)
def test_the_other_programs_lower(module, name, call, program_of):
    assert "func.func public @main" in program_of(module, name, call)


def assert_full_precision(text):
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)


@pytest.mark.parametrize("float64", [True, False])
def test_a_batch_of_paths_lowers_at_full_precision(float64, program_of, monkeypatch):
    monkeypatch.setattr(_platform, "has_float64", lambda: float64)
    text = program_of(_engine, "_run_abreast", lambda: linear.cross_validate(X, Y, folds=2))
    assert_full_precision(text)
    assert ("f64>" in text) == float64


@pytest.mark.parametrize(("family", "rows"), [("gaussian", 80), ("gaussian", 9), ("poisson", 80)])
def test_the_certificates_products_ask_for_full_precision(family, rows):
    problem = linear._problem.read_problem("", X[:rows], LABELS[:rows], EWL, family=family)
    whole = _jobs.Jobs(problem, "").whole

    @jax.jit
    def certify(loss, model, coef):
        task = _task.set_up(loss, model, EWL, None)[0]
        return _task.check(loss, task, task.ladder.lams, coef)

    coef = np.ones((100, len(whole.model.used)))
    assert_full_precision(lowered(certify, whole.loss, whole.model, coef))
    with pytest.raises(AssertionError):
        assert_full_precision(lowered(jax.jit(jnp.matmul), X, X.T))
