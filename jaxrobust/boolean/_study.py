"""What a front door was asked to study: models, noise levels, and the grid that they form."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrobust.boolean._custom import RandomFunction
from jaxrobust.boolean._dense import DenseNet
from jaxrobust.boolean._network import Network
from jaxrobust.boolean._noise import Levels
from jaxrobust.boolean._wrap import as_function

_MOST_MODELS_NAMED = 4


def as_model(model: Any, n: Any) -> Any:
    """Give a network or a random function. A fixed function becomes a network of depth 0."""
    if isinstance(model, Network | RandomFunction):
        if n is not None:
            raise TypeError(f"{model} has its own number of inputs, so leave n out.")
        return model
    function = as_function("model", model)
    return DenseNet(function.check_size(n) if n is None else n, 0, head=function)


def is_fixed(model: Any) -> bool:
    """Tell whether a model has no weights to draw."""
    return isinstance(model, Network) and model.depth == 0  # type: ignore[attr-defined]


class Study(NamedTuple):
    """Single models with their levels, in the order of a result's flattened leading axes."""

    title: str
    models: list[Any]
    levels: list[Levels]
    axes: tuple[str, ...]
    grid: dict[str, np.ndarray]

    @classmethod
    def of(cls, model: Any, eps: Any, flips: Any, n: Any) -> "Study":
        """Check the arguments, and lay out the grid."""
        if isinstance(model, list | tuple):
            title, models, lengths, values = _listed(model, n)
        else:
            title, models, lengths, values = _gridded(model, n)
        by_width = {size: Levels.of(eps, flips, size) for size in {one.n for one in models}}
        levels = [by_width[one.n] for one in models]
        name, _, level_shape = levels[0]
        if any(other.shape != level_shape for other in levels):
            raise ValueError(f"{name} must give the same number of levels for every n.")
        shape = (*lengths.values(), *level_shape)
        columns = {
            key: np.repeat(column, math.prod(level_shape)).reshape(shape)
            for key, column in values.items()
        }
        columns[name] = np.reshape([one.values for one in levels], shape)
        return cls(title, models, levels, (*lengths, *[name] * len(level_shape)), columns)

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.grid.values())).shape

    def arrange(self, per_model: Any) -> np.ndarray:
        """Give values ``[models, levels, ...]`` the grid's shape."""
        values = np.asarray(per_model)
        return values.reshape(self.shape + values.shape[2:])

    def odd(self) -> np.ndarray:
        """Tell at each point whether all of its networks are odd."""
        pairs = zip(self.models, self.levels, strict=True)
        return self.arrange([[model.odd] * len(levels.values) for model, levels in pairs])

    def unflipped(self) -> np.ndarray:
        """Give at each point the chance that no bit flips."""
        pairs = zip(self.models, self.levels, strict=True)
        return self.arrange([levels.unflipped(model.n) for model, levels in pairs])

    def by_depth(self, indices: list[int], kind: Callable[[DenseNet], bool]) -> list[list[int]]:
        """Group the dense networks at ``indices`` that differ in depth only, shallowest first."""
        groups: dict[Hashable, list[int]] = {}
        for index in sorted(indices, key=lambda index: self.models[index].depth):
            net = self.models[index]
            # A head with weights counts by identity: hashing a classifier would read them all.
            head = id(net.head) if jax.tree.leaves(net.head) else net.head
            groups.setdefault((net.n, net.rho, head, kind(net)), []).append(index)
        return list(groups.values())


_Layout = tuple[str, list[Any], dict[str, int], dict[str, list[Any]]]


def _gridded(given: Any, n: Any) -> _Layout:
    model = as_model(given, n)
    lengths = {name: len(values) for name, values in getattr(model, "grid", {}).items()}
    models = model.points() if lengths else [model]
    values = {name: [getattr(one, name) for one in models] for name in lengths}
    if len({one.n for one in models}) > 1 and "width" not in lengths:
        values["n"] = [one.n for one in models]
    if model is given:
        return repr(model), models, lengths, values
    return f"{model.head!r} on n={model.n}", models, lengths, values


def _listed(given: Any, n: Any) -> _Layout:
    models = [as_model(one, n) for one in given]
    if not models or any(getattr(one, "grid", None) for one in models):
        raise ValueError(
            "A list of models must hold at least one, each with one n, one depth and one rho."
        )
    values = {"model": list(range(len(models)))}
    for name in "n", "depth", "rho":
        if all(hasattr(one, name) for one in models):
            values[name] = [getattr(one, name) for one in models]
    names = [f"{index}: {one}" for index, one in enumerate(given[:_MOST_MODELS_NAMED])]
    title = f"models {'; '.join(names)}" if len(names) == len(models) else f"{len(models)} models"
    return title, models, {"model": len(models)}, values
