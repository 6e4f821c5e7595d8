"""Walker's alias method: a draw from any finite law with two look-ups."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

# With this many columns, probabilities are rounded to multiples of 2⁻⁴⁰.
FEWEST_COLUMNS = 256


def pair_columns(mass: np.ndarray, full: int) -> tuple[np.ndarray, np.ndarray]:
    """Give each column's own mass and its alias, for integer rows that average ``full`` a column.

    Lay the deficits of the light columns end to end, and beside them the excesses of the heavy
    ones. A heavy column fills each deficit that starts beside it. What it overpays becomes its own
    deficit, which the next heavy column fills. One sweep serves all rows.
    """
    keep, other = mass.flatten(), np.arange(mass.size)
    light, heavy = np.flatnonzero(keep < full), np.flatnonzero(keep > full)
    deficits, excesses = np.append(0, np.cumsum(full - keep[light])), np.cumsum(keep[heavy] - full)
    other[light] = heavy[np.searchsorted(excesses, deficits[:-1], "right")]
    overpaid = deficits[np.searchsorted(deficits, excesses)] - excesses
    keep[heavy] = full - overpaid
    other[heavy] = np.where(overpaid > 0, np.roll(heavy, -1), heavy)
    keep, other = np.minimum(keep, full - 1), other % mass.shape[-1]
    return keep.astype(np.uint32).reshape(mass.shape), other.astype(np.uint32).reshape(mass.shape)


def look_up(table: Any, rows: ArrayLike, columns: Array) -> Array:
    """Give ``table[rows, columns]``, without the cost of checking the indices."""
    index = jnp.asarray(rows).astype(jnp.uint32) * table.shape[1] + columns
    return jnp.ravel(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Alias(NamedTuple):
    """One law a row. A uniform column stands with the chance ``keep / 2³²``, else ``other``."""

    keep: Any
    other: Any

    @classmethod
    def of(cls, pmf: np.ndarray) -> "Alias":
        """Build the tables for laws ``[rows, outcomes]``."""
        rows, outcomes = pmf.shape
        columns = max(1 << (outcomes - 1).bit_length(), FEWEST_COLUMNS)
        mass = np.zeros((rows, columns), np.int64)
        mass[:, :outcomes] = np.rint(pmf * (columns << 32))
        mass[np.arange(rows), mass.argmax(1)] += (columns << 32) - mass.sum(1)
        return cls(*pair_columns(mass, 2**32))

    @property
    def columns(self) -> int:
        return self.keep.shape[-1]

    def sample(self, rows: ArrayLike, choice: Array, coin: Array) -> Array:
        """Draw from the laws in ``rows``, using the low bits of ``choice`` and all of ``coin``."""
        column = choice & (self.columns - 1)
        keep, other = (look_up(table, rows, column) for table in self)
        return jnp.where(coin < keep, column, other)
