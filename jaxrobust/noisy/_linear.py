"""`fit_linear`: penalised logistic regression with ROW."""

import dataclasses
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import log_softmax

from jaxrobust._blas import one_blas_thread
from jaxrobust._checks import require, require_concrete
from jaxrobust._labels import class_logits, places_among
from jaxrobust._progress import Progress
from jaxrobust._splits import deal, generator
from jaxrobust._tables import as_labels, as_numbers
from jaxrobust.linear import Path, Status
from jaxrobust.linear._fit import warn_of_failures
from jaxrobust.linear._jobs import Jobs
from jaxrobust.linear._path import predictors
from jaxrobust.linear._problem import classifier_family, read_problem
from jaxrobust.linear._sample import Sample
from jaxrobust.losses import row_weights
from jaxrobust.noisy._alpha import cancelling_alpha
from jaxrobust.noisy._noise_model import NoiseModel, fit_noise
from jaxrobust.noisy._plugins import as_alpha
from jaxrobust.noisy._reweight import follow
from jaxrobust.penalties import Penalty, Ridge
from jaxrobust.penalties._base import require_single

_FOLDS = 5
# The search solves one in so many strengths of the default grid, to this tolerance.
_STRIDE, _SEARCH_TOL = 7, 1e-3
# It takes the largest strength within so much log likelihood of the best, and stops after so many
# strengths in a row that were not.
_SLACK, _PATIENCE = 1.0, 2
# Without a penalty to hold it, a fit whose weighted loss is below this is running away.
_PERFECT = 1e-3


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ROWPath(Path):
    """A `jaxrobust.linear.Path` that was fitted with ROW.

    Attributes:
        alpha: The alpha that was given or found.
        class_mass: The mean weight of each class.
    """

    alpha: float = np.inf
    class_mass: Any = None

    def weights(self, X: Any, y: Any) -> np.ndarray:
        """Give these rows' ROW weights at each point."""
        assert self.classes is not None
        eta, labels = self.predict(X, kind="link"), places_among("y", y, self.classes)
        logs = log_softmax(class_logits(eta, eta.ndim - (len(self.classes) > 2)), -1)
        if logs.shape[-2] != len(labels):
            raise ValueError(f"X has {logs.shape[-2]} rows, but y has {len(labels)}.")
        losses = -logs[..., np.arange(len(labels)), labels].reshape(-1, len(labels))
        weights = jax.vmap(lambda one: row_weights(one, labels, self.alpha, logs.shape[-1]))(losses)
        return np.asarray(weights, float).reshape(logs.shape[:-1]) * self.class_mass[labels]

    def __repr__(self) -> str:
        return f"ROW{super().__repr__()}\n  alpha:   {self.alpha:.4g}"


def fit_linear(
    X: Any,
    y: Any,
    penalty: Penalty | None = None,
    lam: Any = None,
    alpha: float | None = None,
    *,
    class_mass: Any = None,
    seed: int = 0,
    **options: Any,
) -> ROWPath:
    """Minimise `jaxrobust.losses.row_loss` of a logistic model, plus a penalty.

    The objective is not convex. The answer is the stationary point that the path from the null
    model leads to, with the certificate of `jaxrobust.linear.fit_path`.

    Args:
        X, y: As for `jaxrobust.linear.fit_path`. With over two classes the model is multinomial.
        penalty: One penalty. The default is ``Ridge()``: without any, the fit often runs away, as
            it switches off each row that it gets wrong.
        lam: A strength, or a list for a path. By default it is cross-validated, by the likelihood
            of the given labels under a fitted noise matrix. The model is then also calibrated: its
            coefficients are scaled and its intercepts shifted, to undo the penalty's shrinkage.
            Its certificate is that of the fit before this.
        alpha: ROW's alpha. By default it is the one that cancels that matrix's noise, so that the
            coefficients have the size that clean labels would give. A calibrated model does not
            need that, and takes the safer 1 unless it predicts clearly worse.
        class_mass: The mean weight of each class, in sorted order.
        seed: Fixes the folds.
        **options: ``sample_weight``, ``penalty_factor``, ``groups``, ``standardize``,
            ``fit_intercept`` and ``tol``, as for `jaxrobust.linear.fit_path`.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> y = rng.random(20_000) < 0.5
    >>> X = rng.normal(size=len(y)) + 2 * y  # The true slope is 2.
    >>> print(fit_linear(X, y ^ (rng.random(len(y)) < 0.2), lam=0, alpha=1.767).coef.round(0))
    [2.]
    """
    require_concrete("fit_linear", "jaxrobust.losses.row_loss", X, y, lam, alpha, class_mass)
    if refused := sorted({"family", "lams", "offset", "adaptive", "relax"} & set(options)):
        raise TypeError(f"fit_linear has no option {refused[0]!r}.")
    require_single(penalty := Ridge() if penalty is None else penalty)
    alpha = as_alpha(alpha)
    family = classifier_family(y := as_labels("y", y), options.get("sample_weight"))
    problem = read_problem("fit_linear", X, y, penalty, lam, family, **options)
    count = max(2, len(problem.y))
    mass = np.ones(count) if class_mass is None else as_numbers("class_mass", class_mass)
    if mass.shape != (count,):
        raise ValueError(f"class_mass must hold a number for each of the {count} classes.")
    require("class_mass", mass, lambda v: (v > 0) & (v < np.inf), "finite and greater than 0")

    jobs = Jobs(problem, "fit_linear")
    with jobs.scope(), one_blas_thread(), Progress("fit_linear") as progress:
        if lam is None or alpha is None:
            search = _Search(jobs, mass, seed, progress)
            choice = search.best(alpha or 1.0)
        if problem.lams is not None:
            alpha = alpha or choice.cancelling()
            path = _solve(jobs.whole, problem.lams, alpha, mass, progress)
        else:
            other = choice if alpha else search.best(choice.cancelling())
            choice = other if other.noise.evidence > choice.noise.evidence + _SLACK else choice
            path = _solve(jobs.whole, np.array([choice.lam]), choice.alpha, mass, progress)
            path = choice.calibrate(path, problem.fit_intercept)
    warn_of_failures(path.status, path.lams)
    return path if np.ndim(lam) else path[0]  # type: ignore[return-value]


