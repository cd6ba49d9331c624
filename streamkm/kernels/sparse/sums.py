"""Adding up sparse rows whose values are limbs (Gustavson 1978)."""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import kernel
from streamkm.kernels.sparse.distance import Entries


@kernel
def add_up(rows: Entries, order: Array, ends: Array, slots: Array, sums: Entries) -> None:
    """Sum i is of the rows `order[ends[i] : ends[i + 1]]`. Its columns come in no order.

    `slots` (d,) may hold anything: a column's slot counts only if it has that column.
    """
    limbs, count = range(rows.values.shape[1]), 0
    for number in range(len(ends) - 1):
        first = count
        for row in order[ends[number] : ends[number + 1]]:
            for at in range(rows.starts[row], rows.starts[row + 1]):
                column = rows.columns[at]
                last = np.int64(slots[column])
                is_known = first <= last < count and sums.columns[last] == column
                slot = last if is_known else count
                slots[column] = slot
                sums.columns[slot], count = column, count + 1 - is_known
                for limb in limbs:
                    before = sums.values[slot, limb] * is_known
                    sums.values[slot, limb] = before + rows.values[at, limb]
        last, count = count, first
        for slot in range(first, last):  # A column goes with the last row that had it.
            sums.columns[count], is_used = sums.columns[slot], False
            for limb in limbs:
                sums.values[count, limb] = sums.values[slot, limb]
                is_used |= sums.values[slot, limb] != 0
            count += is_used
        sums.starts[number + 1] = count
