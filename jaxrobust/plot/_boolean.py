"""Figures of noise sensitivity."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.typing import ArrayLike

from jaxrobust import boolean
from jaxrobust.boolean import Annealed, Exact, Quenched
from jaxrobust.boolean._results import require_quantity
from jaxrobust.plot._axes import axes, legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SYMBOLS = {"eps": "ε", "rho": "ρ", "flip_probability": "flip probability"}
_MOST_LABELS = 12
_MOST_BINS = 50


def _symbol(name: str) -> str:
    return _SYMBOLS.get(name, name)


def _label(result: Any, names: Sequence[str], point: tuple[Any, ...]) -> str:
    """Name these settings on the part of the grid at ``point``."""
    labels = []
    for name in names:
        values = np.unique(result.grid[name][point])
        # Noise that is a function of n has no one value along n.
        level = f"= {values[0]:.4g}" if len(values) == 1 else f"level {point[-1]}"
        labels.append(f"{_symbol(name)} {level}")
    return ", ".join(labels)


def _over_networks(result: Annealed | Exact | Quenched) -> Annealed | Exact:
    if not isinstance(result, Annealed | Exact | Quenched):
        raise TypeError(f"result must come from annealed, quenched or exact, not {type(result)}.")
    return result.annealed if isinstance(result, Quenched) else result


def sensitivity(
    result: Annealed | Exact | Quenched,
    ax: "Axes | None" = None,
    *,
    of: str = "covariance",
    x: str | None = None,
) -> "Axes":
    """Draw annealed curves, with 95% bands. A dotted line marks the covariance that is `unflipped`.

    Args:
        result: Values along at least one axis. Every other axis gives more curves.
        ax: Where to draw.
        of: ``"covariance"`` or ``"flip_probability"``.
        x: The setting to draw along. The default is the last axis.
    """
    result, of = _over_networks(result), require_quantity(of)
    if not result.axes:
        raise ValueError("sensitivity draws a curve. Give a list for the noise, depth, rho or n.")
    x = x or result.axes[-1]
    if x not in result.grid:
        raise ValueError(f"x must be one of {list(result.grid)}, not {x!r}.")
    changes = [np.ptp(result.grid[x], axis).any() for axis in range(len(result.axes))]
    along = result.axes.index(x) if x in result.axes else int(np.argmax(changes))
    ax, values, lines, labels = axes(ax), getattr(result, of), [], []
    others = [name for name in result.axes if name != result.axes[along]]
    for index in np.ndindex(*np.delete(values.shape, along)):
        point = (*index[:along], slice(None), *index[along:])
        order = np.argsort(result.grid[x][point])
        places = result.grid[x][point][order]
        (line,) = ax.plot(places, values[point][order], marker="." if len(order) < 30 else None)
        if isinstance(result, Annealed):
            low, high = (end[point][order] for end in result.estimate(of)[2:])
            ax.fill_between(places, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
        if of == "covariance":
            ax.plot(places, result.unflipped[point][order], ":", color=line.get_color())
        lines.append(line)
        labels.append(_label(result, others, point))
    if others and len(lines) <= _MOST_LABELS:
        legend(ax, lines, labels)
    if 0 < 50 * result.grid[x].min() <= result.grid[x].max():
        ax.set_xscale("log")
    ax.set(xlabel=_symbol(x), ylabel=_symbol(of))
    ax.set_title(textwrap.fill(result.title, 55), parse_math=False, fontsize="medium")
    return ax


def histogram(result: Quenched, ax: "Axes | None" = None, *, of: str = "covariance") -> "Axes":
    """Draw the networks' estimates, and above them their mean and their true `Quenched.spread`.

    Args:
        result: At most 12 grid points, each of which gets a histogram.
        ax: Where to draw.
        of: ``"covariance"`` or ``"flip_probability"``.
    """
    if not isinstance(result, Quenched):
        raise TypeError(f"histogram draws the result of quenched, not {type(result).__name__}.")
    values, spread = result.estimate(of).value, result.spread(of).value
    if values[..., 0].size > _MOST_LABELS:
        raise ValueError(f"histogram draws at most {_MOST_LABELS} grid points. Use a smaller grid.")
    ax, bars, points = axes(ax), [], list(np.ndindex(values.shape[:-1]))
    # Estimates lie on a lattice, and bins with unequal numbers of its points would look ragged.
    step = (2 if of == "covariance" else 1) / result.inputs
    for point in points:
        found = values[point]
        width = step * max(np.ceil(np.ptp(found) / step / _MOST_BINS), 1)
        edges = np.arange(found.min() - step / 2, found.max() + width, width)
        counts = np.histogram(found, edges)[0]
        patch = ax.stairs(counts, edges, fill=True, alpha=0.5)
        style: Any = {"fmt": "o", "capsize": 3, "color": patch.get_facecolor()[:3]}
        bars.append(ax.errorbar(found.mean(), 1.06 * np.max(counts), xerr=spread[point], **style))
    names = [name for name in result.grid if name != "model"]
    legend(ax, bars, (f"{_label(result, names, point)}: true spread" for point in points))
    ax.set(xlabel=f"{_symbol(of)}, from {result.inputs:,} inputs", ylabel="networks")
    ax.set_title(textwrap.fill(result.title, 55), parse_math=False, fontsize="medium")
    return ax


def phase_diagram(
    result: Annealed | Exact | Quenched, ax: "Axes | None" = None, *, of: str = "covariance"
) -> "Axes":
    """Draw a heat map of annealed values over two axes, such as depth and ρ.

    Args:
        result: Values on exactly two axes. Each value gets a cell of equal size.
        ax: Where to draw.
        of: ``"covariance"`` or ``"flip_probability"``.
    """
    result, of = _over_networks(result), require_quantity(of)
    if len(result.axes) != 2:
        raise ValueError(
            f"phase_diagram needs two axes, such as lists for depth and rho, not {result.axes}."
        )
    across, up = result.grid[result.axes[0]][:, 0], result.grid[result.axes[1]][0]
    names = [_symbol(name) for name in result.axes]
    if np.ptp(result.grid[result.axes[1]], axis=0).any():
        up, names[1] = np.arange(len(up)), f"{names[1]} level"
    ax, values = axes(ax), getattr(result, of)[np.ix_(np.argsort(across), np.argsort(up))]
    image = ax.imshow(values.T, origin="lower", aspect="auto", interpolation="nearest")
    for axis, name, places in zip((ax.xaxis, ax.yaxis), names, (across, up), strict=True):
        ticks = np.arange(0, len(places), -(-len(places) // _MOST_LABELS))
        axis.set_ticks(ticks, [f"{place:.4g}" for place in np.sort(places)[ticks]])
        axis.set_label_text(name)
    ax.figure.colorbar(image, ax=ax, label=_symbol(of))
    return ax


def spectrum(table: ArrayLike, ax: "Axes | None" = None, *, labels: Sequence[Any] = ()) -> "Axes":
    """Draw the Fourier weight of each degree.

    Args:
        table: One truth table, or a stack of them.
        ax: Where to draw.
        labels: A name for each table.
    """
    weights = np.asarray(boolean.degree_weights(table))
    weights = weights.reshape(-1, weights.shape[-1])
    if len(labels) not in (0, len(weights)):
        raise ValueError(f"labels has {len(labels)} names for {len(weights)} tables.")
    ax, degrees, width = axes(ax), np.arange(weights.shape[1]), 0.8 / len(weights)
    bars = [ax.bar(degrees - 0.4 + (i + 0.5) * width, row, width) for i, row in enumerate(weights)]
    legend(ax, bars[: len(labels)], labels)
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="degree", ylabel="Fourier weight")
    return ax
