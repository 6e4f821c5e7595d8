"""The options that can differ between columns: factors, standardising and groups."""

from typing import Any

import numpy as np

from jaxrobust._tables import Columns, as_vector
from jaxrobust.linear._options import check_factors, require_even_factors


def _is_mapping(given: Any, columns: Columns | None) -> bool:
    # A pandas series is a mapping too, unless its index says nothing about X's columns.
    keys = list(given.keys()) if hasattr(given, "keys") else []
    return isinstance(given, dict) or (columns is not None and keys != list(range(len(keys))))


def _is_collection(entry: Any) -> bool:
    return isinstance(entry, set | frozenset) or np.ndim(entry) > 0


def _look_up(name: str, given: Any, columns: Columns | None, p: int) -> dict[int, Any]:
    """Give the values of a mapping from labels, names or numbers, by the coefficient's place."""
    columns, lookup = columns or Columns(tuple(range(p)), (None,) * p), dict(given)
    if unknown := set(lookup) - {*columns.labels, *columns.names}:
        raise ValueError(f"{name} names columns that X lacks: {list(unknown)}.")
    keys = enumerate(zip(columns.names, columns.owners, strict=True))
    return {
        place: lookup[own] if own in lookup else lookup[columns.labels[owner]]
        for place, (own, owner) in keys
        if own in lookup or columns.labels[owner] in lookup
    }


def _widen(name: str, values: np.ndarray, columns: Columns | None, p: int) -> np.ndarray:
    """Give a value for each coefficient, from those or from one for each column of the frame."""
    if columns is not None and values.shape == (len(columns.labels),):
        return values[columns.owners]
    if values.shape != (p,):
        count = p if columns is None else len(columns.labels)
        raise ValueError(
            f"{name} must hold one value for each of X's {count} columns, but its shape is "
            f"{values.shape}."
        )
    return values


def read_standardize(given: Any, columns: Columns | None, p: int) -> np.ndarray:
    """Tell which columns to scale. Indicators are scaled only if they are singled out."""
    default = np.ones(p, bool) if columns is None else ~columns.indicators
    if _is_mapping(given, columns):
        found = _look_up("standardize", given, columns, p)
        given = [found.get(place, flag) for place, flag in enumerate(default)]
    flags = np.asarray(given)
    if flags.dtype.kind not in "biu" or ((flags != 0) & (flags != 1)).any():
        raise TypeError(
            f"standardize must be True or False, or one for each column, not {given!r}."
        )
    return _widen("standardize", flags != 0, columns, p) if flags.ndim else default & bool(flags)


def read_groups(given: Any, columns: Columns | None, p: int) -> np.ndarray | None:
    """Give each coefficient's group, numbered from 0. A category's indicators stay together."""
    if given is None:
        return None
    owners = np.arange(p) if columns is None else columns.owners
    if isinstance(given, str) or not hasattr(given, "__len__"):
        if given != "columns":
            raise ValueError(
                f"groups must be 'columns' or say which belong together, not {given!r}."
            )
        return owners
    if not _is_mapping(given, columns) and any(map(_is_collection, given)):
        lists = [members if _is_collection(members) else [members] for members in given]
        pairs = [(key, group) for group, members in enumerate(lists) for key in members]
        if len(given := dict(pairs)) < len(pairs):
            raise ValueError("groups lists a column twice. Groups may not overlap.")
    if _is_mapping(given, columns):
        found = _look_up("groups", given, columns, p)
        labels = [(True, found[j]) if j in found else (False, owners[j]) for j in range(p)]
    else:
        labels = _widen("groups", np.asarray(given), columns, p).tolist()
        if any(label is None or label != label for label in labels):
            raise ValueError("groups has a missing label. Give that column a label of its own.")
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return np.array([numbers[label] for label in labels])


def read_factors(
    given: Any, columns: Columns | None, p: int, groups: np.ndarray | None
) -> np.ndarray:
    """Give each coefficient's penalty factor. The default is the root of its group's size."""
    labels = np.arange(p) if groups is None else groups
    factors = np.sqrt(np.bincount(labels))[labels]
    if given is None:
        return factors
    if _is_mapping(given, columns):
        found = _look_up("penalty_factor", given, columns, p)
        named = np.array(list(found), int)
        values = np.asarray(as_vector("penalty_factor", list(found.values())))
        shared = np.sqrt(np.bincount(labels))
        shared[labels[named[values < np.inf]]] = values[values < np.inf]
        factors = shared[labels]
        factors[named] = values
    else:
        factors = np.asarray(as_vector("penalty_factor", given))
        per_column = factors.shape == (p,) or (columns and factors.shape == (len(columns.labels),))
        by_group = factors.shape == (labels.max() + 1,) and not per_column
        factors = factors[labels] if by_group else _widen("penalty_factor", factors, columns, p)
    check_factors(factors)
    require_even_factors(factors, groups)
    return factors
