"""Keeps BLAS to one thread for a while.

Its threads spin as they wait for each other. When other work has the cores, that makes a run of
small factorisations thirty times slower.
"""

import importlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock, _limit, _holders = threading.Lock(), ExitStack(), [0]


@cache
def _libraries() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # JAX uses its LAPACK, but loads it late.
    return ThreadpoolController()


@contextmanager
def one_blas_thread(wanted: bool = True) -> Iterator[None]:
    """Hold the limit, which is the whole process's, until the last thread that wants it leaves."""
    with _lock:
        if wanted and not _holders[0]:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _holders[0] += wanted
    try:
        yield
    finally:
        with _lock:
            _holders[0] -= wanted
            if not _holders[0]:
                _limit.close()
