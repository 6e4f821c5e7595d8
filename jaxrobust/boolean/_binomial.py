"""Binomial probabilities and draws, in float64."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.stats
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrobust.boolean._words import random_uniform, stored_words

# Beyond this many standard deviations, plus three times as many counts, lies no mass that matters.
_REACH = 12
_TINY = 1e-300
# Rejection is valid from this mean. Below it, more than 64 successes have a chance under 1e-30.
_LEAST_MEAN_TO_REJECT, _MOST_BY_INVERSION = 10, 64
# A round of rejection fails with a chance below 0.3.
_MOST_ROUNDS = 64


def binomial_pmf(n: int, p: np.ndarray) -> np.ndarray:
    """Give the law of Bin(n, p) for each p, ``[len(p), n + 1]``."""
    counts, p = np.broadcast_arrays(np.arange(n + 1), np.where(p < _TINY, 0, p)[:, None])
    near = np.abs(counts - n * p[:, :1]) <= _REACH * (np.sqrt(n * p[:, :1] * (1 - p[:, :1])) + 3)
    pmf = np.zeros(counts.shape)
    pmf[near] = scipy.stats.binom.pmf(counts[near], n, p[near])
    return pmf


def sample_binomial(key: Array, trials: ArrayLike, p: Array) -> Array:
    """Draw from Bin(trials, p), in the shape of ``p``.

    ``jax.random.binomial`` cuts its Stirling correction off at 9, which distorts the law by up to
    a part in a thousand near a mean of 10. Long runs here resolve that.
    """
    trials, rarer = jnp.broadcast_to(trials, p.shape).astype(p.dtype), jnp.minimum(p, 1 - p)
    few = trials * rarer < _LEAST_MEAN_TO_REJECT
    inversion_key, rejection_key = jax.random.split(key)
    inverted = _by_inversion(inversion_key, trials, jnp.where(few, rarer, 0))
    counts = _by_rejection(rejection_key, trials, rarer, _Draws(inverted, few, jnp.int32(0)))
    return jnp.where(p > 0.5, trials - counts, counts)


class _Search(NamedTuple):
    counts: Array
    left: Array  # The uniform draw, less the mass up to ``reached``.
    mass: Array
    reached: Array


def _by_inversion(key: Array, trials: Array, p: Array) -> Array:
    odds, first = p / (1 - p), jnp.exp(trials * jnp.log1p(-p))

    def unfinished(search: _Search) -> Array:
        return (search.left > 0).any() & (search.reached < _MOST_BY_INVERSION)

    def advance(search: _Search) -> _Search:
        counts, left, mass, reached = search
        for _ in range(4):  # Several steps a round share the loop's overhead.
            counts += (left > 0).astype(p.dtype)
            mass *= odds * jnp.maximum(trials - reached, 0) * (1 / (reached + 1))
            left, reached = left - mass, reached + 1
        return _Search(counts, left, mass, reached)

    start = _Search(0 * p, random_uniform(key, p.shape) - first, first, jnp.zeros((), p.dtype))
    return jnp.minimum(lax.while_loop(unfinished, advance, start).counts, trials)


class _Draws(NamedTuple):
    counts: Array
    done: Array
    rounds: Array


def _log_factorial(k: Array) -> Array:
    """Stirling's series, exact to 1e-12, with a table below 10."""
    x = k + 1
    tail = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * x**2)) / x**2) / x**2) / x
    series = (x - 0.5) * jnp.log(x) - x + np.log(2 * np.pi).item() / 2 + tail
    for small in range(10):
        series = jnp.where(k == small, math.lgamma(small + 1), series)
    return series


def _by_rejection(key: Array, n: Array, p: Array, start: _Draws) -> Array:
    """Transformed rejection: algorithm BTRS of Hörmann (1993), without its squeeze."""
    deviation, mode = jnp.sqrt(n * p * (1 - p)), jnp.floor((n + 1) * p)
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    alpha, log_odds = (2.83 + 5.1 / b) * deviation, jnp.log(p / (1 - p))
    at_mode = _log_factorial(mode) + _log_factorial(n - mode)

    def unfinished(draws: _Draws) -> Array:
        return ~draws.done.all() & (draws.rounds < _MOST_ROUNDS)

    def propose(draws: _Draws) -> _Draws:
        words = stored_words(key, p.shape, draws.rounds)
        u, v = ((word.astype(p.dtype) + 0.5) * 2.0**-32 for word in words)
        edge = 0.5 - abs(u - 0.5)
        k = jnp.floor((2 * a / edge + b) * (u - 0.5) + n * p + 0.5)
        log_ratio = at_mode - _log_factorial(k) - _log_factorial(n - k) + (k - mode) * log_odds
        accepted = (k >= 0) & (k <= n) & (v * alpha <= (a / edge**2 + b) * jnp.exp(log_ratio))
        counts = jnp.where(draws.done, draws.counts, k)
        return _Draws(counts, draws.done | accepted, draws.rounds + 1)

    return lax.while_loop(unfinished, propose, start).counts
