"""Reading a stored row as normalized float64, and the one definition of distance.

A row that was read is padded with zeros to a multiple of eight columns, and so are centers.
"""

import math
from typing import Any, NamedTuple

from numpy import float32, float64, int32, int64, uint8, uint16

from streamkm.core.arrays import ROW_TYPES, Array
from streamkm.core.normalization import Normalization
from streamkm.kernels.compiler import inline
from streamkm.kernels.simd import (
    convert,
    deinterleave,
    gather_runs,
    iota,
    lane,
    load,
    load_at,
    maximum,
    minimum,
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
def read_stored(rows: RawRows, row: int, values: Array) -> None:
    start, width = rows.address + row * rows.stride, rows.width
    if rows.kind == FLOAT32:
        for j in range(0, width, 8):
            store(values, j, convert(load_at(start + 4 * j, float32, 8, width - j), float64))
    elif rows.kind == FLOAT64:
        for j in range(0, width, 8):
            store(values, j, load_at(start + 8 * j, float64, 8, width - j))
    elif rows.kind == FLOAT16:
        for j in range(0, width, 8):
            halves = load_at(start + 2 * j, uint16, 8, width - j)
            store(values, j, convert(_widen_halves(halves), float64))
    else:
        signed = 128 if rows.kind == INT8 else 0
        for j in range(0, width, 8):
            octets = convert(load_at(start + j, uint8, 8, width - j), int32)
            store(values, j, convert(octets - ((octets & signed) << 1), float64))


@inline
def read_row(rows: RawRows, row: int, values: Array) -> None:
    """The same steps as `Normalization.apply`."""
    read_standardized(rows, row, values)
    _scale_to_unit_length(rows, values)


@inline
def read_standardized(rows: RawRows, row: int, values: Array) -> None:
    read_stored(rows, row, values)
    if rows.standard.size:
        means, factors = rows.standard[0], rows.standard[1]
        for j in range(0, rows.width, 8):
            store(values, j, (load(values, j, 8) - load(means, j, 8)) * load(factors, j, 8))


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
def read_run(rows: RawRows, first: int, count: int, values: Array) -> None:
    """Consecutive rows. With the type known before the loop, a narrow row takes a few cycles."""
    ahead = rows.address + (first + 3 * count) * rows.stride
    for offset in range(0, count * rows.width * rows.itemsize * (count > 1), 64):
        prefetch(ahead + offset)
    if rows.kind == FLOAT32 and rows.width <= 16 and not rows.standard.size:
        for j in range(0, rows.width, 8):
            start, left = rows.address + first * rows.stride + 4 * j, rows.width - j
            for i in range(count):
                part = load_at(start + i * rows.stride, float32, 8, left)
                store(values, i * values.shape[1] + j, convert(part, float64))
    else:
        for i in range(count):
            read_standardized(rows, first + i, values[i])
    for i in range(count if rows.unit_length else 0):
        _scale_to_unit_length(rows, values[i])


@inline
def prefetch_row(rows: RawRows, first: int, listed: Array, place: int) -> None:
    """The start of a listed row a little past `place`. The processor follows on from there."""
    start = rows.address + (first + listed[min(place + 4, len(listed) - 1)]) * rows.stride
    for offset in range(0, min(rows.width * rows.itemsize, 512) + 63, 64):
        prefetch(start + offset)


@inline
def add_lanes(partial: Any) -> Any:
    """Eight partial sums, in the fixed tree of `core.distance`."""
    a, b = deinterleave(partial, 4)
    c, d = deinterleave(a + b, 2)
    pair = c + d
    return lane(pair, 0) + lane(pair, 1)


@inline
def least_lane(values: Any) -> Any:
    a, b = deinterleave(values, 4)
    c, d = deinterleave(minimum(a, b), 2)
    e, f = deinterleave(minimum(c, d), 1)
    return lane(minimum(e, f), 0)


@inline
def largest_lane(values: Any) -> float:
    return -least_lane(values * -1)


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


@inline
def measure_rows(values: Array, count: int, centers: Array, labels: Array, squared: Array) -> None:
    """`squared_distance` from each row to its center, eight at a time; NaN for the label −1."""
    width, whole = values.shape[1], count - count % 8
    for first in range(0, whole, 8):
        own, partial = load(labels, first, 8), splat(0.0, 64)
        starts, places = (iota(8) + first) * width, convert(maximum(own, 0), int64) * width
        for j in range(0, width, 8):
            gaps = gather_runs(values, starts, j, 8, 1) - gather_runs(centers, places, j, 8, 1)
            partial += gaps * gaps
        a, b = deinterleave(partial, 4)
        c, d = deinterleave(a + b, 2)
        e, f = deinterleave(c + d, 1)
        store(squared, first, where(own < 0, math.nan, e + f))
    for row in range(whole, count):
        distance = squared_distance(values[row], centers, max(labels[row], 0), width)
        squared[row] = math.nan if labels[row] < 0 else distance
