"""Runs that are stopped, and go on."""

import errno
import multiprocessing
import resource
import signal
import time
from unittest import mock

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_array_equal

import jaxrobust as jrb
from jaxrobust import _identity, deep, noisy
from jaxrobust import boolean as B
from jaxrobust.boolean._runner import Runner
from jaxrobust.deep import _programs
from tests.storage import victim
from tests.storage.victim import X, Y

KEY, NET = jax.random.key(0), B.DenseNet(30, 2)
MODEL = deep.MLP(3, hidden=(8,))


def stored(folder):
    return sorted(folder.glob("*.jrb"))


def assert_identical(found, expected):
    if isinstance(found, deep.Fitted):
        pair = ((one.params, one.history, one.epoch, one.diverged) for one in (found, expected))
        jax.tree.map(assert_array_equal, *pair)
    else:
        assert found == expected


@pytest.mark.parametrize("name", ["annealed", "quenched", "fit"])
@pytest.mark.optimized
def test_a_killed_run_ends_as_an_unbroken_one_does(name, tmp_path):
    folder, rng = tmp_path / "run", np.random.default_rng(0)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["jaxrobust.boolean", "jaxrobust.noisy"])
    for fatal_write in 0, 3, 0:
        before = stored(folder)
        process = context.Process(target=victim.main, args=(name, folder, fatal_write))
        process.start()
        if not fatal_write:
            while stored(folder) == before and process.is_alive():
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert stored(folder) > before
        assert list(folder.glob("*.partial")) or not fatal_write
    last = stored(folder)[-1]
    assert_identical(victim.run(name, folder), victim.run(name))
    assert stored(folder)[-1] > last
    assert len(list(folder.iterdir())) == 2


def test_finished_work_is_not_done_again(tmp_path, monkeypatch):
    def both():
        found = B.annealed(KEY, NET, 0.1, 5000, checkpoint=tmp_path / "a")
        options = {"validation": 0.2, "patience": 1, "optimizer": deep.CosineAdam([0.3, 0.5])}
        return found, deep.fit(MODEL, X, Y, **options, checkpoint=tmp_path / "b")

    first = both()
    monkeypatch.setattr(Runner, "count", None)
    monkeypatch.setattr(deep._loop.Loop, "_send", None)
    for pair in zip(both(), first, strict=True):
        assert_identical(*pair)
    assert jrb.load(tmp_path / "a") == first[0]
    with pytest.raises(ValueError, match="Pass its folder to fit"):
        jrb.load(tmp_path / "b")


def test_the_length_of_a_call_changes_no_figure(monkeypatch):
    long = deep.fit(MODEL, X, Y, epochs=2, batch_size=16)
    monkeypatch.setattr(deep._loop, "_CALL_SECONDS", 0)
    assert_identical(deep.fit(MODEL, X, Y, epochs=2, batch_size=16), long)


def test_short_epochs_share_a_call_even_where_a_run_diverges_within_it(monkeypatch):
    def run():
        with pytest.warns(deep.DivergenceWarning, match="1 of 2"):
            return deep.fit(deep.MLP(1, hidden=()), X, X[:, 0], **options)

    options = {"epochs": 70, "batch_size": 200, "optimizer": optax.sgd(0.5), "seed": [0, 1]}
    options["plugins"] = deep.WeightPenalty(jrb.penalties.Ridge(), [0, 3.4])
    monkeypatch.setattr(deep._loop, "_CALL_SECONDS", 1e6)
    with mock.patch.object(_programs, "train", wraps=_programs.train) as train:
        long = run()
    assert 4 < long.epoch[1] < 60
    assert max(call.args[5].taken for call in train.call_args_list) == 16
    monkeypatch.setattr(deep._loop, "_CALL_SECONDS", 0)
    assert_identical(run(), long)