def _solve(
    sample: Sample, lams: np.ndarray, alpha: float, mass: np.ndarray, progress: Progress
) -> ROWPath:
    problem, (distinct, places), found = sample.problem, np.unique(-lams, return_inverse=True), []
    for rung in follow(sample, -distinct, alpha, mass):
        found.append(rung)
        progress.report(0, len(found) / len(distinct))
    coef, residual, converged, losses = (
        np.array(part)[places] for part in zip(*found, strict=True)
    )
    held = (lams > 0) & problem.penalty.convex & bool(problem.factors.all())
    status = np.where(converged, Status.CONVERGED, Status.NOT_CONVERGED)
    status = np.where((losses < _PERFECT) & ~held, Status.SEPARATED, status).astype(np.int8)
    path = sample.restore(problem.penalty, lams, coef, status, residual)
    return ROWPath(**vars(path), alpha=alpha, class_mass=mass)


class _Choice(NamedTuple):
    """A strength and an alpha, with their held-out logits and those logits' noise model."""

    lam: float
    alpha: float
    logits: np.ndarray
    weights: np.ndarray
    noise: NoiseModel

    def cancelling(self) -> float:
        logs = self.noise.calibrate(self.logits)
        return cancelling_alpha(logs, self.weights, self.noise.matrix)

    def calibrate(self, path: ROWPath, shift: bool) -> ROWPath:
        # Calibration undoes the classes' masses too, so they are put back as prior odds.
        bias = self.noise.bias + np.log(path.class_mass)
        bias -= bias.mean()
        bias = shift * (bias if len(bias) > 2 else bias[1] - bias[0])
        coef, intercept = (self.noise.sharpness * part for part in (path.coef, path.intercept))
        return dataclasses.replace(path, coef=coef, intercept=intercept + bias)


class _Search:
    """Cross-validation down a grid of strengths, with all folds in step."""

    def __init__(self, jobs: Jobs, mass: np.ndarray, seed: int, progress: Progress) -> None:
        tol = max(jobs.problem.tol, _SEARCH_TOL)
        self.problem = problem = dataclasses.replace(jobs.problem, tol=tol)
        self.lams, self.scope = jobs.default_lams()[0][::_STRIDE], jobs.scope
        self.mass, self.progress = mass, progress
        if np.bincount(problem.strata).min() < 2:
            raise ValueError("A class has one row, too few to cross-validate. Pass lam and alpha.")
        self.folds = deal(problem.strata, _FOLDS, generator(seed, 0))
        self.weights = weights = problem.shares
        self.samples = [Sample(problem, weights * (self.folds != k)) for k in np.unique(self.folds)]

    def _held_out(self, fold: int, alpha: float) -> Iterator[np.ndarray]:
        """Give the logits of a fold's own rows at one strength after another."""
        sample, X = self.samples[fold], self.problem.X[self.folds == fold]
        for rung in follow(sample, self.lams, alpha, self.mass):
            eta = predictors(*sample.design.restore(rung.coef), X, None)
            yield class_logits(eta.T)

    def _advance(self, path: Iterator[np.ndarray]) -> np.ndarray:
        with self.scope():
            return next(path)

    def best(self, alpha: float) -> _Choice:
        """Go down the grid until the held-out likelihood stops rising."""
        order = np.argsort(self.folds, kind="stable")
        labels, weights = self.problem.strata[order], self.weights[order]
        paths = [self._held_out(fold, alpha) for fold in range(len(self.samples))]
        found: list[_Choice] = []
        for lam in self.lams:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                logits = np.concatenate(list(pool.map(self._advance, paths)))
            self.progress.report(0, len(found) / len(self.lams))
            found.append(_Choice(lam, alpha, logits, weights, fit_noise(logits, labels, weights)))
            best = max(found, key=lambda one: one.noise.evidence)
            if all(one.noise.evidence < best.noise.evidence - _SLACK for one in found[-_PATIENCE:]):
                break
            # Once the fit is overconfident, weaker strengths are slow, and must earn their time.
            gain = np.diff([one.noise.evidence for one in found[-2:]], prepend=-np.inf)[-1]
            if found[-1].noise.sharpness < 1 and gain < _SLACK / 4:
                break
        return next(one for one in found if one.noise.evidence >= best.noise.evidence - _SLACK)
