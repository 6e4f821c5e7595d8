"""One dense layer at ρ > 0, averaged over the two normals that its neurons have in common.

In polar coordinates, the integrand bends sharply only where a neuron's mean input changes sign.
Tanh-sinh rules that end on that ray handle it for any ρ. A row of the transition matrix is the
mean of a binomial law, which is a polynomial in the chance d that a neuron's outputs differ. So
the rule need only give the means of the Chebyshev polynomials of d, and about 8√n of them do.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array, lax

from jaxrobust import _platform
from jaxrobust.boolean._binomial import binomial_pmf
from jaxrobust.boolean._function import BooleanFunction, Known, differ_probability, pair_law
from jaxrobust.boolean._fusion import computed_once
from jaxrobust.boolean._layer import neuron_chances
from jaxrobust.boolean._sampler import power_of_two

# Nodes along the radius, and along each of the two sectors, in successive rules.
ORDERS = 16, 32, 48, 64, 96, 128, 192
# Every rule is a whole number of strips of this many nodes, so one program serves all of them.
_STRIP = 512
# The tanh-sinh variable ends here, which leaves out 1e-13 of the mass.
_REACH = 2.95
# On a CPU these keep a call within the caches. An accelerator takes this many times more.
_STRIPS_PER_CALL, _OPERATIONS_PER_CALL, _HEAD_OPERATIONS = 16, 2**25, 2**22
_ACCELERATOR_ROOM = 64


class Layer(NamedTuple):
    """For each D: the law of the next D, and the head's flip probability and mean on that layer."""

    transitions: np.ndarray
    flip: np.ndarray
    mean: np.ndarray


def _degree(n: int) -> int:
    return min(n, 8 * math.isqrt(n) + 8)


def operations(n: int, head: BooleanFunction, order: int) -> float:
    """Give the rough number of operations that `average_layer` takes."""
    return (n + 1) * 2 * order**2 * (1000 + 3 * _degree(n) + (2 - head.odd) * head.law_cost(n))


def _tanh_sinh(index: Array, order: Array) -> tuple[Array, Array]:
    """Give the logit of a node in (0, 1), and its weight up to a factor."""
    t = _REACH * ((2 * index + 1) / order - 1)
    logit = np.pi * jnp.sinh(t)
    return logit, jnp.cosh(t) / (1 + jnp.cosh(logit))


@partial(jax.jit, static_argnums=(0, 1))
def _strip_sums(
    n: int,
    room: int,
    head: Known,
    rho: Array,
    order: Array,
    shares: Array,
    strips: Array,
) -> Array:
    """Sum over each strip the Chebyshev polynomials, the flip probability and the mean."""
    nodes = strips[:, None] * _STRIP + jnp.arange(_STRIP, dtype=float)[None]
    ray = jnp.floor((nodes + 0.5) / order)
    beyond = ray >= order
    radial, radial_weight = _tanh_sinh(nodes - ray * order, order)
    angular, angular_weight = _tanh_sinh(jnp.where(beyond, ray - order, ray), order)
    # By symmetry one quadrant is enough. The second copy's mean input changes sign at ``turn``.
    share = shares[:, None]
    turn = jnp.arccos(jnp.sqrt(share))
    sector = jnp.where(beyond, np.pi / 2 - turn, turn)
    angle = jnp.where(beyond, turn, 0) + sector * jax.nn.sigmoid(angular)
    radius, weight = jnp.sqrt(2 * jax.nn.softplus(radial)), radial_weight * angular_weight * sector
    weight, *common = computed_once((weight, radius * jnp.cos(angle), radius * jnp.sin(angle)))
    law = pair_law(*neuron_chances(share, rho, *common))

    def head_values(law: Array) -> Array:
        laws = law[None] if head.odd else jnp.stack([law, law[::-1, ::-1]])
        output = head.output_law(n, laws).mean(0)
        mean = jnp.zeros_like(rho) if head.odd else output[0, 0] - output[1, 1]
        return jnp.stack([differ_probability(output), mean])

    batch = power_of_two(room * _HEAD_OPERATIONS / head.law_cost(n), 1, weight.size)
    values = lax.map(head_values, law.reshape(-1, 2, 2), batch_size=batch)
    head_sums = (weight[..., None] * values.reshape(*weight.shape, 2)).sum(1)
    x = 1 - 2 * differ_probability(law)

    def recur(pair: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        this, following = pair
        return (following, 2 * x * following - this), this.sum(1)

    moments = lax.scan(recur, (weight, weight * x), length=_degree(n) + 1, unroll=2)[1]
    return jnp.hstack([moments.T, head_sums])


def average_layer(
    n: int, rho: float, head: Known, order: int, report: Callable[[float], None]
) -> Layer:
    """Integrate with the rule of this order. Float64 must be on."""
    distances, strips = np.divmod(np.arange((n + 1) * (each := 2 * order**2 // _STRIP)), each)
    room = 1 if _platform.on_cpu() else _ACCELERATOR_ROOM
    fitting = room * _OPERATIONS_PER_CALL / (_STRIP * head.law_cost(n))
    per_call = power_of_two(fitting, 1, room * _STRIPS_PER_CALL)
    count = _degree(n) + 1
    sums = np.zeros((n + 1, count + 2))
    for start in range(0, len(strips), per_call):
        part = np.arange(start, min(start + per_call, len(strips)))
        padded = np.resize(part, per_call)
        places = distances[padded] / n, 1.0 * strips[padded]
        found = _strip_sums(n, room, head, np.float64(rho), np.float64(order), *places)
        np.add.at(sums, distances[part], np.asarray(found)[: len(part)])
        report(start / len(strips))
    means = sums / sums[:, :1]
    chances = np.sin(np.pi * (np.arange(count) + 0.5) / (2 * count)) ** 2
    coefficients = scipy.fft.dct(binomial_pmf(n, chances), axis=0) / count
    coefficients[0] /= 2
    transitions = means[:, :count] @ coefficients
    transitions[[0, n]] = np.equal.outer([0, n], np.arange(n + 1))
    return Layer(transitions, *means[:, count:].T)
