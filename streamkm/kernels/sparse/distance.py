"""The sparse distance of `core.distance`, compiled, and other sums over a row's entries."""

from typing import NamedTuple

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.sparse_rows import SparseRows
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.accumulate import add_compensated
from streamkm.kernels.cpu.block_statistics import add_moments
from streamkm.kernels.cpu.raw_rows import add_lanes
from streamkm.kernels.simd import load


class Entries(NamedTuple):
    """Those of `SparseRows`."""

    starts: Array
    columns: Array
    values: Array


def entries_of(rows: SparseRows) -> Entries:
    """Read-only, so that a kernel is compiled for one type."""
    views = [rows.starts.view(), rows.columns.view(np.uint32), rows.values.view()]
    for view in views:
        view.flags.writeable = False
    return Entries(*views)


@inline
def squared_distance(rows: Entries, row: int, center: Array, norm: Array) -> float:
    """`norm` is the center's ‖c‖², and its rounding error."""
    near = held = error = 0.0
    for at in range(rows.starts[row], rows.starts[row + 1]):
        own = center[rows.columns[at]] * (rows.values[at] != 0)
        near += (rows.values[at] - own) * (rows.values[at] - own)
        held, error = add_compensated(held, error, own * own)
    return near + max((norm[0] - held) + (norm[1] - error), 0.0)


@kernel
def measure(
    rows: Entries, which: Array, labels: Array, centers: Array, norms: Array, squared: Array
) -> None:
    """The listed rows' distances from the listed centers; NaN for the label −1."""
    for at, label in enumerate(labels):
        found = squared_distance(rows, which[at], centers[label], norms[label])
        squared[at] = found if label >= 0 else np.nan


@kernel
def add_products(rows: Entries, factors: Array, partial: Array, sums: Array) -> None:
    """With a factor for each entry, and in the order of `add_columns`. `partial` (8,) is spare."""
    for row in range(len(sums)):
        partial[:] = 0.0
        for at in range(rows.starts[row], rows.starts[row + 1]):
            partial[rows.columns[at] & 7] += rows.values[at] * factors[at]
        sums[row] = add_lanes(load(partial, 0, 8))


@kernel
def add_column_moments(rows: Entries, accumulators: Array, first: int) -> None:
    """To `accumulators` (m, 2, size), for the columns from `first` on."""
    for at, column in enumerate(rows.columns):
        if first <= column < first + len(accumulators):
            add_moments(accumulators[column - first], rows.values[at])


@kernel
def add_matrix_product(rows: Entries, matrix: Array, products: Array) -> None:
    """Add the rows times `matrix` (d, k) to `products` (n, k)."""
    for row in range(len(products)):
        for at in range(rows.starts[row], rows.starts[row + 1]):
            value, factors, sums = rows.values[at], matrix[rows.columns[at]], products[row]
            for place in range(len(sums)):
                sums[place] += value * factors[place]
