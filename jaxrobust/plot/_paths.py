"""Figures of penalties and of their paths."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxrobust._extras import import_extra
from jaxrobust.linear import Path
from jaxrobust.penalties import Penalty
from jaxrobust.plot._axes import axes, legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 12


def coefficients(path: Path, ax: "Axes | None" = None, *, named: int = 8) -> "Axes":
    """Draw each coefficient against the strength, which falls to the right.

    Points that did not converge are left as gaps.

    Args:
        path: One path. Of a grid, pass ``path[g]``.
        ax: Where to draw.
        named: How many coefficients get a colour and a name: the first to enter, then the largest.
    """
    if path.lams.ndim != 1 or path.grid:
        raise ValueError("coefficients draws one path. Of a grid, pick one with path[g].")
    ax, path = axes(ax), path[np.argsort(-path.lams)]
    coef, names = path.coef.reshape(len(path.lams), -1), list(path.names)
    if path.coef.ndim == 3:
        names = [f"{name} ({label})" for label in np.asarray(path.classes) for name in names]
    nonzero = coef != 0
    order = np.lexsort((-np.abs(coef).max(0), nonzero.argmax(0)))
    order = order[nonzero.any(0)[order]]
    coef = np.where(path.converged[:, None], coef, np.nan)[:, order]
    curves(ax, path.lams, coef, [names[column] for column in order[:named]])
    ax.set_ylabel("coefficient")
    ax.set_title(repr(path.penalty), parse_math=False)
    return ax


def curves(ax: "Axes", lams: np.ndarray, values: np.ndarray, names: Sequence[object]) -> None:
    """Draw each column of values against the strength: the named ones in colour, the rest grey."""
    marker, named = "o" if len(lams) == 1 else None, len(names)
    # A gap between each two curves lets thousands of them be drawn as one line.
    rest = np.pad(values[:, named:], ((0, 1), (0, 0)), constant_values=np.nan)
    repeated = np.tile(np.append(lams, np.nan), rest.shape[1])
    ax.plot(repeated, rest.T.ravel(), color="0.75", linewidth=0.7, marker=marker)
    legend(ax, [ax.plot(lams, curve, marker=marker)[0] for curve in values.T[:named]], names)
    strength_axis(ax, lams)


def grid(
    path: Path, values: ArrayLike | None = None, ax: "Axes | None" = None, *, label: str = ""
) -> "Axes":
    """Draw a heat map over the strengths and the shape parameters.

    Points that did not converge are left blank.

    Args:
        path: A grid with one axis of shape parameters.
        values: A number for each point, such as a held-out error. The default is `Path.nonzero`.
        ax: Where to draw.
        label: The colour bar's label.
    """
    if path.lams.ndim != 2 or any(np.ndim(leaf) != 1 for leaf in path.grid.values()):
        raise ValueError("A heat map needs a path fitted with a list of shape parameters.")
    if values is None:
        values, label = path.nonzero, label or "non-zero coefficients"
    if np.shape(values) != path.lams.shape:
        raise ValueError(f"values must have the shape {path.lams.shape}, not {np.shape(values)}.")
    ax, shown = axes(ax), np.ma.masked_invalid(np.where(path.converged, values, np.nan))
    norm = import_extra("matplotlib.colors", "matplotlib").Normalize(shown.min(), shown.max())
    for row, (strengths, colours) in enumerate(zip(path.lams, shown, strict=True)):
        lams, first = np.unique(strengths, return_index=True)
        edges = np.concatenate([[lams[0] / 1.05], np.sqrt(lams[1:] * lams[:-1]), [lams[-1] * 1.05]])
        if lams[0] == 0 and len(lams) > 1:
            edges[1] = lams[1] / 2
        mesh = ax.pcolormesh(edges, [row - 0.5, row + 0.5], colours[first][None], norm=norm)
    ax.figure.colorbar(mesh, ax=ax).set_label(label, parse_math=False)
    rows = range(0, len(shown), -(-len(shown) // _MOST_TICKS))
    ticks = [", ".join(f"{leaf[row]:.3g}" for leaf in path.grid.values()) for row in rows]
    ax.set_yticks(rows, ticks)
    ax.set_ylabel(", ".join(path.grid), parse_math=False)
    strength_axis(ax, path.lams)
    return ax


def thresholding(
    penalties: Penalty | Sequence[Penalty],
    lam: float = 1.0,
    ax: "Axes | None" = None,
    *,
    step: float = 1.0,
    z: ArrayLike | None = None,
) -> "Axes":
    """Draw each penalty's proximal map: what it makes of a least-squares coefficient ``z``.

    Args:
        penalties: One penalty or several.
        lam: The strength.
        ax: Where to draw.
        step: The step size.
        z: Where to evaluate the maps. The default spans five times ``lam · step`` each way.
    """
    penalties = [penalties] if isinstance(penalties, Penalty) else list(penalties)
    points = np.linspace(-5, 5, 1001) * (lam * step or 1) if z is None else np.asarray(z, float)
    maps = [penalty.prox(points, lam, step) for penalty in penalties]
    ax = axes(ax)
    ax.plot(points, points, color="0.75", linestyle=":")
    legend(ax, [ax.plot(points, curve)[0] for curve in maps], map(repr, penalties))
    ax.set(xlabel="z", ylabel="prox(z)")
    return ax


def strength_axis(ax: "Axes", lams: np.ndarray) -> None:
    """Make the horizontal axis one of strengths, which fall to the right."""
    if lams.all():
        ax.set_xscale("log")
    elif lams.any():
        ax.set_xscale("symlog", linthresh=lams[lams > 0].min())
    ax.set_xlabel("strength λ")
    ax.xaxis.set_inverted(True)
