"""A first look at stored rows: their magnitudes, their gaps, and their columns' moments."""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import kernel
from streamkm.kernels.cpu.accumulate import add_exactly, exact_product
from streamkm.kernels.cpu.raw_rows import RawRows, add_lanes, largest_lane, least_lane, read_stored
from streamkm.kernels.simd import load, maximum, minimum, splat, where


@kernel
def block_statistics(
    rows: RawRows, accumulators: Array, first: int, values: Array
) -> tuple[float, float, int, int]:
    """The least magnitude but zero, the largest, the incomplete rows, and the first of those.

    Adds the values and squares of columns from `first` on to `accumulators` (m, 2, LEDGER_SIZE).
    """
    smallest, largest = splat(np.inf, 8), splat(0.0, 8)
    incomplete, first_incomplete = 0, -1
    for row in range(rows.length):
        read_stored(rows, row, values)
        low, high, nan_if_incomplete = smallest, largest, splat(0.0, 8)
        for j in range(0, rows.width, 8):
            value = load(values, j, 8)
            size = maximum(value * -1.0, value)
            low, high = minimum(where(size == 0, np.inf, size), low), maximum(size, high)
            nan_if_incomplete += value - value
        if add_lanes(nan_if_incomplete) != 0:
            first_incomplete = first_incomplete if incomplete else row
            incomplete += 1
            continue
        smallest, largest = low, high
        for column in range(len(accumulators)):
            cell = values[first + column]
            square, error = exact_product(cell, cell)
            add_exactly(accumulators[column, 0], cell)
            add_exactly(accumulators[column, 1], square)
            if error:
                add_exactly(accumulators[column, 1], error)
    return least_lane(smallest), largest_lane(largest), incomplete, first_incomplete
