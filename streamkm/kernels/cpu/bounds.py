"""What a row remembers from one pass to the next, and which rows that leaves undecided.

A row keeps an upper bound on the distance to its own center and, for each group of centers, a
lower bound on the distance to any other one in it (Ding et al., "Yinyang K-Means", 2015). When
centers move, the triangle inequality loosens the bounds by their drift.

A tile's `bounds` (1 + groups, rows) hold the upper ones, and then each group's lower ones.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, int32

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline
from streamkm.kernels.cpu.row_lists import append_rows
from streamkm.kernels.simd import as_bits, gather, load, maximum, minimum, splat, store, view

MAX_BOUND = float32(1e30)  # Lower bounds stay finite, so that they can take an infinite drift.


class CenterGroups(NamedTuple):
    """Runs of `size` slots. Drifts are rounded up, and in the quantizer's unit."""

    size: int
    index_mask: int  # The low bits of a squared bound, which hold the center's index in its group.
    slot_of: Array  # (k,) int32
    center_drift: Array  # (k,) float32
    drift: Array  # (groups,) float32: the largest in each


@inline
def loosen(bounds: Array, labels: Array, count: int, groups: CenterGroups, fresh: bool) -> None:
    """Allow for the drift. The factors cover float32's rounding errors."""
    upper = bounds[0]
    for row in range(0, count, 8):
        if fresh:
            store(upper, row, splat(float32(np.inf), 8))
        else:
            # Past `count`, and for skipped rows, any center will do.
            own = minimum(maximum(load(labels, row, 8), 0), len(groups.center_drift) - 1)
            drift = gather(groups.center_drift, own)
            store(upper, row, (load(upper, row, 8) + drift) * (1 + 2.0**-22))
    for row in range(count, count + -count % 8):
        upper[row] = np.nan  # No comparison holds, so the row is never undecided.
    for group in range(len(groups.drift)):
        lower, group_drift = bounds[1 + group], groups.drift[group]
        for row in range(0, count, 8):
            loosened = (load(lower, row, 8) - group_drift) * (1 - 2.0**-22)
            store(lower, row, splat(float32(0), 8) if fresh else loosened)


@inline
def list_undecided(bounds: Array, count: int, nearest: Array, listed: Array) -> int:
    """List the rows for which some group is not ruled out; return their number."""
    nearest[:] = MAX_BOUND
    for group in range(1, len(bounds)):
        lower = bounds[group]
        for row in range(0, count, 8):
            # As integers, since LLVM would turn the floats' minimum into a slow masked store.
            pair = view(load(lower, row, 8), int32), view(load(nearest, row, 8), int32)
            store(nearest, row, minimum(pair[0], pair[1]))
    return list_open(nearest, bounds[0], count, listed)


@inline
def list_open(lower: Array, upper: Array, count: int, listed: Array) -> int:
    found = 0
    for row in range(0, count, 8):
        found = append_rows(listed, found, row, as_bits(load(lower, row, 8) <= load(upper, row, 8)))
    return found
