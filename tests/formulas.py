"""Each penalty beside its textbook formula in NumPy, and data to try them on."""

import jax.numpy as jnp
import numpy as np

from jaxrobust import penalties as P


class Log(P.Penalty):
    """A user's penalty."""

    scale: float = 1.0

    def profile(self, size, lam):
        return lam * self.scale * jnp.log1p(size / self.scale)


class Root(P.Penalty):
    """A user's penalty with an infinite slope at zero."""

    def profile(self, size, lam):
        return lam * jnp.sqrt(size)


def mcp(x, lam, gamma):
    return np.where(x <= gamma * lam, lam * x - x**2 / (2 * gamma), gamma * lam**2 / 2)


def scad(x, lam, a):
    middle = (2 * a * lam * x - x**2 - lam**2) / (2 * (a - 1))
    return np.where(x <= lam, lam * x, np.where(x <= a * lam, middle, lam**2 * (a + 1) / 2))


def enet(x, lam, r):
    return lam * (r * x + (1 - r) * x**2 / 2)


def entropy(base, gamma):
    return -gamma * np.expm1(-base / gamma)


# name: (penalty from a shape s > 0, formula of |θ|, λ and s)
CASES = {
    "lasso": (lambda s: P.Lasso(), lambda x, lam, s: lam * x),
    "ridge": (lambda s: P.Ridge(), lambda x, lam, s: lam * x**2 / 2),
    "enet": (lambda s: P.ElasticNet(s / (1 + s)), lambda x, lam, s: enet(x, lam, s / (1 + s))),
    "bridge": (lambda s: P.Bridge(s**0.5), lambda x, lam, s: lam * x ** (s**0.5)),
    "mcp": (P.MCP, mcp),
    "scad": (lambda s: P.SCAD(2 + s), lambda x, lam, s: scad(x, lam, 2 + s)),
    "ewl": (lambda s: P.EWL(gamma=s), lambda x, lam, s: entropy(lam * x, s)),
    "ewl-ratio": (P.EWL, lambda x, lam, s: entropy(lam * x, s * lam**2)),
    "ewr": (P.EWR, lambda x, lam, s: entropy(lam * x**2 / 2, s)),
    "ewr-ratio": (lambda s: P.EWR(ratio=s), lambda x, lam, s: entropy(lam * x**2 / 2, s * lam)),
    "weighted-enet": (
        lambda s: P.EntropyWeighted(P.ElasticNet(0.3), s),
        lambda x, lam, s: entropy(enet(x, lam, 0.3), s),
    ),
    "weighted-scad": (
        lambda s: P.EntropyWeighted(P.SCAD(), s),
        lambda x, lam, s: entropy(scad(x, lam, 3.7), s),
    ),
    "weighted-bridge": (
        lambda s: P.EntropyWeighted(P.Bridge(0.5), s),
        lambda x, lam, s: entropy(lam * x**0.5, s),
    ),
    "user": (Log, lambda x, lam, s: lam * s * np.log1p(x / s)),
    "user-singular": (lambda s: Root(), lambda x, lam, s: lam * x**0.5),
}


def regression(n=40, p=6, seed=0):
    """Correlated columns with their own means and scales, and a sparse truth."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    y = X[:, :3] @ np.array([3, -2, 1])[:p] + rng.normal(size=n) + 5
    return X * rng.uniform(0.5, 3, p) + rng.normal(size=p), y


def responses(X, seed=0):
    """A response of each family, which depends on the first three columns."""
    rng, Z = np.random.default_rng(seed), (X - X.mean(0)) / X.std(0)
    eta = Z[:, :3] @ np.array([1, -0.8, 0.5])
    noisy = np.column_stack([eta, -eta, 0 * eta]) + rng.gumbel(size=(len(X), 3))
    return {
        "gaussian": eta + rng.normal(size=len(X)),
        "huber": eta + rng.standard_t(1.5, size=len(X)),
        "binomial": (eta > rng.logistic(size=len(X))) * 1,
        "poisson": rng.poisson(np.exp(eta / 2)),
        "multinomial": noisy.argmax(1),
    }


def row_losses(family, y, eta, delta=None):
    """Each row's loss. The multinomial's predictors are ``[n, K]``."""
    if family == "multinomial":
        return np.log(np.exp(eta).sum(1)) - eta[np.arange(len(y)), y]
    if family == "huber":
        size = np.abs(y - eta)
        return np.where(size <= delta, size**2 / 2, delta * (size - delta / 2))
    if family == "gaussian":
        return (y - eta) ** 2 / 2
    return (np.exp(eta) if family == "poisson" else np.logaddexp(0, eta)) - y * eta
