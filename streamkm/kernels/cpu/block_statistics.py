"""A first look at stored rows: their magnitudes, their gaps, and their columns' moments."""

from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.accumulate import add_exactly, exact_product
from streamkm.kernels.cpu.raw_rows import RawRows, add_lanes, largest_lane, least_lane, read_run
from streamkm.kernels.simd import load, maximum, minimum, splat, where


@kernel
def block_statistics(
    rows: RawRows, accumulators: Array, first: int, values: Array
) -> tuple[float, float, int, int]:
    """The least magnitude but zero, the largest, the incomplete rows, and the first of those.

    Adds the values and squares of columns from `first` on to `accumulators` (m, 2, size).
    `values` (some rows, padded d) is working space.
    """
    smallest, largest = splat(np.inf, 8), splat(0.0, 8)
    incomplete, first_incomplete, pitch = 0, -1, values.shape[1]
    for start in range(0, rows.length, len(values)):
        count = min(len(values), rows.length - start)
        read_run(rows, start, count, values)
        low, high, is_complete = _scan(values, 0, count * pitch, smallest, largest)
        if is_complete:
            smallest, largest = low, high
        for row in range(count if len(accumulators) or not is_complete else 0):
            if not is_complete:
                low, high, is_whole = _scan(
                    values, row * pitch, (row + 1) * pitch, smallest, largest
                )
                if not is_whole:
                    first_incomplete = first_incomplete if incomplete else start + row
                    incomplete += 1
                    continue
                smallest, largest = low, high
            for column in range(len(accumulators)):
                cell = values[row, first + column]
                square, error = exact_product(cell, cell)
                add_exactly(accumulators[column, 0], cell)
                add_exactly(accumulators[column, 1], square)
                if error:
                    add_exactly(accumulators[column, 1], error)
    return least_lane(smallest), largest_lane(largest), incomplete, first_incomplete


@inline
def _scan(values: Array, start: int, stop: int, low: Any, high: Any) -> tuple[Any, Any, bool]:
    """The magnitudes with these values too, and whether all of them are finite."""
    nan_unless_finite = splat(0.0, 8)
    for j in range(start, stop, 8):
        value = load(values, j, 8)
        size = maximum(value * -1.0, value)
        low, high = minimum(where(size == 0, np.inf, size), low), maximum(size, high)
        nan_unless_finite += value - value
    return low, high, add_lanes(nan_unless_finite) == 0
