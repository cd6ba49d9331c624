"""Turning comparisons into lists of rows, without a branch for each row."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline
from streamkm.kernels.simd import load, splat, store

LIST_PADDING = 16
lowest_bit = trailing_zeros

_BITS = np.arange(256)[:, None] >> np.arange(8) & 1
_SET_BITS = np.argsort(1 - _BITS, kind="stable").astype(np.int32)  # Each byte's, lowest first.
_COUNTS = _BITS.sum(1).astype(np.uint8)


@inline
def append_rows(listed: Array, length: int, first: int, bits: int) -> int:
    """Append `first + i` for each bit i that is set in a byte; return the new length."""
    store(listed, length, load(_SET_BITS, 8 * bits, 8) + first)
    return length + _COUNTS[bits]


@inline
def pad_list(listed: Array, length: int) -> None:
    """Repeat the last row, so that a whole batch can be read from anywhere in the list."""
    store(listed, length, splat(listed[length - 1], 8))