def test_an_nnx_module_resumes_with_its_random_streams(tmp_path, monkeypatch):
    nnx = pytest.importorskip("flax.nnx", exc_type=(ImportError, AttributeError, TypeError))
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Dropout(0.3, rngs=rngs), nnx.Linear(5, 3, rngs=rngs))
    with monkeypatch.context() as patch, pytest.raises(TypeError):  # noqa: PT012
        patch.setattr(deep._watch.Watch, "record", None)
        deep.fit(model, X, Y, epochs=2, checkpoint=tmp_path)
    found, expected = (deep.fit(model, X, Y, epochs=2, checkpoint=at) for at in (tmp_path, None))
    assert_array_equal(found.outputs(X), expected.outputs(X))


@pytest.mark.parametrize("door", [B.annealed, B.quenched])
def test_more_draws_extend_a_result_or_a_checkpoint(door, tmp_path):
    whole, part = (
        door(KEY, NET, [0.1, 0.2], 301),
        door(KEY, NET, [0.1, 0.2], 77, checkpoint=tmp_path),
    )
    assert door(KEY, NET, [0.1, 0.2], 301, extend=part) == whole
    assert door(KEY, NET, [0.1, 0.2], 301, checkpoint=tmp_path) == whole
    assert part.draws == 77
    with pytest.raises(ValueError, match="draws is 100, but the earlier run has made 301"):
        door(KEY, NET, [0.1, 0.2], 100, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="key holds other values"):
        door(jax.random.key(1), NET, [0.1, 0.2], 301, extend=part)


def test_merging_pools_the_draws_of_different_keys():
    other = jax.random.key(1)
    a, b = B.annealed(KEY, NET, 0.1, 3000), B.annealed(other, NET, 0.1, 1000, method="direct")
    merged = B.merge(a, b)
    assert (merged.draws, merged.method) == (4000, "chain and direct")
    assert merged.flip_probability == pytest.approx(
        (3 * a.flip_probability + b.flip_probability) / 4
    )
    assert merged.covariance_se < a.covariance_se
    c, d = B.quenched(KEY, NET, 0.1, 5), B.quenched(other, NET, 0.1, 3)
    assert_array_equal(B.merge(c, d).covariance, np.append(c.covariance, d.covariance))
    assert [B.merge(c, d).key(i) for i in (4, 5, 7)] == [c.key(4), d.key(0), d.key(2)]
    for bad, error, message in [
        ((merged, a), ValueError, "one key"),
        ((a, B.annealed(other, NET, 0.2, 9)), ValueError, r"eps=0.2 in result 1"),
        ((a, d), ValueError, "quenched in result 1 and annealed in result 0"),
        ((c.annealed, d.annealed), TypeError, "what annealed or quenched returned"),
    ]:
        with pytest.raises(error, match=message):
            B.merge(*bad)
    with pytest.raises(TypeError, match="from one key"):
        B.annealed(KEY, NET, 0.1, 5000, extend=merged)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"key": jax.random.key(1)}, "key holds other values"),
        ({"eps": 0.2}, "eps=0.2 now and eps=0.1 in the checkpoint"),
        ({"model": B.DenseNet(30, 3)}, "model is DenseNet.*depth=3.* now and .*depth=2"),
        ({"inputs": 64}, "inputs is 64 now and 32 in"),
        ({"method": "bfloat16"}, "method is 'bfloat16' now"),
    ],
)
def test_other_draws_are_refused_by_name(change, message, tmp_path):
    call = {"key": KEY, "model": NET, "eps": 0.1, "draws": 2, "inputs": 32, "checkpoint": tmp_path}
    B.quenched(**call)
    with pytest.raises(ValueError, match=message):
        B.quenched(**call | change)


def test_a_changed_function_is_refused(tmp_path):
    def call(level):
        return B.annealed(KEY, lambda x: x.sum() > level, 0.1, 9, n=5, checkpoint=tmp_path)

    assert call(0) == call(0)
    with pytest.raises(ValueError, match="model differs in its code"):
        call(2)


