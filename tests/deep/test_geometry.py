"""Image moves, tangents and sparse codes, against SciPy and scikit-learn."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import ndimage, sparse
from sklearn.linear_model import orthogonal_mp

from jaxrobust import deep

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
IMAGE = RNG.uniform(size=(7, 9, 2)).astype(np.float32)
close = np.testing.assert_allclose


def assert_uniform_over(found, choices):
    matches = (np.asarray(found)[:, None] == np.array(choices)).reshape(
        len(found), len(choices), -1
    )
    counts, share = matches.all(-1).sum(0), 1 / len(choices)
    assert counts.sum() == len(found)
    close(counts, share * len(found), atol=4 * (share * (1 - share) * len(found)) ** 0.5)


def test_shifts_and_flips_are_uniform_over_scipys():
    batch, moves = np.tile(IMAGE, (900, 1, 1, 1)), itertools.product([-1, 0, 1], repeat=2)
    shifts = [ndimage.shift(IMAGE, (*move, 0), order=0, mode="nearest") for move in moves]
    assert_uniform_over(jax.jit(deep.random_shift)(KEY, batch, 1), shifts)
    assert_uniform_over(deep.random_shift(KEY, batch, 1, axes=-2), shifts[3:6])
    assert_uniform_over(deep.random_flip(KEY, batch), [IMAGE, IMAGE[:, ::-1]])
    flips = [np.flip(IMAGE, axes) for axes in ((), 0, 1, (0, 1))]
    assert_uniform_over(deep.random_flip(KEY, batch, (1, 2)), flips)


def test_rotation_is_scipys_with_channels_first_or_last():
    angles, batch = [-100.0, 0.0, 17.0], np.stack([IMAGE] * 3)
    wanted = np.stack(
        [ndimage.rotate(IMAGE, a, reshape=False, order=1, mode="nearest") for a in angles]
    )
    close(deep.rotate(batch, angles), wanted, atol=1e-5)
    close(
        deep.rotate(np.moveaxis(batch, 3, 1), angles, (2, 3)), np.moveaxis(wanted, 3, 1), atol=1e-5
    )


def test_random_angles_are_uniform():
    turned = np.asarray(deep.random_rotate(KEY, np.tile(np.arange(3), (2000, 3, 1)), 30, (1, 2)))
    angles = np.degrees(np.arcsin(turned[:, 0, 1] - 1))
    close(np.quantile(angles, [0, 0.25, 0.5, 0.75, 1]), [-30, -15, 0, 15, 30], atol=2.5)


def test_a_standardised_image_is_moved_as_the_raw_one():
    images = np.stack([IMAGE[..., 0], IMAGE[..., 1]]) * np.arange(1, 10) * 1e4
    model = lambda key, x: jnp.zeros(x.shape[1:]), lambda w, x: (x * w[None]).sum((1, 2))
    options = {"loss": lambda out, y: -out, "optimizer": optax.sgd(1.0), "epochs": 1}
    options |= {"sample_weight": [1, 0], "seed": range(100), "plugins": deep.Flip()}
    fitted = deep.fit(model, images, np.zeros(2), **options)
    choices = fitted.transform([images[0], images[0, :, ::-1]])
    nearest = abs(np.asarray(fitted.params)[:, None] - choices).max((2, 3))
    assert nearest.min(1).max() < 1e-4
    assert 30 < nearest.argmin(1).sum() < 70


def test_mixup_blends_two_different_rows_in_beta_shares():
    x, y = deep.mixup(KEY, np.arange(2000.0), np.eye(2000, dtype=np.float32), alpha=1.0)
    close(x, np.asarray(y) @ np.arange(2000), rtol=1e-5)
    assert np.median(np.count_nonzero(y, 1)) == np.count_nonzero(y, 1).max() == 2
    close(np.quantile(np.diag(y), [0, 0.5, 1]), [0.5, 0.75, 1], atol=0.025)
    with pytest.raises(TypeError, match="one_hot"):
        deep.mixup(KEY, np.ones(3), np.arange(3))


def test_image_tangents_are_the_derivatives_of_the_moves():
    down, right = np.mgrid[:40, :40] - 19.5

    def blob(down, right):
        return np.exp(-((down - 4) ** 2 + (right + 6) ** 2 / 2) / 50)

    small, turn = 1e-4, np.degrees(1e-4 / 20)
    moved = [blob(down - small, right), blob(down, right - small)]
    moved.append(ndimage.rotate(blob(down, right), turn, reshape=False, order=3, mode="nearest"))
    moved.append(blob(down / (1 + small / 20), right / (1 + small / 20)))
    found = deep.image_tangents(blob(down, right)[None], ["shift", "rotate", "zoom"])[0]
    wanted = (np.array(moved) - blob(down, right)) / small
    close(found[:, 2:-2, 2:-2], wanted[:, 2:-2, 2:-2], atol=0.004)


def test_the_tangent_penalty_is_the_squared_finite_difference(x64):
    x, tangents, w = RNG.normal(size=(5, 3)), RNG.normal(size=(5, 2, 3)), RNG.normal(size=(3, 4))
    slopes = (np.tanh((x[:, None] + 1e-7 * tangents) @ w) - np.tanh(x @ w)[:, None]) / 1e-7
    close(
        deep.tangent_penalty(lambda x: jnp.tanh(x @ w), x, tangents), (slopes**2).sum((1, 2)), 1e-5
    )


@pytest.mark.parametrize("sides", [(1, 1), (1, 0), (0, 1), (0, 0)])
def test_tangent_distance_is_a_least_squares_residual(sides):
    a, b = 1e3 + RNG.normal(size=(4, 3, 4)), 1e3 + RNG.normal(size=(5, 3, 4))
    near, far = RNG.normal(size=(4, 3, 3, 4)) * 1e3, RNG.normal(size=(5, 2, 3, 4))
    near[0, 1], near[1], far[0, 0], far[1, 1] = near[0, 0], 0, near[2, 0], 0

    def residual(i, j):
        basis = np.vstack([sides[0] * near[i] / 1e3, sides[1] * far[j] / abs(far[j]).max()])
        basis, gap = basis.reshape(5, -1).T, (a[i] - b[j]).ravel()
        return np.linalg.norm(gap - basis @ np.linalg.lstsq(basis, gap, 1e-6)[0])

    given = [part if side else None for part, side in zip((near, far), sides, strict=True)]
    wanted = np.vectorize(residual)(*np.ogrid[:4, :5])
    close(deep.tangent_distance(a, b, *given), wanted, atol=1e-3)


def test_encoder_tangents_are_the_jacobians_singular_vectors():
    x, w = RNG.normal(size=(3, 6)), RNG.normal(size=(6, 4)).astype(np.float32)
    w[:, 3] = w[:, 2]
    found = np.asarray(deep.encoder_tangents(lambda x: jnp.sin(x @ w), x, 4))
    wanted = np.linalg.svd(np.cos(x @ w)[..., None] * w.T)[2][:, :3]
    close(abs((found[:, :3] * wanted).sum(-1)), 1, atol=1e-3)
    assert not found[:, 3].any()


def test_an_autoencoders_tangents_follow_the_datas_plane():
    plane = np.linalg.qr(RNG.normal(size=(6, 2)))[0].T
    x = RNG.normal(size=(512, 2)) @ plane
    options = {"plugins": deep.InputNoise(0.2), "optimizer": deep.CosineAdam(0.02)}
    coder = deep.fit(deep.MLP(6, (2,), activation=jnp.tanh), x, x, **options)
    tangents = np.asarray(deep.manifold_tangents(coder, 2)(x[:5]))
    close(np.linalg.norm(tangents @ plane.T, axis=-1), 1, atol=1e-3)


@pytest.mark.parametrize(("atoms", "width", "k"), [(50, 20, 1), (50, 20, 6), (8, 30, 8)])
def test_matching_pursuit_is_scikit_learns(x64, atoms, width, k):
    signals, dictionary = RNG.normal(size=(40, width)), RNG.normal(size=(atoms, width))
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
    wanted, scales = (
        orthogonal_mp(dictionary.T, signals.T, n_nonzero_coefs=k).T,
        2.0 ** np.arange(atoms),
    )
    close(deep.matching_pursuit(signals, dictionary, k), wanted, atol=1e-10)
    close(
        np.asarray(deep.matching_pursuit(signals, dictionary * scales[:, None], k)) * scales,
        wanted,
        atol=1e-10,
    )


@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e25])
def test_matching_pursuit_stops_at_an_exact_code(scale):
    dictionary, codes = RNG.normal(size=(40, 100)), np.zeros((2, 3, 40))
    dictionary[-1], dictionary[-2] = 0, dictionary[-3]
    codes[0, :, 4], codes[0, 1, 9], codes[1, 0, :3] = 2, -1, 1
    found = (
        np.asarray(deep.matching_pursuit(scale * codes @ dictionary, dictionary, 10), float) / scale
    )
    close(found, codes, atol=1e-5)
    np.testing.assert_array_equal(found == 0, codes == 0)


@pytest.mark.filterwarnings("ignore:Orthogonal matching pursuit ended")
@pytest.mark.parametrize("width", [0.03, 0.3])
def test_matching_pursuit_is_sound_on_nearly_dependent_atoms(width):
    atoms = np.exp(-(((np.linspace(0, 1, 100) - np.linspace(0, 1, 200)[:, None]) / width) ** 2))
    atoms = np.float32(atoms / np.linalg.norm(atoms, axis=1, keepdims=True))
    walks = np.float32(np.random.default_rng(0).normal(size=(300, 100)).cumsum(1))
    codes = (
        deep.matching_pursuit(walks, atoms, 20),
        orthogonal_mp(atoms.T, walks.T, n_nonzero_coefs=20).T,
    )
    ours, peer = (np.square(np.asarray(one, float) @ atoms - walks).sum() for one in codes)
    assert ours < 1.1 * peer


def test_matching_pursuit_takes_sparse_matrices():
    signals, atoms = sparse.csr_array([[3.0, 0.1, -2.0]]), sparse.csc_matrix(2 * np.eye(3))
    close(deep.matching_pursuit(signals, atoms, 2), [[1.5, 0, -1]], atol=1e-6)
    with pytest.raises(ValueError, match=r"signals is sparse.*past the limit"):
        deep.matching_pursuit(sparse.coo_array((10**9, 3)), atoms, 2)


def test_matching_pursuit_refuses_bad_input():
    with pytest.raises(ValueError, match="row 1, column 0"):
        deep.matching_pursuit([[1, 2], [np.nan, 0]], np.eye(2), 1)
    with pytest.raises(ValueError, match=r"\[atoms, d\]"):
        deep.matching_pursuit(np.ones(3), np.ones((3, 5)), 1)
    with pytest.raises(ValueError, match="k must be"):
        deep.matching_pursuit(np.ones(2), np.eye(2), 3)
