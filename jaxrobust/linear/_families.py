"""The losses of one row, as functions of its linear predictor η.

Responses and predictors have the shape ``[K, n]``, where K is 1 except for the multinomial. The
methods that results need on the host take NumPy arrays too.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrobust._checks import is_traced, require, require_choice, require_one
from jaxrobust._pytree import Node

# Huber's threshold in standard deviations, which keeps 95% efficiency under normal errors.
_HUBER_THRESHOLD = 1.345
_DEVIATIONS_PER_MAD = 1.4826
# An outlier has no curvature. Newton steps give it this share of a majorising quadratic's, which
# keeps their Hessian definite.
_OUTLIER_CURVATURE = 0.05


class Curvature(NamedTuple):
    """Each row's Hessian in η: ``diagonal``, and off it minus the products of ``coupling``."""

    diagonal: Array
    coupling: Array | None = None

    def times(self, step: Array) -> Array:
        if self.coupling is None:
            return self.diagonal * step
        return self.coupling * (step - (self.coupling * step).sum(0, keepdims=True))


class Family(Node):
    """A convex loss whose slope is ``mean(η) - y``, unless a subclass says otherwise."""

    # Whether y holds class labels; whether y is a location, which an offset or a centre can be
    # taken from; and whether the loss can fall for ever along a ray.
    labelled = False
    located = False
    separable = True

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def check(self, y: Any) -> Any:
        """Require a response that suits the family, as `require` does."""
        return True

    def for_response(self, y: Any, weights: Any) -> Self:
        """Fill in the parameters whose default depends on the response."""
        return self

    def mean(self, eta: Any) -> Any:
        return eta

    def link(self, mean: Any) -> Any:
        """Give the predictor of a constant mean ``[K]``, kept finite."""
        return 0 * mean

    def stiffness(self, y: Any, weights: Any) -> Any:
        """Give a bound on the curvature, or a high value of it where there is no bound."""
        return 1.0

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Give twice each row's loss, less that of a perfect fit; ``eta`` may be a stack."""
        raise NotImplementedError

    def slope(self, y: Array, eta: Array) -> Array:
        return self.mean(eta) - y

    def curvature(self, y: Any, eta: Any) -> Curvature:
        raise NotImplementedError

    def model_curvature(self, y: Array, eta: Array) -> Curvature:
        """Give the curvature that Newton steps should assume."""
        return self.curvature(y, eta)

    def excess(self, y: Array, eta: Array, step: Array, before: Array, after: Array) -> Array:
        """Bound each row's rise above its tangent, from the slopes at both ends of a step.

        The trapezoid rule gives a share of ½. Where the third derivative is at most the second,
        the share is off by at most a twelfth of the step. This needs no logarithm, and unlike a
        difference of losses it does not cancel.
        """
        width = jnp.abs(step[0]) if len(step) == 1 else step.max(0) - step.min(0)
        return jnp.minimum(0.5 + width / 12, 1) * (step * (after - before)).sum(0)

    def softened(self, eta: Array, level: Array, depth: Array) -> Array:
        """Keep each mean above ``exp(-depth)`` of a typical one; ``level`` is the mean of y."""
        raise NotImplementedError

    def drain(self, eta: Array, step: Array, level: Array) -> Array:
        """Give the share of itself that each mean loses in a step, to first order.

        An outcome that never occurs is left out.
        """
        raise NotImplementedError

    def against(self, y: Array, step: Array) -> Array:
        """Give how far a step moves each row in a way that would raise its loss without bound."""
        raise NotImplementedError


class Gaussian(Family):
    """Half the squared error."""

    located, separable = True, False

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return (eta - y)[..., 0, :] ** 2

    def curvature(self, y: Any, eta: Any) -> Curvature:
        return Curvature(_space(eta).ones_like(eta))


class Huber(Family):
    """Huber's loss: ``r²/2`` for a residual up to ``delta``, and ``delta·(|r| - delta/2)`` beyond.

    Args:
        delta: The threshold, in the units of y. The default, which ``family="huber"`` takes too,
            is 1.345 robust standard deviations of y. If X explains most of y, a smaller one
            resists outliers better. One far below the residuals' size makes the fit slow.
    """

    delta: Any = None
    located, separable = True, False

    def __post_init__(self) -> None:
        if self.delta is not None:
            require_one("delta", self.delta)
            self.check(None)
            vars(self)["delta"] = self.delta if is_traced(self.delta) else float(self.delta)

    def check(self, y: Any) -> Any:
        return self.delta is None or require("delta", self.delta, lambda d: d > 0, "greater than 0")

    def for_response(self, y: Any, weights: Any) -> Self:
        if self.delta is not None:
            return self
        return type(self)(_HUBER_THRESHOLD * robust_spread(y[0], weights))

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        residual = (eta - y)[..., 0, :]
        clipped = np.clip(residual, -self.delta, self.delta)
        return clipped * (2 * residual - clipped)

    def slope(self, y: Array, eta: Array) -> Array:
        return jnp.clip(eta - y, -self.delta, self.delta)

    def curvature(self, y: Any, eta: Any) -> Curvature:
        return Curvature((abs(eta - y) <= self.delta).astype(eta.dtype))

    def model_curvature(self, y: Array, eta: Array) -> Curvature:
        size = abs(eta - y)
        return Curvature(jnp.where(size <= self.delta, 1, _OUTLIER_CURVATURE * self.delta / size))

    def excess(self, y: Array, eta: Array, step: Array, before: Array, after: Array) -> Array:
        return ((after - before) * (eta + step - y - (before + after) / 2))[0]


