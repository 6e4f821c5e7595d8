"""EWL against the lasso, the adaptive lasso, SCAD and MCP, as estimators."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import table
from benchmarks.problems import PROBLEMS
from jaxrobust import linear, penalties

FOLDS = 5
# Each method's inverse concavity at zero, or for SCAD beyond λ.
REACHES = np.array([1.5, 3, 10, 30])
POWERS = 0.5, 1.0, 2.0
# Rows, columns, the correlation of neighbours, and the true coefficients. The noise has variance 1.
DESIGNS = {
    "Strong signals": (100, 50, 0.5, [2, -1.5, 1, -1, 1.5]),
    "Weak signals": (100, 50, 0.5, [0.25, -0.25] * 5),
    "Correlated": (100, 50, 0.9, [1, -1, 0.5, -0.5, 1]),
    "Wide": (100, 500, 0.5, [1, -1, 0.7, -0.7, 0.5]),
}
REAL = "hitters", "diabetes2", "yield", "qsar", "ames"
METHODS = "Lasso", "Adaptive lasso", "SCAD", "MCP", "EWL", "EWL, default search"


def _fits(
    X: np.ndarray, y: np.ndarray, seed: int
) -> Iterator[tuple[linear.Path, list[linear.Path]]]:
    """Give each method's cross-validated model, and its best model at each shape parameter."""

    def search(penalty: Any, **options: Any) -> list[tuple[float, linear.Path]]:
        cv = linear.cross_validate(X, y, penalty, FOLDS, seed, **options)
        scores = np.where(cv.converged, cv.mean, np.inf)
        rows = np.ndindex(scores.shape[:-1])
        return [(scores[row].min(), cv.path[(*row, scores[row].argmin())]) for row in rows]

    for found in (
        search(penalties.Lasso()),
        [search(penalties.Lasso(), adaptive=power)[0] for power in POWERS],
        search(penalties.SCAD(1 + REACHES)),
        search(penalties.MCP(REACHES)),
        search(penalties.EWL(REACHES)),
        search(None),
    ):
        yield min(found, key=lambda pair: pair[0])[1], [model for _, model in found]


def _mean(values: np.ndarray) -> str:
    return f"{values.mean():.3f} ± {values.std(ddof=1) / np.sqrt(len(values)):.3f}"


def simulated(runs: int) -> None:
    """Compare the methods where the truth is known."""
    headings = (
        "Estimation error",
        "Support F1",
        "Exact support",
        "Held-out error",
        "Worst / best shape",
    )
    table.start(f"Simulated data, {runs} sets each", "Design", "Method", *headings)
    for name, (n, p, serial, signals) in DESIGNS.items():
        covariance = serial ** np.abs(np.arange(p) - np.arange(p)[:, None])
        root, truth = np.linalg.cholesky(covariance), np.zeros(p)
        truth[: 5 * len(signals) : 5] = signals
        scores, by_shape = [[] for _ in METHODS], [[] for _ in METHODS]
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            X = rng.standard_normal((n, p)) @ root.T
            for method, (best, models) in enumerate(
                _fits(X, X @ truth + rng.standard_normal(n), seed)
            ):
                risks = [
                    1 + (((model.coef - truth) @ root) ** 2).sum() + model.intercept**2
                    for model in (best, *models)
                ]
                f1 = 2 * (best.support & (truth != 0)).sum() / (best.nonzero + len(signals))
                scores[method].append([((best.coef - truth) ** 2).sum(), f1, risks[0]])
                by_shape[method].append(risks[1:])
        for method, found, shapes in zip(METHODS, np.array(scores), by_shape, strict=True):
            errors, f1, risks = found.T
            excess = np.mean(shapes, axis=0) - 1
            spread = f"{excess.max() / excess.min():.2f}" if len(excess) > 1 else "–"
            table.row(
                name,
                method,
                _mean(errors),
                f"{f1.mean():.2f}",
                f"{np.mean(f1 == 1):.0%}",
                _mean(risks),
                spread,
            )


def real() -> None:
    """Compare the methods' errors on a held-out fifth of the rows, and their models' sizes."""
    table.start("Real data: held-out error over the lasso's (columns used)", "Data", *METHODS)
    for name in REAL:
        (X, y, _), found = PROBLEMS[name](), []
        parts = np.random.default_rng(0).permutation(len(y)) % 5
        for test in (parts == part for part in range(5)):
            models = [best for best, _ in _fits(X[~test], y[~test], 0)]
            found.append([(((m.predict(X[test]) - y[test]) ** 2).sum(), m.nonzero) for m in models])
        errors, sizes = np.mean(found, axis=0).T
        table.row(
            name, *(f"{e / errors[0]:.2f} ({s:.0f})" for e, s in zip(errors, sizes, strict=True))
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of this benchmark."""
    parser.add_argument("--runs", type=int, default=40, help="data sets for each simulated design")


def run(arguments: argparse.Namespace) -> None:
    """Print both tables."""
    simulated(arguments.runs)
    real()
