"""`Path`: the result of `fit_path`."""

import dataclasses
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxrobust._checks import require_choice, require_finite, require_nonnegative
from jaxrobust._extras import import_extra
from jaxrobust._tables import Columns, as_matrix, as_numbers
from jaxrobust.linear._certificate import Status
from jaxrobust.linear._families import Family, Gaussian
from jaxrobust.linear._options import as_offset, check_shapes
from jaxrobust.penalties import Penalty
from jaxrobust.penalties._base import grid_cells, grid_shape

if TYPE_CHECKING:
    import pandas as pd

# Strengths that agree to this share are the same one, so a printed value finds its point.
_SAME_STRENGTH = 5e-4


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Path:
    """Fitted models, on the data's own scale.

    Every array starts with the axes of ``lams``: ``[L]`` for one path, ``[G, L]`` for a grid of
    shape parameters, and without the last of them after `at`.

    Attributes:
        lams: The strengths.
        coef: The coefficients, with a last axis of columns. The multinomial's have an axis of
            classes before it.
        intercept: The intercepts. The multinomial's have a last axis of classes, and sum to zero.
        status: `Status` codes.
        residual: The largest distance of any column from stationarity, on the solver's scale.
        penalty: The penalty, with its grid.
        columns: The data frame's columns, if X was one.
        has_offset: Whether `predict` needs an offset.
        family: The loss.
        classes: The sorted labels of a classifier. The binomial models the chance of the second.
    """

    lams: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    status: np.ndarray
    residual: np.ndarray
    penalty: Penalty
    columns: Columns | None
    has_offset: bool
    family: Family = dataclasses.field(default=Gaussian())
    classes: np.ndarray | None = None

    def arrays(self) -> dict[str, Any]:
        """Give the fields that hold something for each point, by name."""
        names = "lams", "coef", "intercept", "status", "residual"
        return {name: getattr(self, name) for name in names}

    @property
    def converged(self) -> np.ndarray:
        """Whether each point's residual is within the tolerance."""
        return self.status == int(Status.CONVERGED)

    @property
    def nonzero(self) -> np.ndarray:
        """The number of columns with a non-zero coefficient at each point."""
        return np.count_nonzero(self.support, axis=-1)

    @property
    def support(self) -> np.ndarray:
        """Whether each column has a non-zero coefficient, for any class."""
        return (self.coef != 0).any(-2) if self._by_class else self.coef != 0

    @property
    def _by_class(self) -> bool:
        return np.ndim(self.intercept) > np.ndim(self.lams)

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The name of each coefficient: from the data frame, or ``x0``, ``x1`` and so on."""
        if self.columns is None:
            return tuple(f"x{column}" for column in range(self.coef.shape[-1]))
        return self.columns.names

    @property
    def grid(self) -> dict[str, np.ndarray]:
        """The shape parameters that vary, by name, each in the shape of the grid."""
        leaves = jax.tree.leaves_with_path(self.penalty)
        varied = {jax.tree_util.keystr(key)[1:]: leaf for key, leaf in leaves if np.ndim(leaf)}
        return dict(zip(varied, np.broadcast_arrays(*varied.values()), strict=True))

    def __getitem__(self, index: Any) -> "Path":
        """Pick by position along the leading axes: ``path[g]`` of a grid, or ``path[g, l]``."""
        places = np.arange(self.lams.size).reshape(self.lams.shape)[index]
        spare = self.lams.ndim - len(grid_shape(self.penalty))
        cells = places // (self.lams.shape[-1] if spare else 1)
        if spare and cells.ndim and cells.size and (cells == cells[..., :1]).all():
            cells = cells[..., 0]
        return dataclasses.replace(self._pick(places), penalty=grid_cells(self.penalty, cells))

    def at(self, lam: float) -> "Path":
        """Give the model at one strength; on a grid, one for each shape parameter.

        Between two fitted strengths it is interpolated, and has `Status.INTERPOLATED`. For a
        certified model there, pass that strength to `fit_path`.
        """
        if np.ndim(lam) or self.lams.ndim == len(grid_shape(self.penalty)):
            raise ValueError(
                "at takes one strength, and needs a path that has several to pick from."
            )
        require_nonnegative("lam", lam)
        gaps = self.lams - lam
        same = np.abs(gaps) <= _SAME_STRENGTH * lam
        nearest = same.any(-1, keepdims=True) & (
            np.abs(gaps) == np.abs(gaps).min(-1, keepdims=True)
        )
        gaps = np.where(nearest, 0, gaps)
        if ((gaps.max(-1) < 0) | (gaps.min(-1) > 0)).any():
            raise ValueError(
                f"lam={lam:g} is outside the fitted strengths, {self.lams.min(-1).max():g} to "
                f"{self.lams.max(-1).min():g}. Pass it to fit_path in lams."
            )
        first = np.arange(0, gaps.size, gaps.shape[-1]).reshape(gaps.shape[:-1])
        above, below = (
            self._pick(first + np.where(side >= 0, side, np.inf).argmin(-1))
            for side in (gaps, -gaps)
        )
        span = above.lams - below.lams
        share = np.where(span > 0, (lam - below.lams) / np.where(span > 0, span, 1), 0)
        sound = (span > 0) & above.converged & below.converged
        share = share[..., None] if self._by_class else share
        worse = np.maximum(above.status, below.status)
        return dataclasses.replace(
            below,
            lams=np.where(span > 0, lam, below.lams)[()],
            coef=below.coef + share[..., None] * (above.coef - below.coef),
            intercept=below.intercept + share * (above.intercept - below.intercept),
            status=np.where(sound, Status.INTERPOLATED, worse).astype(np.int8)[()],
            residual=np.where(span > 0, np.nan, below.residual)[()],
        )

    def predict(self, X: Any, offset: Any = None, *, kind: str = "response") -> np.ndarray:
        """Give each model's predictions, with a last axis of rows, or of rows and then classes.

        A frame's columns are matched by name. A level that the fit did not see counts as none.

        Args:
            X: The rows to predict.
            offset: Their offsets, if the fit had some.
            kind: ``"response"`` gives the mean of y, which for a classifier is a probability.
                ``"link"`` gives the linear predictor, and ``"class"`` the likeliest label.
        """
        require_choice("kind", kind, ["response", "link", "class"][: 2 + self.family.labelled])
        X, _ = as_matrix(X, self.columns)
        check_shapes(X, None)
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(
                f"The model needs X as [rows, {self.coef.shape[-1]}], but X has {X.shape[1]} "
                "column(s). A vector counts as one column: pass one row as [row]."
            )
        require_finite("X", X, None if self.columns is None else self.names)
        if offset is not None:
            runs = self.coef.shape[-2] if self._by_class else 1
            offset = as_offset(as_numbers("offset", offset), len(X), runs)
        elif self.has_offset:
            raise ValueError("This model was fitted with an offset, so predict needs offset too.")
        eta = predictors(self.coef, self.intercept, X, offset).reshape(
            *np.shape(self.lams), -1, len(X)
        )
        if kind == "class" and self.classes is not None:
            return self.classes[eta.argmax(-2) if self._by_class else (eta[..., 0, :] > 0) * 1]
        values = eta if kind == "link" else self.family.mean(eta)
        return values.swapaxes(-1, -2) if self._by_class else values[..., 0, :]

    def to_frame(self) -> "pd.DataFrame":
        """Give a pandas table with a row for each point, and a column for each coefficient.

        The coefficients come last. One whose name is taken gets the prefix ``coef:``. The
        multinomial has a row for each class at each point.
        """
        pandas = import_extra("pandas", "pandas")
        fields = {"converged": self.converged, "residual": self.residual}
        summary = tabulate(self, **fields, intercept=self.intercept)
        names = [f"coef:{name}" if name in summary else name for name in self.names]
        coef = pandas.DataFrame(self.coef.reshape(-1, len(names)), columns=names)
        return pandas.concat([summary, coef], axis=1)

    def __repr__(self) -> str:
        def span(values: np.ndarray, form: str) -> str:
            low, high = format(values.min(), form), format(values.max(), form)
            return low if low == high else f"{low} to {high}"

        if not isinstance(self.lams, np.ndarray | np.generic) or not self.lams.size:
            return "Path(...)"
        with np.printoptions(precision=3, threshold=8):
            penalty = repr(self.penalty)
        counts = np.bincount(np.ravel(self.status))
        states = [
            f"{n} {Status(code).name.lower().replace('_', ' ')}"
            for code, n in enumerate(counts)
            if n
        ]
        return (
            f"Path of {penalty}{'' if self.family == Gaussian() else f', {self.family.name}'}\n"
            f"  points:  {', '.join(states)}, in the shape {list(self.lams.shape)}\n"
            f"  lams:    {span(self.lams, '.4g')}\n"
            f"  nonzero: {span(np.asarray(self.nonzero), 'd')} of {self.coef.shape[-1]}"
        )

    def _pick(self, places: np.ndarray) -> "Path":
        """Give the points at these flat positions."""
        index = np.unravel_index(places, self.lams.shape)
        return dataclasses.replace(self, **{name: v[index] for name, v in self.arrays().items()})


def predictors(
    coef: np.ndarray, intercept: np.ndarray, X: np.ndarray, offset: np.ndarray | None
) -> np.ndarray:
    """Give the linear predictors of checked rows, with the models and classes along one axis."""
    coef, support = coef.reshape(-1, X.shape[1]), slice(None)
    if len(used := np.flatnonzero(coef.any(0))) < X.shape[1] / 4:
        support = used  # type: ignore[assignment]
    eta = coef[:, support] @ X[:, support].T + np.reshape(intercept, (-1, 1))
    return eta if offset is None else (eta.reshape(-1, *offset.shape) + offset).reshape(eta.shape)


def tabulate(path: Path, **fields: np.ndarray) -> "pd.DataFrame":
    """Give a table of values for each point, or for each class or coefficient of each point."""
    shape = max((np.shape(values) for values in fields.values()), key=len)
    keys = path.grid | {"lam": path.lams}
    if shape == path.coef.shape:
        names = np.fromiter(path.names, object, len(path.names))
        keys["name"] = np.broadcast_to(names, shape)
    else:
        keys["nonzero"] = path.nonzero
    if len(shape) > np.ndim(path.lams) and np.ndim(path.intercept) > np.ndim(path.lams):
        keys["class"] = np.broadcast_to(np.asarray(path.classes), path.intercept.shape)

    def flat(values: np.ndarray) -> np.ndarray:
        spare = (1,) * (len(shape) - np.ndim(values))
        return np.broadcast_to(np.reshape(values, np.shape(values) + spare), shape).ravel()

    return import_extra("pandas", "pandas").DataFrame(
        {k: flat(v) for k, v in (keys | fields).items()}
    )


def _flatten(path: Path) -> tuple[list[tuple[Any, Any]], Any]:
    children = path.arrays() | {"penalty": path.penalty, "family": path.family}
    classes = None if path.classes is None else (tuple(path.classes), path.classes.dtype)
    keyed = [(jax.tree_util.GetAttrKey(name), child) for name, child in children.items()]
    return keyed, (path.columns, path.has_offset, classes)


def _unflatten(statics: Any, children: Any) -> Path:
    (*fields, family), (columns, has_offset, classes) = children, statics
    return Path(*fields, columns, has_offset, family, classes and np.array(*classes))  # type: ignore[call-arg]


# Labels can be text, which JAX cannot hold as a leaf, nor hash as an array.
jax.tree_util.register_pytree_with_keys(Path, _flatten, _unflatten)
