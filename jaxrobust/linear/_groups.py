"""Groups of coefficients, which a penalty sees through their norm.

A group's value is held once for each of its members, so every array keeps one entry per column.
Without groups each operation reduces to its scalar form, and costs nothing extra.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

# For indices that are known to be in range. Checking them costs more than the gather does.
UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Groups(NamedTuple):
    """Each column's group, named by its first member, and that group's size. None is no groups."""

    ids: Array | None = None
    counts: Array | None = None

    @classmethod
    def of(cls, labels: Array | None, members: Array, bound: int, like: Array) -> "Groups":
        """Group the ``members`` by their labels, which are below ``bound``. Others stand alone."""
        if labels is None:
            return cls()
        places = lax.iota(jnp.int32, len(labels))
        firsts = jnp.full(bound, bound, jnp.int32).at[labels].min(jnp.where(members, places, bound))
        ids = jnp.where(members, firsts[labels], places)
        return cls(ids, cls(ids).total(jnp.ones(len(ids), like.dtype)))

    def within(self, columns: Array | None) -> "Groups":
        """Give the groups of a working set, which may hold only a part of one."""
        if self.ids is None or self.counts is None or columns is None:
            return self
        return self.of(self.ids[columns], jnp.bool_(True), len(self.ids), self.counts)

    def total(self, values: Array) -> Array:
        """Give each column its group's sum."""
        if self.ids is None:
            return values
        sums = jnp.zeros_like(values).at[self.ids].add(values, **UNCHECKED)
        return sums.at[self.ids].get(**UNCHECKED)

    def norm(self, values: Array) -> Array:
        """Give each column its group's Euclidean norm."""
        return jnp.abs(values) if self.ids is None else jnp.sqrt(self.total(values**2))

    def share(self, values: Array) -> Array:
        """Split each group's value among its members."""
        return values if self.counts is None else values / self.counts

    def rescale(self, values: Array, function: Callable[[Array], Array]) -> Array:
        """Apply to each group's norm a function that is odd, and keep the group's direction."""
        if self.ids is None:
            return function(values)
        norm = self.norm(values)
        return values * (function(norm) / jnp.where(norm > 0, norm, 1))


class Bend(NamedTuple):
    """A penalty's Hessian: one curvature along each group's ray, and another across it."""

    along: Array
    across: Array | None = None
    ray: Array | None = None
    ids: Array | None = None

    def map(self, function: Callable[[Array], Array]) -> "Bend":
        """Apply a function to the eigenvalues."""
        across = None if self.across is None else function(self.across)
        return self._replace(along=function(self.along), across=across)

    def convex(self) -> "Bend":
        """Leave out the concavity."""
        return self._replace(along=jnp.maximum(self.along, 0))

    def radial(self, vector: Array) -> Array:
        """Give the part of a vector that lies along the rays."""
        return vector if self.ray is None else self.ray * Groups(self.ids).total(self.ray * vector)

    def times(self, vector: Array) -> Array:
        """Multiply a vector by the Hessian."""
        radial = self.radial(vector)
        if self.across is None:
            return self.along * radial
        return self.along * radial + self.across * (vector - radial)

    def energy(self, vector: Array) -> Array:
        """Give terms whose sum is the quadratic form, without the cancellation of `times`."""
        radial = self.radial(vector)
        if self.across is None:
            return self.along * radial**2
        return self.along * radial**2 + self.across * (vector - radial) ** 2

    def matrix(self) -> Array:
        """Give the Hessian in full."""
        eye = jnp.eye(len(self.along), dtype=bool)
        if self.across is None or self.ray is None or self.ids is None:
            return jnp.where(eye, self.along[None], 0)
        radial = jnp.where(self.ids[:, None] == self.ids[None], jnp.outer(self.ray, self.ray), 0)
        across = jnp.where(eye, 1 - radial, -radial)
        return self.along[None] * radial + self.across[None] * across
