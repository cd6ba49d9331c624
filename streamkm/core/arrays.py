"""The array type, the number types that rows come in, and arrays laid out for speed."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

ROW_TYPES = tuple(map(np.dtype, ("float32", "float64", "float16", "uint8", "int8")))
MAX_COLUMNS, MAX_SPARSE_COLUMNS = 1_000_000, 100_000_000
MAX_ROWS = 2**39  # As many as an exact accumulator can add up.
CACHE_LINE = 64
TYPICAL_ROWS, TYPICAL_VALUES = 64, 1 << 18  # The most that an engine is shown beforehand.


def row_type(stored: np.dtype[Any]) -> np.dtype[Any]:
    """The one of ROW_TYPES that stands in for a stored type."""
    native = stored.newbyteorder("=")
    if native in ROW_TYPES:
        return native
    return np.dtype("float32" if stored.itemsize <= 2 else "float64")


def as_rows(values: Array) -> Array:
    """The values in one of ROW_TYPES with each row contiguous, copied only if they must be."""
    wanted = row_type(values.dtype)
    if values.dtype == wanted and values.strides[1] == wanted.itemsize:
        return values
    return np.ascontiguousarray(values, wanted)


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def aligned(
    shape: tuple[int, ...], dtype: DTypeLike, make: Callable[..., Array] = np.zeros
) -> Array:
    """An array that starts on a cache line, since a load that straddles two costs double."""
    raw = make(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)


def as_slice(indices: Array) -> slice | Array:
    """Ascending indices as a slice if they have no gaps, since that takes a view."""
    return slice(indices[0], indices[-1] + 1) if np.ptp(indices) < len(indices) else indices


def split_by_interval(indices: Array, length: int) -> list[Array]:
    """Ascending indices in parts, one for each interval of `length` that holds any."""
    return np.split(indices, np.flatnonzero(np.diff(indices // length)) + 1) if len(indices) else []


def stable_order(keys: Array) -> Array:
    """NumPy has a radix sort, but only for 16 bits."""
    if keys.dtype.kind in "iu" and len(keys) and np.ptp(keys) < 1 << 16:
        keys = (keys - keys.min()).astype(np.uint16)
    return np.argsort(keys, kind="stable")
