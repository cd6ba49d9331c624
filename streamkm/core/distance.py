"""The one definition of distance, in plain NumPy. Every engine must give the same bits."""

import numpy as np

from streamkm.core.arrays import Array, round_up


def padded(values: Array) -> Array:
    """A float64 copy, with zeros up to a multiple of eight columns."""
    *lead, width = values.shape
    wider = np.zeros((*lead, round_up(width, 8)))
    wider[..., :width] = values
    return wider


def add_columns(terms: Array) -> Array:
    """Sums over the last axis: column j goes to partial sum j mod 8, and these into a tree.

    NumPy's own `sum` has another order, which varies with the layout.
    """
    wide = padded(terms)
    partial = wide[..., :8]
    if wide.shape[-1] > partial.size > 0:  # Few long rows, for which a loop is slow.
        partial = np.cumsum(wide.reshape(*wide.shape[:-1], -1, 8), axis=-2)[..., -1, :]
    else:
        for start in range(8, wide.shape[-1], 8):
            partial += wide[..., start : start + 8]
    four = partial[..., :4] + partial[..., 4:]
    two = four[..., :2] + four[..., 2:]
    return two[..., 0] + two[..., 1]


def squared_distances(a: Array, b: Array) -> Array:
    return add_columns(np.square(a - b))


def lengths(rows: Array) -> Array:
    return np.sqrt(add_columns(np.square(rows)))


def to_unit_length(rows: Array) -> Array:
    """A zero row stays zero."""
    length = lengths(rows)
    return rows * (1.0 / np.where(length > 0, length, 1.0))[..., None]


def sparse_squared_distances(rows: Array, centers: Array) -> Array:
    """For rows that were given as sparse: a center's ‖c‖² stands in for the columns that they lack.

    Sums run from left to right. Those of c² keep their rounding errors, so no digits cancel.
    """
    is_held, squares = rows != 0, np.square(centers)
    near = np.cumsum(np.square(rows - centers) * is_held, axis=-1)[..., -1]
    (whole, whole_error), (held, held_error) = map(_compensated, (squares, squares * is_held))
    return near + np.maximum((whole - held) + (whole_error - held_error), 0)


def _compensated(terms: Array) -> tuple[Array, Array]:
    after = np.cumsum(terms, axis=-1)
    before = np.concatenate([np.zeros_like(after[..., :1]), after[..., :-1]], axis=-1)
    errors = (before - (after - (after - before))) + (terms - (after - before))
    return after[..., -1], np.cumsum(errors, axis=-1)[..., -1]
