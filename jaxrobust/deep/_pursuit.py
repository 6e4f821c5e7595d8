"""Sparse codes by orthogonal matching pursuit, for many signals at once."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._checks import as_count, require_finite
from jaxrobust._precision import matmul
from jaxrobust._tables import as_dense
from jaxrobust.losses._arguments import as_floats

# A signal is done once no atom's share of it is above so many roundings, or once the chosen atoms
# leave no more than that of the next one's square.
_ROUNDINGS = 8
# Signals go in blocks whose factors have about this many entries, so that they stay in a cache.
_BLOCK_ENTRIES = 2**18


class _Pursuit(NamedTuple):
    """One signal's progress, in an orthonormal basis of the atoms that it has chosen."""

    alignments: Array  # Each atom's product with the residual.
    chosen: Array
    shares: Array  # [k, atoms]: each atom's coordinates in the basis, or 0 once the signal is done.


def _unit_rows(rows: Array) -> tuple[Array, Array]:
    """Give rows of length 1 or 0, and what they were divided by. No square overflows."""
    top = jnp.abs(rows).max(-1, keepdims=True)
    blank = (top == 0).astype(rows.dtype)
    top += blank
    lengths = top * jnp.sqrt(jnp.square(rows / top).sum(-1, keepdims=True) + blank)
    return rows / lengths, lengths


def _code(atoms: Array, gram: Array | None, k: int, signal: Array) -> Array:
    """Choose atoms by their products alone, so that a step's cost is free of their length."""
    least = _ROUNDINGS * jnp.finfo(signal.dtype).eps

    def products(vector: Array) -> Array:
        return matmul(vector[None], atoms.T)[0]

    def choose(number: Array, state: _Pursuit) -> _Pursuit:
        best = jnp.abs(state.alignments).argmax().astype(jnp.int32)
        new = products(atoms[best]) if gram is None else gram[best]
        new -= (state.shares[:, best, None] * state.shares).sum(0)
        useful = (jnp.abs(state.alignments[best]) > least) & (new[best] > least)
        gain = jnp.where(useful, lax.rsqrt(jnp.where(useful, new[best], 1)), 0)
        return _Pursuit(
            state.alignments - state.alignments[best] * gain**2 * new,
            state.chosen.at[number].set(best),
            state.shares.at[number].set(gain * new),
        )

    zeros = partial(jnp.zeros, dtype=signal.dtype)
    first = _Pursuit(products(signal), jnp.zeros(k, jnp.int32), zeros((k, len(atoms))))
    _, chosen, shares = lax.fori_loop(0, k, choose, first)
    used = (factor := shares[:, chosen]).diagonal() > 0
    factor = jnp.where(used[None], factor, jnp.eye(k, dtype=signal.dtype))

    def solve(alignments: Array) -> Array:
        return jax.scipy.linalg.cho_solve((factor, False), jnp.where(used, alignments, 0))

    # The normal equations lose digits, which a second solve on the true residual wins back.
    values, own = solve(first.alignments[chosen]), atoms[chosen]
    values += solve((own * (signal - (values[:, None] * own).sum(0))[None]).sum(1))
    return zeros(len(atoms)).at[chosen].add(values)


@partial(jax.jit, static_argnames="k")
def _pursue(signals: Array, dictionary: Array, k: int) -> Array:
    (signals, sizes), (atoms, lengths) = _unit_rows(signals), _unit_rows(dictionary)
    # The Gram matrix is kept only if it is no larger than the codes.
    gram = matmul(atoms, atoms.T) if len(atoms) <= len(signals) else None
    block = max(32, _BLOCK_ENTRIES // (k * len(atoms)))
    return lax.map(partial(_code, atoms, gram, k), signals, batch_size=block) * sizes / lengths.T


def matching_pursuit(signals: Any, dictionary: Any, k: int) -> Array:
    """Give codes with at most k atoms each, such that ``codes @ dictionary`` is near the signals.

    Each step adds the atom that is most aligned with the residual, and refits all chosen ones by
    least squares (Pati et al., 1993). A signal that fewer atoms explain gets no more. Nor does one
    whose next atom is within 1e-3 of the span of its others, or in 64 bits within 4e-8.

    Args:
        signals: ``[..., d]``.
        dictionary: ``[atoms, d]``. The atoms need not have length 1.
        k: The most atoms in a code.

    >>> print(matching_pursuit([3.0, 0.1, -2.0], jnp.eye(3), k=2))
    [ 3.  0. -2.]
    """
    signals = as_floats(as_dense("signals", signals))
    dictionary = jnp.asarray(as_dense("dictionary", dictionary), signals.dtype)
    if dictionary.ndim != 2 or not dictionary.size or signals.shape[-1:] != dictionary.shape[1:]:
        raise ValueError(
            f"signals must be [..., d] and dictionary [atoms, d], but their shapes are "
            f"{list(signals.shape)} and {list(dictionary.shape)}."
        )
    k, rows = as_count("k", k, 1, len(dictionary)), signals.reshape(-1, dictionary.shape[1])
    require_finite("signals", rows)
    require_finite("dictionary", dictionary)
    codes = _pursue(rows, dictionary, min(k, dictionary.shape[1]))
    return codes.reshape(*signals.shape[:-1], len(dictionary))
