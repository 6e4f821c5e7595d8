"""Walker's alias method: a draw from any finite law with two look-ups."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

_COLUMN_MASS = 2**32
# With this many columns, probabilities are rounded to multiples of 2⁻⁴⁰.
_FEWEST_COLUMNS = 256


class Alias(NamedTuple):
    """One law a row. A uniform column stands with the chance ``keep / 2³²``, else ``other``."""

    keep: Any
    other: Any

    @classmethod
    def of(cls, pmf: np.ndarray) -> "Alias":
        """Build the tables for laws ``[rows, outcomes]``, all rows in one sweep."""
        rows, outcomes = pmf.shape
        columns = max(1 << (outcomes - 1).bit_length(), _FEWEST_COLUMNS)
        mass = np.zeros((rows, columns), np.int64)
        mass[:, :outcomes] = np.rint(pmf * (columns * _COLUMN_MASS))
        mass[np.arange(rows), mass.argmax(1)] += columns * _COLUMN_MASS - mass.sum(1)
        # Lay the deficits of the light columns end to end, and beside them the excesses of the
        # heavy ones. A heavy column fills each deficit that starts beside it. What it overpays
        # becomes its own deficit, which the next heavy column fills.
        mass = mass.ravel()
        light, heavy = np.flatnonzero(mass < _COLUMN_MASS), np.flatnonzero(mass > _COLUMN_MASS)
        deficits = np.append(0, np.cumsum(_COLUMN_MASS - mass[light]))
        excesses = np.cumsum(mass[heavy] - _COLUMN_MASS)
        other = np.arange(mass.size)
        other[light] = heavy[np.searchsorted(excesses, deficits[:-1], "right")]
        overpaid = deficits[np.searchsorted(deficits, excesses)] - excesses
        mass[heavy] = _COLUMN_MASS - overpaid
        other[heavy] = np.where(overpaid > 0, np.roll(heavy, -1), heavy)
        keep = np.minimum(mass, _COLUMN_MASS - 1)
        return cls(*(t.astype(np.uint32).reshape(rows, -1) for t in (keep, other % columns)))

    @property
    def columns(self) -> int:
        return self.keep.shape[-1]

    def sample(self, rows: ArrayLike, choice: Array, coin: Array) -> Array:
        """Draw from the laws in ``rows``, using the low bits of ``choice`` and all of ``coin``."""
        column = choice & (self.columns - 1)
        index = jnp.asarray(rows).astype(jnp.uint32) * self.columns + column
        keep, other = (
            jnp.ravel(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for table in self
        )
        return jnp.where(coin < keep, column, other)
