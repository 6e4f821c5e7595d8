"""Figures of cross-validation and of stability selection."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from jaxrobust.linear import CrossValidation, Stability
from jaxrobust.plot._axes import axes, legend
from jaxrobust.plot._paths import curves, grid, strength_axis

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def cv_curve(cv: CrossValidation, ax: "Axes | None" = None) -> "Axes":
    """Draw the held-out score against the strength, within one standard error, and both choices.

    Of a grid, the best shape parameter is in colour and the others are grey. Points that cannot
    be selected are left as gaps.
    """
    ax, row = axes(ax), cv.index()[:-1]
    scores = np.where(cv.allowed, cv.mean, np.nan)
    for cell in np.ndindex(cv.lams.shape[:-1]):
        order = np.argsort(cv.lams[cell])
        lams, mean, se = (values[cell][order] for values in (cv.lams, scores, cv.se))
        if cell == row:
            (line,) = ax.plot(lams, mean, color="C0", zorder=3, marker="." * (len(lams) < 20))
            ax.fill_between(lams, mean - se, mean + se, color="C0", alpha=0.2, linewidth=0)
        else:
            ax.plot(lams, mean, color="0.75", linewidth=0.7)
    marks = [ax.axvline(cv.lam_min, color="C1"), ax.axvline(cv.lam_1se, color="C1", linestyle=":")]
    sizes = [f"{rule}: {cv.select(rule).nonzero} non-zero" for rule in ("min", "1se")]
    legend(ax, [line, *marks], [repr(cv.penalty), *sizes])
    ax.set_ylabel(f"held-out {cv.metric}")
    strength_axis(ax, cv.lams)
    return ax


def cv_surface(cv: CrossValidation, ax: "Axes | None" = None) -> "Axes":
    """Draw the held-out score over λ × γ, with a star at the minimum and a dot at the 1se point."""
    scores = np.where(cv.allowed, cv.mean, np.nan)
    shown = dataclasses.replace(cv.path, status=0 * cv.path.status)  # The scores hold the gaps.
    ax = grid(shown, scores, ax, label=f"held-out {cv.metric}")
    # The worst fifth shares one colour, which leaves the others for the valley.
    limits = np.quantile(scores[np.isfinite(scores)], [0.2, 1] if cv.metric == "auc" else [0, 0.8])
    ax.collections[-1].set_clim(*limits)
    ax.plot(cv.lam_min, cv.index()[0], "*", color="white", markersize=13, markeredgecolor="black")
    ax.plot(cv.lam_1se, cv.index()[0], "o", color="white", markeredgecolor="black")
    return ax


def frequencies(stability: Stability, ax: "Axes | None" = None, *, named: int = 8) -> "Axes":
    """Draw how often each column is selected. Strengths past the error bound are shaded.

    Args:
        stability: What `stability_selection` gave.
        ax: Where to draw.
        named: How many of the stable columns get a colour and a name.
    """
    ax, lams = axes(ax), stability.lams
    order = np.lexsort((-stability.frequency.mean(0), -stability.score))
    order = order[stability.frequency.max(0)[order] > 0]
    named = min(named, int(stability.selected.sum()))
    names = stability.path.names
    curves(ax, lams, stability.frequency[:, order], [names[column] for column in order[:named]])
    ax.axhline(stability.threshold, color="black", linestyle=":")
    if not stability.allowed.all():
        ax.axvspan(
            lams.min(), lams[stability.allowed].min(initial=lams.max()), color="0.93", zorder=0
        )
    ax.set(ylabel="selection frequency", ylim=(-0.02, 1.02))
    return ax
