"""Judge any solver's path in float64 NumPy, sharing no code with jaxrobust."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.problems import Problem, in_groups

MCP_GAMMA, SCAD_A, EWL_RATIO, L1_RATIO = 3.0, 3.7, 3.0, 0.5
MCP_GAMMAS = np.geomspace(1.5, 30, 8)

Formula = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def _mcp(size: np.ndarray, lam: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    size = np.minimum(size, gamma * lam)
    return lam * size - size**2 / (2 * gamma), lam - size / gamma


def _scad(size: np.ndarray, lam: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = np.minimum(size, SCAD_A * lam)
    excess = np.maximum(size - lam, 0)
    return lam * size - excess**2 / (2 * (SCAD_A - 1)), lam - excess / (SCAD_A - 1)


def _entropy(value: np.ndarray, slope: np.ndarray, gamma: np.ndarray) -> tuple[np.ndarray, ...]:
    return -gamma * np.expm1(-value / gamma), slope * np.exp(-value / gamma)


def _formula(penalty: str, variance: float, ratio: float) -> Formula:
    """The penalty's value and slope, as a function of |β| and λ. ``ratio`` is MCP's γ too."""
    formulas: dict[str, Callable] = {
        "lasso": lambda b, lam: (lam * b, lam + 0 * b),
        "mcp": lambda b, lam: _mcp(b, lam, ratio),
        "scad": _scad,
        "ewl": lambda b, lam: _entropy(lam * b, lam, ratio * lam**2),
        "enet": lambda b, lam: (
            lam * (L1_RATIO * b + (1 - L1_RATIO) * b**2 / 2),
            lam * (L1_RATIO + (1 - L1_RATIO) * b),
        ),
        "ridge": lambda b, lam: (lam * b**2 / 2, lam * b),
        "ewr": lambda b, lam: _entropy(lam * b**2 / 2, lam * b, lam * variance),
        "bridge1.5": lambda b, lam: (lam * b**1.5, 1.5 * lam * np.sqrt(b)),
        "bridge0.5": lambda b, lam: (lam * np.sqrt(b), 0 * b),
    }
    return formulas[penalty]


def _half_threshold(z: np.ndarray, lam: np.ndarray) -> np.ndarray:
    """The prox of λ√|x|, from the trigonometric root of its cubic in √x."""
    size = np.maximum(np.abs(z), 1.5 * lam ** (2 / 3))
    angle = np.arccos(lam / 4 * (size / 3) ** -1.5)
    root = 2 / 3 * size * (1 + np.cos(2 * np.pi / 3 - 2 / 3 * angle))
    return np.where(np.abs(z) > 1.5 * lam ** (2 / 3), np.sign(z) * root, 0)


def _three_halves_threshold(z: np.ndarray, lam: np.ndarray) -> np.ndarray:
    """The prox of λ|x|^1.5, from the root of its quadratic in √x."""
    return np.sign(z) * (np.abs(z) / (0.75 * lam + np.sqrt(0.5625 * lam**2 + np.abs(z)))) ** 2


class Verdict(NamedTuple):
    """``excess`` is the worst residual over its tolerance: a path is certified up to 1."""

    excess: float
    objectives: list[float]


def judge(problem: Problem, penalty: str, coef: np.ndarray, ratio: float = 3.0) -> Verdict:
    """Compute the stationarity residual and the objective of coefficients ``[L, p]``.

    For a family, a last column holds the intercepts. For a cross-validation it holds the curve,
    which is handed back in place of the objectives.
    """
    if penalty in ("binomial", "poisson"):
        return _judge_family(problem, penalty, coef[:, :-1], coef[:, -1:])
    if penalty == "group":
        return _judge_groups(problem, coef)
    if penalty == "lasso-cv":
        return Verdict(judge(problem, "lasso", coef[:, :-1]).excess, coef[:, -1].tolist())
    if penalty == "mcp-cv":
        paths = zip(np.split(coef[:, :-1], len(MCP_GAMMAS)), MCP_GAMMAS, strict=True)
        excess = max(judge(problem, "mcp", path, gamma).excess for path, gamma in paths)
        return Verdict(excess, coef[:, -1].tolist())
    X, y, lams = problem
    lam = lams[:, None]
    errors = coef @ X.T - y
    gradient = errors @ X / len(y)
    formula = _formula(penalty, y.var(), ratio)
    value, slope = formula(np.abs(coef), lam)
    threshold = formula(np.zeros_like(lam), lam)[1]
    if penalty.startswith("bridge"):
        prox = _half_threshold if penalty == "bridge0.5" else _three_halves_threshold
        violation = np.abs(coef - prox(coef - gradient, lam))
    else:
        violation = np.where(
            coef == 0, np.abs(gradient) - slope, np.abs(gradient + np.sign(coef) * slope)
        )
    tolerance = np.minimum(
        1e-5 * np.abs(X.T @ y).max() / len(y), np.where(threshold > 0, 1e-3 * threshold, np.inf)
    )
    objectives = (errors**2).mean(1) / 2 + value.sum(1)
    return Verdict(float((violation / tolerance).max()), objectives.tolist())


def _judge_family(
    problem: Problem, family: str, coef: np.ndarray, intercept: np.ndarray
) -> Verdict:
    X, y, lams = problem
    lam, eta = lams[:, None], coef @ X.T + intercept
    partition = np.logaddexp(0, eta) if family == "binomial" else np.exp(eta)
    errors = (np.exp(eta - partition) if family == "binomial" else partition) - y
    gradient = errors @ X / len(y)
    violation = np.where(coef == 0, np.abs(gradient) - lam, np.abs(gradient + np.sign(coef) * lam))
    violation = np.maximum(violation.max(1), np.abs(errors.mean(1)))
    tolerance = np.minimum(1e-5 * np.abs(X.T @ y).max() / len(y), 1e-3 * lams)
    objectives = (partition - y * eta).mean(1) + lams * np.abs(coef).sum(1)
    return Verdict(float((violation / tolerance).max()), objectives.tolist())


def _judge_groups(problem: Problem, coef: np.ndarray) -> Verdict:
    (X, y, lams), (starts, sizes) = problem, in_groups(problem)

    def norms(values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.add.reduceat(values**2, starts, axis=-1))

    errors, lam, size = coef @ X.T - y, lams[:, None] * np.sqrt(sizes), norms(coef)
    gradient = errors @ X / len(y)
    pull = coef * np.repeat(lam / np.where(size > 0, size, 1), sizes, axis=1)
    violation = np.where(size == 0, norms(gradient) - lam, norms(gradient + pull))
    tolerance = np.minimum(1e-5 * norms(X.T @ y / len(y)).max(), 1e-3 * lams[:, None])
    objectives = (errors**2).mean(1) / 2 + (lam * size).sum(1)
    return Verdict(float((violation / tolerance).max()), objectives.tolist())
