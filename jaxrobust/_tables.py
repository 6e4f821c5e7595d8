"""Turn what users bring (arrays, lists, sparse matrices, data frames) into float64 arrays."""

import dataclasses
import math
import reprlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from jaxrobust._checks import require_finite

# Sparse matrices and categories are made dense. This many entries take 2 GiB.
MAX_DENSE_ENTRIES = 2**28


@dataclasses.dataclass(frozen=True)
class Columns:
    """A data frame's columns, and the levels of each categorical one (None for a number)."""

    labels: tuple[Hashable, ...]
    levels: tuple[tuple[Hashable, ...] | None, ...]

    @property
    def widths(self) -> list[int]:
        """How many columns of the array each column of the frame becomes."""
        return [1 if levels is None else len(levels) for levels in self.levels]

    @property
    def names(self) -> tuple[Hashable, ...]:
        """A name for each column of the array; an indicator's is ``column=level``."""
        return tuple(
            name
            for label, levels in zip(self.labels, self.levels, strict=True)
            for name in ([label] if levels is None else [f"{label}={level}" for level in levels])
        )

    @property
    def owners(self) -> np.ndarray:
        """Which column of the frame each column of the array comes from."""
        return np.repeat(np.arange(len(self.labels)), self.widths)

    @property
    def indicators(self) -> np.ndarray:
        """Whether each column of the array marks a level."""
        return np.repeat([levels is not None for levels in self.levels], self.widths)


def as_matrix(X: Any, fitted: Columns | None = None) -> tuple[np.ndarray, Columns | None]:
    """Give X as a matrix that may share its memory, and its columns if it is a data frame.

    With ``fitted``, a frame's columns are found by name, and its levels are the fitted ones.
    """
    # A series that is indexed by the fitted columns is one row, as ``frame.iloc[0]`` gives.
    if fitted is not None and _is_row(X, fitted.labels):
        X = X.to_frame().T
    # Any other series is one column, with its name and its categories.
    elif hasattr(X, "to_frame") and (fitted is None or len(fitted.labels) == 1):
        X = X.to_frame()
    if hasattr(X, "columns"):
        return _from_frame(X, fitted)
    matrix = as_numbers("X", as_dense("X", X))
    return matrix[:, None] if matrix.ndim == 1 else matrix, None


def as_dense(name: str, values: Any) -> Any:
    """Give a sparse matrix as an array, and anything else as it is."""
    if not hasattr(values, "toarray"):
        return values
    require_room(values.shape, f"{name} is sparse, and is made dense")
    return values.toarray()


def _is_row(X: Any, labels: tuple[Hashable, ...]) -> bool:
    return hasattr(X, "iloc") and X.ndim == 1 and len(labels) > 1 and set(labels) == set(X.index)


def as_vector(name: str, values: Any) -> np.ndarray | None:
    """Give a vector, from a column too; None stays None."""
    if values is None:
        return None
    vector = as_numbers(name, values)
    return vector[:, 0] if vector.shape[1:] == (1,) else vector


def is_missing(entry: Any) -> bool:
    """Tell whether one entry is None, NaN or pandas's NA."""
    return entry is None or type(entry).__name__ == "NAType" or entry != entry


