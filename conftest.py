"""Settings for all tests, the examples in docstrings and docs included."""

import gc
import os
import pathlib
import sys
import time

import jax
import matplotlib
import numpy as np
import pytest
from hypothesis import settings

from jaxrobust._compat import enable_x64

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The workers share a GPU.
gc.set_threshold(100_000, 20, 100)  # Tracing makes many objects, and collecting them is slow.
matplotlib.use("Agg")
np.set_printoptions(precision=4)  # The examples must not depend on float32's last digit.
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
NEXT_COUNT = pytest.StashKey[float]()


def pytest_addoption(parser):
    text = "compile as users do, with all of XLA's optimisations, which takes twice as long"
    parser.addoption("--optimize", action="store_true", help=text)


def pytest_configure(config):
    """Most tests spend their time compiling. The processes that they start inherit this too."""
    config.addinivalue_line("markers", "optimized: it spends its time running, not compiling")
    if config.getoption("optimize"):
        return
    # Threads that wait for each other are slow while other workers have the cores.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if hasattr(config, "workerinput") and sys.platform == "linux":
        cores, worker = sorted(os.sched_getaffinity(0)), config.workerinput
        own = cores[int(worker["workerid"][2:]) % len(cores) :: worker["workercount"]]
        os.sched_setaffinity(0, own)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    jax.config.update("jax_disable_most_optimizations", True)
    # The workers fill the cores, so splitting a program among threads only adds work.
    flags = [os.environ.get("XLA_FLAGS", ""), "--xla_cpu_parallel_codegen_split_count=1"]
    flags.append("--xla_backend_optimization_level=1")  # For tests that are marked `optimized`.
    if jax.__version_info__ < (0, 11):  # The older code generator, which is quicker, then goes.
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join(flags)


@pytest.fixture(autouse=True)
def optimize(request, monkeypatch):
    """A function that has the rest of a test optimised. A marked test starts with it."""

    def turn_on():
        monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
        jax.config.update("jax_disable_most_optimizations", False)

    before = jax.config.read("jax_disable_most_optimizations")
    if request.node.get_closest_marker("optimized"):
        turn_on()
    yield turn_on
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(autouse=True)
def room_for_programs(pytestconfig):
    """Drop compiled programs before they use up the 65,530 memory maps that Linux allows."""
    maps = pathlib.Path("/proc/self/maps")
    # Counting them takes longer than many a test does.
    if maps.exists() and time.monotonic() > pytestconfig.stash.get(NEXT_COUNT, 0):
        pytestconfig.stash[NEXT_COUNT] = time.monotonic() + 3
        if maps.read_bytes().count(b"\n") > 45_000:
            jax.clear_caches()
            gc.collect()


@pytest.fixture
def x64():
    with enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry for each program that XLA compiles during the test."""
    events, active = [], [True]

    def record(event, duration, **_):
        if active and event == "/jax/core/compile/backend_compile_duration":
            events.append(duration)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    active.clear()
