"""The runs that test_checkpoints.py kills. With a count, it dies halfway through that write."""

import itertools
import os
import signal

import jax
import numpy as np
import optax

import jaxrobust as jrb
from jaxrobust import boolean as B
from jaxrobust import deep, noisy

X = np.random.default_rng(0).normal(size=(400, 5))
Y = (X[:, 0] > 0) * 1 + (X[:, 1] > 1)
ADAM = optax.adam(1e-3)


def run(name, checkpoint=None):
    key, net = jax.random.key(2), B.DenseNet(30, 2)
    if name == "annealed":
        return B.annealed(key, net, [0.1, 0.2], target_se=2e-4, checkpoint=checkpoint)
    if name == "quenched":
        return B.quenched(key, net, 0.1, 4000, 512, checkpoint=checkpoint)
    model = deep.MLP(3, hidden=(8,), dropout=0.1, batch_norm=True)
    options = {"plugins": [noisy.ROW(), deep.Mixup()], "validation": 0.2, "patience": 50}
    options |= {"optimizer": ADAM, "batch_size": 1, "epochs": 60}
    return deep.fit(model, X, Y, **options, checkpoint=checkpoint)


def die_in_write(count):
    calls = itertools.count(1)

    def fsync(descriptor):
        if next(calls) == count:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = fsync


def main(name, folder, count):
    jax.config.update("jax_compilation_cache_dir", str(folder.with_name("cache")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if count:
        die_in_write(count)
    run(name, jrb.Checkpoint(folder, seconds=0))
