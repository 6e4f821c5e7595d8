"""Markdown tables, printed a row at a time."""

from collections.abc import Sequence

import numpy as np


def start(title: str, *headings: str) -> None:
    """Print a title and a table's head."""
    print(f"\n### {title}\n")
    row(*headings)
    row("---", *["--:"] * (len(headings) - 1))


def row(*cells: str | float) -> None:
    """Print a row, with numbers to three digits."""
    print("| " + " | ".join(map(text, cells)) + " |", flush=True)


def text(cell: str | float) -> str:
    """Write a number to three digits, and a missing one as a dash."""
    if isinstance(cell, str):
        return cell
    return "–" if np.isnan(cell) else f"{float(f'{cell:.3g}'):,.12g}"


def geometric_mean(values: Sequence[float]) -> float:
    """Give the geometric mean of the values that are not missing."""
    known = [value for value in values if not np.isnan(value)]
    return float(np.exp(np.mean(np.log(known)))) if known else np.nan