@pytest.mark.parametrize("depth", [0, 1])
def test_each_function_of_a_list_counts(depth, tmp_path):
    f, g = (B.DenseNet(3, depth, head=head) for head in (lambda x: x[0], lambda x: x.prod()))
    B.annealed(KEY, [f, g, f], 0.1, 9, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="model differs in its code"):
        B.annealed(KEY, [f, g, g], 0.1, 9, checkpoint=tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    call = {"model": MODEL, "X": X, "y": Y, "epochs": 1, "optimizer": optax.adam(1e-3)}
    call |= {"plugins": noisy.ROW(2), "loss": lambda z, y: 2 * z.sum(1) ** 2}
    deep.fit(**(call := call | {"checkpoint": tmp_path_factory.mktemp("fit")}))
    return call


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 2}, "epochs is 2 now and 1 in the checkpoint"),
        ({"X": X + np.eye(400, 5, -395)}, "X holds other values"),
        ({"y": Y[::-1]}, "y holds other values"),
        ({"model": deep.MLP(3, hidden=(8,), dropout=0.5)}, "model is .*dropout = 0.5"),
        ({"plugins": noisy.ROW(3)}, r"plugins is \[ROW\(alpha=3"),
        ({"optimizer": optax.adam(2e-3)}, "optimizer or a plugin differs"),
        ({"loss": lambda z, y: 3 * z.sum(1) ** 2}, "loss differs"),
        ({"seed": 1}, "seed is 1 now"),
        ({"batch_size": 64}, "batch_size is 64 now"),
        ({"sample_weight": np.arange(400)}, "sample_weight holds"),
        ({"validation": (X, Y)}, "validation is given now"),
    ],
)
def test_other_training_is_refused_by_name(trained, change, message):
    with pytest.raises(ValueError, match=message):
        deep.fit(**trained | change)


def test_what_changes_no_result_may_differ(trained, monkeypatch):
    same = {"stream": True, "plugins": [noisy.ROW(2.0)], "optimizer": optax.adam(1e-3)}
    expected = deep.fit(**trained | same | {"X": X.tolist()})
    monkeypatch.setattr(_identity, "_versions", lambda: "jax 99")
    monkeypatch.setattr(_programs, "row_losses", lambda *given: 1.0 * given[2][0].astype(float))
    with pytest.warns(UserWarning, match="cannot be compared: it runs with jax 99"):
        assert_identical(deep.fit(**trained), expected)


def test_a_full_disk_loses_no_checkpoint(tmp_path):
    first = B.quenched(KEY, NET, 0.1, 50, checkpoint=tmp_path)
    files = {file: file.read_bytes() for file in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Could not write .* stored before is intact") as caught:
            B.quenched(KEY, NET, 0.1, 99, checkpoint=tmp_path)
        with pytest.raises(OSError, match="Could not write"):
            jrb.save(max(files), first)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == files
    assert B.quenched(KEY, NET, 0.1, 99, checkpoint=tmp_path) == B.quenched(KEY, NET, 0.1, 99)


@pytest.mark.parametrize("length", [0, 5, 30, -1])
def test_a_truncated_checkpoint_names_the_one_before(length, tmp_path):
    for draws in 50, 70:
        B.annealed(KEY, NET, 0.1, draws, checkpoint=tmp_path)
    earlier, last = stored(tmp_path)
    last.write_bytes(last.read_bytes()[:length])
    with pytest.raises(ValueError, match=f"{last.name} is cut short.*intact .*{earlier.name}"):
        B.annealed(KEY, NET, 0.1, 99, checkpoint=tmp_path)
    last.unlink()
    assert B.annealed(KEY, NET, 0.1, 99, checkpoint=tmp_path) == B.annealed(KEY, NET, 0.1, 99)


def test_a_folder_keeps_its_other_files_and_bad_places_are_refused(tmp_path):
    (mine := tmp_path / "checkpoint-notes.jrb").write_text("mine")
    for draws in 5, 6, 7:
        B.annealed(KEY, NET, 0.1, draws, checkpoint=tmp_path)
    assert mine.read_text() == "mine"
    for bad, error in (mine, NotADirectoryError), (True, TypeError), ("gs://a/b", ValueError):
        with pytest.raises(error, match="checkpoint must be"):
            B.annealed(KEY, NET, 0.1, checkpoint=bad)
