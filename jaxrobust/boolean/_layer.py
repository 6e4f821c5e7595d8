"""The law of one neuron's outputs on two inputs that differ in D of n bits.

With ``sin² θ = D/n``, the neuron gives the signs of ``A + B`` and ``A - B``, where A has the
variance ``cos² θ`` and B has ``sin² θ``. A share ρ of each variance comes from the normals a and
b that all neurons of the layer have in common. Given those, the neurons are independent.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc

from jaxrobust.boolean._fusion import computed_once

# The integrand of Owen's T is even, so these ten nodes do the work of twenty: an error of 1e-16.
_NODES, _WEIGHTS = (half[10:].tolist() for half in np.polynomial.legendre.leggauss(20))
# Stands in for ρ / (1 - ρ) at ρ = 1.
_LARGEST_ODDS = 1e200


def independent_differ(share: Array) -> Array:
    """Give the chance that the outputs differ at ρ = 0, when this share of the inputs do."""
    return jnp.arctan2(jnp.sqrt(share), jnp.sqrt(1 - share)) / (np.pi / 2)


def neuron_chances(share: Array, rho: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Give the chances that each output is +1 and that they differ, given the common normals.

    The last is an orthant probability of a bivariate normal, by the formula of Owen (1956).
    """
    sin, cos = jnp.sqrt(share), jnp.sqrt(1 - share)
    scale = jnp.sqrt(jnp.minimum(rho / (1 - rho), _LARGEST_ODDS))
    first, second = a * cos + b * sin, a * cos - b * sin
    first_tail, first_t = _tail_and_owens_t(scale, first, a * sin - b * cos)
    second_tail, second_t = _tail_and_owens_t(scale, second, a * sin + b * cos)
    differ = 2 * (first_t + second_t) + jnp.where((first < 0) != (second < 0), 1.0, 0.0)
    return computed_once(
        (
            jnp.where(first < 0, first_tail, 1 - first_tail),
            jnp.where(second < 0, second_tail, 1 - second_tail),
            # Equal inputs and opposite ones must stay so, whatever the rounding.
            jnp.where((share == 0) | (share == 1), share, jnp.clip(differ, 0, 1)),
        )
    )


def _tail_and_owens_t(scale: Array, h: Array, g: Array) -> tuple[Array, Array]:
    """Give ``Φ(-|scale · h|)`` and ``T(scale · h, g / h)``."""
    large, small = jnp.maximum(abs(h), abs(g)), jnp.minimum(abs(h), abs(g))
    slope, exponent = small / large, -((scale * large) ** 2) / 2
    t = jnp.zeros_like(slope)
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        stretch = 1 + (slope * node) ** 2
        t += weight * jnp.exp(exponent * stretch) / stretch
    t *= slope / (2 * np.pi)
    h_tail, g_tail = (erfc(scale * abs(x) * 0.5**0.5) / 2 for x in (h, g))
    t = jnp.where(abs(g) > abs(h), (h_tail + g_tail) / 2 - h_tail * g_tail - t, t)
    return h_tail, jnp.where((h < 0) != (g < 0), -t, t)
