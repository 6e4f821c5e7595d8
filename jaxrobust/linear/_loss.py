"""What the engine needs from a loss, and least squares in its two forms.

Coefficients and directions lie along the last axis, so a stack of them is one matrix product.
"""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrobust._precision import matmul
from jaxrobust.linear._groups import UNCHECKED, Bend

if TYPE_CHECKING:
    from jaxrobust.linear._rows import Local

# A Newton system is packed into the smallest of these shares of the columns that holds its
# support. More shares waste fewer flops, and take longer to compile.
_PACKED_SHARES = (0.25, 0.5, 0.75)
# Below this size, packing costs as much as it saves.
_SMALLEST_PACKED = 16


def largest_gram(rows: int) -> int:
    """Give the most columns for which a product with XᵀX is cheaper than two with X."""
    return max(2 * rows, 256)


class Quadratic(Protocol):
    """The curvature of a loss on a working set: all that a descent sees of the loss."""

    @property
    def diagonal(self) -> Array:
        """The curvature along each column, or 1 where the column is zero."""

    def product(self, direction: Array) -> Array:
        """Multiply by the Hessian."""

    def solve(self, active: Array, shift: Bend, rhs: Array) -> Array:
        """Solve ``(Hessian + shift) x = rhs`` on the active columns, with 0 elsewhere.

        The answer holds NaN unless the system is positive definite.
        """


class Loss(Protocol):
    """A smooth loss of the coefficients, as a pytree."""

    @property
    def diagonal(self) -> Array:
        """The curvature along each column, or 1 where the column is zero."""

    @property
    def rank(self) -> int:
        """A bound on the Hessian's rank."""

    def gradient(self, coef: Array, columns: Array | None = None) -> Array:
        """Give the whole gradient at full precision, from the coefficients of these columns."""

    def on(self, columns: Array | None, rough: bool = False) -> "Quadratic | Local":
        """Restrict the loss to these columns (None for all); in float32 if ``rough``."""


class Gram(NamedTuple):
    """A Hessian held as a matrix."""

    matrix: Array
    diagonal: Array

    def product(self, direction: Array) -> Array:
        return matmul(self.matrix, direction.astype(self.matrix.dtype)).astype(direction.dtype)

    def solve(self, active: Array, shift: Bend, rhs: Array) -> Array:
        p = len(active)
        sizes = [int(share * p) for share in _PACKED_SHARES if share * p >= _SMALLEST_PACKED]
        rank = jnp.cumsum(active, dtype=jnp.int32)

        def packed(size: int) -> Array:
            slots = jnp.where(active, rank - 1, size)
            columns = jnp.zeros(size, jnp.int32).at[slots].set(lax.iota(jnp.int32, p), mode="drop")
            used = lax.iota(jnp.int32, size) < rank[-1]
            parts = jax.tree.map(lambda part: take(part, columns), (shift, rhs))
            x = _masked_solve(_submatrix(self.matrix, columns), used, *parts)
            return x.at[slots].get(mode="fill", fill_value=0)

        whole = partial(_masked_solve, self.matrix, active, shift, rhs)
        branch = sum((rank[-1] > size).astype(jnp.int32) for size in sizes)
        return lax.switch(branch, [*(partial(packed, size) for size in sizes), whole])


class Factored(NamedTuple):
    """The Hessian XᵀX/n held as X, for more columns than rows."""

    X: Array
    diagonal: Array

    def product(self, direction: Array) -> Array:
        return matmul(matmul(self.X, direction) / len(self.X), self.X)

    def solve(self, active: Array, shift: Bend, rhs: Array) -> Array:
        # Woodbury's identity leaves an n × n system. It divides by the shift, hence the floor.
        diagonal = self.diagonal if shift.ids is None else self.diagonal[shift.ids]
        floor = jnp.finfo(rhs.dtype).eps ** 0.4 * diagonal

        def invert(value: Array) -> Array:
            return jnp.where(
                active, jnp.where(value < 0, jnp.nan, 1 / jnp.maximum(value, floor)), 0
            )

        divide = shift.map(invert).times
        scaled = jax.vmap(divide)(self.X)
        system = matmul(scaled, self.X.T) + len(self.X) * jnp.eye(len(self.X), dtype=rhs.dtype)
        return divide(rhs) - matmul(_cholesky_solve(system, matmul(scaled, rhs)), scaled)


class GramLoss(NamedTuple):
    """Least squares from XᵀX/n and Xᵀy/n, for data with at least as many rows as columns."""

    gram: Array
    moments: Array
    diagonal: Array

    @property
    def rank(self) -> int:
        return len(self.gram)

    def gradient(self, coef: Array, columns: Array | None = None) -> Array:
        product = matmul(coef, take_rows(self.gram, columns))
        return product - jnp.broadcast_to(self.moments, product.shape)

    def on(self, columns: Array | None, rough: bool = False) -> Quadratic:
        gram = self.gram if columns is None else _submatrix(self.gram, columns)
        return Gram(gram.astype(jnp.float32) if rough else gram, take(self.diagonal, columns))


class DesignLoss(NamedTuple):
    """Least squares from X and y, for data with more columns than rows."""

    X: Array
    y: Array
    diagonal: Array

    @property
    def rank(self) -> int:
        return len(self.y)

    def gradient(self, coef: Array, columns: Array | None = None) -> Array:
        fitted = matmul(coef, take(self.X, columns).T)
        return matmul((fitted - jnp.broadcast_to(self.y, fitted.shape)) / len(self.y), self.X)

    def on(self, columns: Array | None, rough: bool = False) -> Quadratic:
        X, diagonal = take(self.X, columns), take(self.diagonal, columns)
        if X.shape[1] > largest_gram(len(X)):
            return Factored(X, diagonal)
        X = X.astype(jnp.float32) if rough else X
        return Gram(matmul(X.T, X) / len(X), diagonal)


def take(array: Array, columns: Array | None) -> Array:
    """Pick columns along the last axis; None picks all."""
    return array if columns is None else array.at[..., columns].get(mode="promise_in_bounds")


def take_rows(matrix: Array, rows: Array | None) -> Array:
    """Pick along the first axis; None picks all."""
    return matrix if rows is None else matrix.at[rows].get(**UNCHECKED)


def _submatrix(matrix: Array, columns: Array) -> Array:
    # One gather from the flat matrix is several times faster than one along each axis.
    columns = columns.astype(int)
    places = columns[:, None] * len(matrix) + columns[None]
    return take_rows(matrix.ravel(), places)


def _masked_solve(matrix: Array, active: Array, shift: Bend, rhs: Array) -> Array:
    weight = active.astype(rhs.dtype)
    padded = shift.map(lambda value: jnp.where(active, value, 1))
    if shift.ray is not None:
        padded = padded._replace(ray=shift.ray * weight)
    system = matrix * weight[None] * weight[:, None] + padded.matrix()
    return _cholesky_solve(system, jnp.where(active, rhs, 0))


def _cholesky_solve(matrix: Array, rhs: Array) -> Array:
    # LAPACK reads by columns, so the transpose of a symmetric matrix saves it a copy.
    factor = lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    substitute = partial(lax.linalg.triangular_solve, factor, left_side=True, lower=True)
    return substitute(substitute(rhs[:, None]), transpose_a=True)[:, 0]