def as_labels(name: str, values: Any) -> np.ndarray:
    """Give class labels as they are, from a column too. Refuse missing and continuous ones."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, None, values.data)  # type: ignore[call-overload]
    labels = np.asarray(values)
    if isinstance(values, list | tuple) and labels.dtype.kind == "U":
        # NumPy would turn numbers and NaN among strings into text.
        entries = np.array(values, object)
        labels = labels if all(isinstance(entry, str) for entry in entries.flat) else entries
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1:
        raise ValueError(f"{name} must hold one label a row, but its shape is {labels.shape}.")
    if labels.dtype.kind == "O":
        for row, entry in enumerate(labels):
            if is_missing(entry):
                raise ValueError(f"{name} has a missing label at row {row}. Drop such rows.")
        if len(texts := {isinstance(entry, str) for entry in labels}) > 1:
            raise TypeError(f"{name} mixes text and numbers. Make its labels all of one type.")
        labels = labels if True in texts else np.array(labels.tolist())
    if labels.dtype.kind == "f":
        require_finite(name, labels)
        if len(rows := np.flatnonzero(labels % 1)):
            raise ValueError(
                f"{name} must hold class labels, but it looks continuous: row {rows[0]} is "
                f"{labels[rows[0]]:g}. Use a regression for it, or whole numbers or text as labels."
            )
    return labels


def as_numbers(name: str, values: Any) -> np.ndarray:
    """Give a float64 array, with NaN for whatever is missing."""
    if isinstance(values, dict):
        raise TypeError(f"{name} is a dict. Make it an array, or a data frame.")
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, np.nan, values.data)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths.") from None
    if array.dtype.kind in "cMm":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}. Convert it first.")
    if array.dtype.kind in "OSU":
        entries = [_as_number(name, entry, array.shape, i) for i, entry in enumerate(array.flat)]
        array = np.reshape(entries, array.shape)
    return array.astype(np.float64, copy=False)


def _as_number(name: str, entry: Any, shape: tuple[int, ...], position: int) -> float:
    if entry is None or type(entry).__name__ == "NAType":
        return np.nan
    if isinstance(entry, str | bytes) or not hasattr(entry, "__float__"):
        index = [int(i) for i in np.unravel_index(position, shape)]
        raise TypeError(
            f"{name} must hold numbers, but {name}{index or ''} is {reprlib.repr(str(entry))}. "
            "Make text into numbers, or into a category column of a data frame."
        )
    return float(entry)


def require_room(shape: tuple[int, ...], reason: str, most: int = MAX_DENSE_ENTRIES) -> None:
    """Refuse an array past the limit, before its memory is taken."""
    entries = np.prod(shape, dtype=float)
    if entries > most:
        raise ValueError(
            f"{reason}: {' × '.join(f'{size:,}' for size in shape)} would take "
            f"{entries / 2**27:,.1f} GiB, past the limit of {most:,} entries "
            f"({most / 2**27:g} GiB). Make it smaller."
        )


def _from_frame(X: Any, fitted: Columns | None) -> tuple[np.ndarray, Columns]:
    import narwhals as nw

    frame: Any = nw.from_native(X)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    schema = frame.schema
    labels = tuple(schema) if fitted is None else fitted.labels
    if absent := [label for label in labels if label not in schema]:
        raise ValueError(f"X lacks columns that the model was fitted with: {_some(absent)}.")

    plain = {label for label in labels if schema[label].is_numeric() or schema[label] == nw.Boolean}
    if fitted is None:
        categorical = {label for label in labels if schema[label] in (nw.Categorical, nw.Enum)}
        levels = {
            label: tuple(frame.get_column(label).drop_nulls().unique().sort().to_list()) or (None,)
            for label in categorical
        }
        fitted = Columns(labels, tuple(levels.get(label) for label in labels))
    if plain == set(labels) and labels == tuple(schema) and not fitted.indicators.any():
        return as_numbers("X", frame.to_numpy()), fitted

    if fitted.indicators.any():
        require_room((len(frame), sum(fitted.widths)), "X gets one column for each category level")
    matrix = np.zeros((len(frame), sum(fitted.widths)), order="F")
    starts, unusable = np.cumsum([0, *fitted.widths])[:-1], []
    for label, known, start in zip(labels, fitted.levels, starts, strict=True):
        column = frame.get_column(label)
        if known is None:
            try:
                matrix[:, start] = as_numbers("X", column.to_numpy())
            except TypeError:
                unusable.append(label)
            continue
        values = column.to_list()
        missing = column.is_null().to_numpy()
        missing = missing | np.array([isinstance(v, float) and math.isnan(v) for v in values], bool)
        places = {level: start + place for place, level in enumerate(known)}
        found = np.array([places.get(value, -1) for value in values], dtype=int)
        texts = {isinstance(level, str) for level in known}
        for row in np.flatnonzero((found < 0) & ~missing):
            if isinstance(values[row], str) not in texts:
                raise TypeError(
                    f"Column {label!r} holds {values[row]!r}, but was fitted with levels such as "
                    f"{known[0]!r}. Convert it to the same type."
                )
        matrix[np.flatnonzero(found >= 0), found[found >= 0]] = 1
        matrix[missing, start] = np.nan
    if unusable:
        raise TypeError(
            f"X has columns of text, dates or other objects: {_some(unusable)}. Make them numbers "
            "or categories, as with X[column].astype('category'), or drop them."
        )
    # Here a missing category can be named by its column, and not by the indicator that marks it.
    if np.isnan(matrix[:, starts[fitted.indicators[starts]]]).any():
        require_finite("X", matrix, [labels[owner] for owner in fitted.owners])
    return matrix, fitted


def _some(labels: list[Any]) -> str:
    return ", ".join(map(repr, labels[:10])) + (", …" if len(labels) > 10 else "")
