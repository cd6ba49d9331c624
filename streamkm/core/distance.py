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
