"""What all figures share."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jaxrobust._extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes(ax: "Axes | None") -> "Axes":
    """Give ``ax``, or the axes of a new figure."""
    return ax or import_extra("matplotlib.pyplot", "matplotlib").subplots(layout="constrained")[1]


def legend(ax: "Axes", handles: Sequence[Any], labels: Iterable[object]) -> None:
    """Add a legend whose labels stay text, whatever dollar signs or underscores they hold."""
    if handles:
        texts = ax.legend(handles, ["?"] * len(handles), fontsize="small").get_texts()
        for text, label in zip(texts, labels, strict=True):
            text.set(text=str(label), parse_math=False, usetex=False)