class Binomial(Family):
    """The logistic loss of a response that is 0 or 1."""

    labelled = True

    def check(self, y: Any) -> Any:
        condition = "from 0 to 1 (fit_path takes any two labels)"
        return require("y", y, lambda v: (v >= 0) & (v <= 1), condition)

    def mean(self, eta: Any) -> Any:
        xp = _space(eta)
        odds = xp.exp(xp.where(eta > 0, -eta, eta))
        return xp.where(eta > 0, 1, odds) / (1 + odds)

    def link(self, mean: Any) -> Any:
        return _log(mean) - _log(1 - mean)

    def stiffness(self, y: Any, weights: Any) -> Any:
        return 0.25

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return 2 * np.logaddexp(0, (1 - 2 * y) * eta)[..., 0, :]

    def curvature(self, y: Any, eta: Any) -> Curvature:
        rarer = self.mean(-abs(eta))
        return Curvature(rarer * (1 - rarer))

    def softened(self, eta: Array, level: Array, depth: Array) -> Array:
        return jnp.clip(eta, -depth, depth)

    def drain(self, eta: Array, step: Array, level: Array) -> Array:
        mean, mixed = self.mean(eta), (level > 0) & (level < 1 - 16 * jnp.finfo(level.dtype).eps)
        return jnp.where(mixed, jnp.maximum(mean * step, (mean - 1) * step), 0)

    def against(self, y: Array, step: Array) -> Array:
        return jnp.maximum(-y * step, (1 - y) * step)


class Multinomial(Family):
    """The cross-entropy of a one-hot response, with a predictor for every class."""

    labelled = True

    def check(self, y: Any) -> Any:
        def sound(values: Any) -> Any:
            return (values >= 0) & (abs(values.sum(-1, keepdims=True) - 1) < 1e-4)

        return require("y", y, sound, "class numbers, or rows of shares that sum to 1")

    def mean(self, eta: Any) -> Any:
        odds = _space(eta).exp(eta - eta.max(-2, keepdims=True))
        return odds / odds.sum(-2, keepdims=True)

    def link(self, mean: Any) -> Any:
        return _log(mean)

    def stiffness(self, y: Any, weights: Any) -> Any:
        return 0.25

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        eta = eta - eta.max(-2, keepdims=True)
        return 2 * (np.log(np.exp(eta).sum(-2)) - (y * eta).sum(-2))

    def curvature(self, y: Any, eta: Any) -> Curvature:
        mean = self.mean(eta)
        return Curvature(mean * (1 - mean), mean)

    def softened(self, eta: Array, level: Array, depth: Array) -> Array:
        return jnp.maximum(eta, eta.max(0, keepdims=True) - depth)

    def drain(self, eta: Array, step: Array, level: Array) -> Array:
        return jnp.where(level > 0, (self.mean(eta) * step).sum(0, keepdims=True) - step, 0)

    def against(self, y: Array, step: Array) -> Array:
        return y * (step.max(0, keepdims=True) - step)


class Poisson(Family):
    """The Poisson loss of a count or a rate, with a logarithmic link."""

    def check(self, y: Any) -> Any:
        return require("y", y, lambda v: v >= 0, "at least 0 for the Poisson family")

    def mean(self, eta: Any) -> Any:
        return _space(eta).exp(eta)

    def link(self, mean: Any) -> Any:
        xp = _space(mean)
        return xp.log(xp.where(mean > 0, mean, xp.finfo(mean.dtype).eps))

    def stiffness(self, y: Any, weights: Any) -> Any:
        total = (y[0] * weights).sum()
        empty = _space(y).where(total > 0, 0, 1).astype(y.dtype)
        return ((y[0] ** 2 * weights).sum() + empty) / (total + empty)

    def deviance(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return 2 * (y * (np.log(np.where(y > 0, y, 1)) - eta - 1) + np.exp(eta))[..., 0, :]

    def curvature(self, y: Any, eta: Any) -> Curvature:
        return Curvature(self.mean(eta))

    def softened(self, eta: Array, level: Array, depth: Array) -> Array:
        return jnp.maximum(eta, self.link(level) - depth)

    def drain(self, eta: Array, step: Array, level: Array) -> Array:
        return jnp.where(level > 0, -step, 0)

    def against(self, y: Array, step: Array) -> Array:
        return jnp.where(y > 0, jnp.abs(step), step)


_FAMILIES = {kind().name: kind for kind in (Gaussian, Binomial, Multinomial, Poisson, Huber)}


def as_family(family: Any) -> Family:
    """Give the family of this name; a family stays as it is."""
    if isinstance(family, Family):
        return family
    require_choice("family", family, _FAMILIES)
    return _FAMILIES[family]()


def median(values: Any, weights: Any) -> Any:
    """Give the weighted median, which for whole weights is that of the repeated values."""
    xp = _space(values)
    order = xp.argsort(values)
    shares = xp.cumsum(weights[order]) / weights.sum()
    ends = (shares < 0.5 - 1e-12).sum(), (shares <= 0.5 + 1e-12).sum()
    return values[order[ends[0]]] / 2 + values[order[ends[1]]] / 2


def robust_spread(values: Any, weights: Any) -> Any:
    """Estimate a standard deviation from the median absolute deviation.

    If most values are equal, the median is that of the other values' deviations.
    """
    xp, deviations = _space(values), abs(values - median(values, weights))
    others = xp.where(deviations > 0, weights, 0)
    rest = median(deviations, xp.where(others.any(), others, weights))
    typical = median(deviations, weights)
    return _DEVIATIONS_PER_MAD * xp.where(typical > 0, typical, xp.where(rest > 0, rest, 1))


def _space(array: Any) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else jnp


def _log(share: Any) -> Any:
    xp = _space(share)
    return xp.log(xp.maximum(share, xp.finfo(share.dtype).eps))
