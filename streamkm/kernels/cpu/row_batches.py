"""Eight rows at a time, straight from where they are stored: a vector holds eight columns of each.

A narrow row is too little work to hide the cost of a loop, or the latency of its own sums.
"""

from typing import Any

import numpy as np
from numpy import int64

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.raw_rows import RawRows, read_columns
from streamkm.kernels.simd import (
    convert,
    count_up,
    fold_sum,
    gather,
    gather_runs,
    iota,
    lane,
    maximum,
    prefetch,
    scatter,
    splat,
    spread,
    sqrt,
    where,
)

PREFETCHED = 2048  # Bytes of a row.


@inline
def batch_from(first: int, count: int) -> Any:
    """Consecutive rows. Past the end, the last one again."""
    return count_up(first, count - 1)


@inline
def batch_at(listed: Array, place: int) -> Any:
    """Listed rows. They are loaded one by one, since addresses are made from them."""
    return gather_runs(listed, iota(8), place, 1, 1)


@inline
def rows_ahead(rows: RawRows) -> int:
    """How far ahead to prefetch."""
    return min(max(4096 // (rows.width * rows.itemsize), 8), 256)


@inline
def prefetch_batch(rows: RawRows, batch: Any) -> None:
    """In the order of memory. In a wide row, the processor follows on from the start."""
    size, first, last = rows.width * rows.itemsize, lane(batch, 0), lane(batch, 7)
    if size == rows.stride <= PREFETCHED and last - first < 8 + 512 // size:
        for at in range(rows.address + first * size, rows.address + (last + 1) * size, 64):
            prefetch(at)
        return
    for i in range(8):
        start = rows.address + lane(batch, i) * rows.stride
        for at in range(start, start + min(size + 63, PREFETCHED), 64):
            prefetch(at)


@inline
def add_row_lanes(partial: Any) -> Any:
    """`add_lanes`, for each row."""
    return fold_sum(partial, 4, 1)


@inline
def length_factors(rows: RawRows, batch: Any) -> Any:
    """What `read_columns` must be multiplied by, to give the normalized rows."""
    if not rows.unit_length:
        return splat(1.0, 64)
    partial = splat(0.0, 64)
    for j in range(0, rows.width, 8):
        values = read_columns(rows, batch, j)
        partial += values * values
    lengths = sqrt(add_row_lanes(partial))
    return spread(splat(1.0, 8) / where(splat(0.0, 8) < lengths, lengths, 1.0), 8)


@inline
def squared_distances(rows: RawRows, batch: Any, factors: Any, centers: Array, labels: Any) -> Any:
    """`squared_distance` from each row to its center; NaN for the label −1."""
    starts, partial = convert(maximum(labels, 0), int64) * centers.shape[1], splat(0.0, 64)
    for j in range(0, rows.width, 8):
        gaps = read_columns(rows, batch, j) * factors - gather_runs(centers, starts, j, 8, 1)
        partial += gaps * gaps
    return where(labels < 0, np.nan, add_row_lanes(partial))


@kernel
def measure(rows: RawRows, centers: Array, labels: Array, squared: Array) -> None:
    ahead = rows_ahead(rows)
    for first in range(0, rows.length, 8):
        batch = batch_from(first, rows.length)
        prefetch_batch(rows, batch_from(first + ahead, rows.length))
        factors, own = length_factors(rows, batch), gather(labels, batch)
        scatter(squared, batch, 0, squared_distances(rows, batch, factors, centers, own))
