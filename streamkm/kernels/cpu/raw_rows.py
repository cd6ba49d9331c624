"""Reading a stored row as normalized float64, and the one definition of distance.

A row that was read is padded with zeros to a multiple of eight columns, and so are centers.
"""

import math
from typing import Any, NamedTuple

from numpy import float32, float64, int32, uint8, uint16

from streamkm.core.arrays import ROW_TYPES, Array
from streamkm.core.normalization import Normalization
from streamkm.kernels.compiler import inline
from streamkm.kernels.simd import (
    convert,
    fold_max,
    fold_min,
    fold_sum,
    lane,
    load,
    load_at,
    prefetch,
    splat,
    store,
    view,
    where,
)

FLOAT32, FLOAT64, FLOAT16, UINT8, INT8 = range(len(ROW_TYPES))


class RawRows(NamedTuple):
    """A block by its address, so that one compiled kernel serves every type and normalization."""

    address: int
    stride: int
    length: int
    width: int
    kind: int
    itemsize: int
    unit_length: bool
    standard: Array  # (2, padded width): means and inverse deviations; or empty


class RowBuffer(NamedTuple):
    """Room for a few rows. Each step is done for all in turn, so that their latencies overlap."""

    values: Array  # (rows, padded d) float64
    moved: Array  # float32: the same, shifted and scaled for quantizing; zero past the row's end
    squares: Array  # (rows,) float64: a squared length or distance


def raw_rows(raw: Array, normalization: Normalization) -> RawRows:
    """The caller keeps `raw` alive while a kernel reads it."""
    return RawRows(
        raw.ctypes.data,
        raw.strides[0],
        len(raw),
        raw.shape[1],
        ROW_TYPES.index(raw.dtype),
        raw.itemsize,
        normalization.unit_length,
        normalization.padded_columns,
    )


@inline
def _widen_halves(halves: Any) -> Any:
    """float16 by integer steps, since not every processor converts it."""
    bits = convert(halves, int32)
    exponent, fraction = (bits >> 10) & 31, bits & 1023
    digits = where(exponent == 0, fraction << 1, fraction | 1024)
    power = where(exponent == 31, 255, exponent + 102) << 23
    return convert(digits, float32) * view(power | (bits >> 15) << 31, float32)


@inline
def read_floats(rows: RawRows, indices: Any, column: int) -> Any:
    """Eight stored columns of each of these rows, if their type fits in float32."""
    start, left = rows.address + column * rows.itemsize, rows.width - column
    if rows.kind == FLOAT32:
        return load_at(start, rows.stride, indices, float32, left)
    if rows.kind == FLOAT16:
        return _widen_halves(load_at(start, rows.stride, indices, uint16, left))
    octets = convert(load_at(start, rows.stride, indices, uint8, left), int32)
    signed = 128 if rows.kind == INT8 else 0
    return convert((octets ^ signed) - signed, float32)


@inline
def read_columns(rows: RawRows, indices: Any, column: int) -> Any:
    """Eight columns of each of these rows, standardized, but not yet scaled to unit length."""
    if rows.kind == FLOAT64:
        start = rows.address + 8 * column
        values = load_at(start, rows.stride, indices, float64, rows.width - column)
    else:
        values = convert(read_floats(rows, indices, column), float64)
    if rows.standard.size:
        means, factors = rows.standard[0], rows.standard[1]
        values = (values - load(means, column, 8)) * load(factors, column, 8)
    return values


@inline
def read_row(rows: RawRows, row: int, values: Array) -> None:
    """The same steps as `Normalization.apply`."""
    read_standardized(rows, row, values)
    _scale_to_unit_length(rows, values)


@inline
def read_standardized(rows: RawRows, row: int, values: Array) -> None:
    for j in range(0, rows.width, 8):
        store(values, j, read_columns(rows, splat(int32(row), 1), j))


@inline
def _scale_to_unit_length(rows: RawRows, values: Array) -> None:
    if rows.unit_length:
        length = math.sqrt(dot(values, values, 0, rows.width))
        factor = 1.0 / length if length > 0 else 1.0
        for j in range(0, rows.width, 8):
            store(values, j, load(values, j, 8) * factor)


@inline
def read_rows(rows: RawRows, first: int, listed: Array, values: Array) -> int:
    """Fill `values` with the leading rows of `listed`, counted from `first`; return how many."""
    count = min(len(values), len(listed))
    for i in range(count):
        read_standardized(rows, first + listed[i], values[i])
    for i in range(count):
        _scale_to_unit_length(rows, values[i])
    return count


@inline
def prefetch_row(rows: RawRows, first: int, listed: Array, place: int) -> None:
    """The start of a listed row a little past `place`. The processor follows on from there."""
    start = rows.address + (first + listed[min(place + 4, len(listed) - 1)]) * rows.stride
    for offset in range(0, min(rows.width * rows.itemsize, 512) + 63, 64):
        prefetch(start + offset)


@inline
def add_lanes(partial: Any) -> Any:
    """Eight partial sums, in the fixed tree of `core.distance`."""
    return lane(fold_sum(partial, 4, 1), 0)


@inline
def least_lane(values: Any) -> Any:
    return lane(fold_min(values, 4, 1), 0)


@inline
def largest_lane(values: Any) -> float:
    return lane(fold_max(values, 4, 1), 0)


@inline
def dot(values: Array, centers: Array, center: int, width: int) -> float:
    start, partial = center * centers.shape[-1], splat(0.0, 8)
    for j in range(0, width, 8):
        partial += load(values, j, 8) * load(centers, start + j, 8)
    return add_lanes(partial)


@inline
def squared_distance(values: Array, centers: Array, center: int, width: int) -> float:
    start, partial = center * centers.shape[-1], splat(0.0, 8)
    for j in range(0, width, 8):
        difference = load(values, j, 8) - load(centers, start + j, 8)
        partial += difference * difference
    return add_lanes(partial)
