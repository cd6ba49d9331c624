"""A first look at stored rows: their magnitudes, their gaps, and their columns' moments."""

import numpy as np
from numpy import float64, int64

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.accumulate import add_exactly, exact_product
from streamkm.kernels.cpu.raw_rows import RawRows, largest_lane, least_lane, read_columns, read_row
from streamkm.kernels.cpu.row_batches import add_row_lanes, batch_from, prefetch_batch, rows_ahead
from streamkm.kernels.simd import (
    as_bits,
    fold_max,
    fold_min,
    maximum,
    minimum,
    splat,
    spread,
    view,
    where,
)

INFINITE = 2047 << 52


@kernel
def block_statistics(
    rows: RawRows, accumulators: Array, first: int, values: Array
) -> tuple[float, float, int, int]:
    """The least magnitude but zero, the largest, the incomplete rows, and the first of those.

    Adds the values and squares of columns from `first` on to `accumulators` (m, 2, size).
    `values` (padded d,) is working space.
    """
    smallest, largest, incomplete, first_incomplete = splat(np.inf, 8), splat(0.0, 8), 0, -1
    for start in range(0, rows.length, 8):
        batch = batch_from(start, rows.length)
        prefetch_batch(rows, batch_from(start + rows_ahead(rows), rows.length))
        # Magnitudes order like their bits, with NaN last. One less than zero's bits are a NaN's.
        low, high = splat(np.inf, 64), splat(0, 64)
        for j in range(0, rows.width, 8):
            bits = view(read_columns(rows, batch, j), int64) & (2**63 - 1)
            low, high = minimum(view(bits - 1, float64), low), maximum(bits, high)
        finite, complete = as_bits(high < INFINITE), 255
        if finite != -1:
            marks = add_row_lanes(view(high, float64) * 0.0)
            complete, is_whole = as_bits(marks == 0), spread(marks, 8) == 0
            low, high = where(is_whole, low, np.inf), where(is_whole, high, 0)
        smallest = minimum(fold_min(low, 32, 8), smallest)
        largest = maximum(fold_max(view(high, float64), 32, 8), largest)
        for at in range(min(rows.length - start, 8) if len(accumulators) or complete < 255 else 0):
            if not complete >> at & 1:
                first_incomplete = first_incomplete if incomplete else start + at
                incomplete += 1
            elif len(accumulators):
                read_row(rows, start + at, values)
                for column in range(len(accumulators)):
                    add_moments(accumulators[column], values[first + column])
    below = least_lane(smallest)
    return (
        view(view(below, int64) + (below < np.inf), float64),
        largest_lane(largest),
        incomplete,
        first_incomplete,
    )


@inline
def add_moments(accumulators: Array, value: float) -> None:
    square, error = exact_product(value, value)
    add_exactly(accumulators[0], value)
    add_exactly(accumulators[1], square)
    if error:
        add_exactly(accumulators[1], error)
