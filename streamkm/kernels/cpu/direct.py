"""The nearest of a few narrow centers: every distance in float32, with one row in each lane.

With so little arithmetic for a row, bounds and codes would cost more than they spare. Rows and
centers are shifted and scaled as for codes. The roundings of ‖x‖² + ‖c‖² − 2 x·c, those of x and c
included, come to under (4 d + 12) × 2⁻²⁴ (‖x‖² + ‖c‖²). The norms are taken less that share, which
gives a lower bound. Adding it twice gives an upper one, in which ‖c‖² ≤ 2 ‖x‖² + 2 ‖x − c‖².
Close calls go to the definition.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.quantize import MAX_SQUARED_NORM, TINY, Quantizer
from streamkm.kernels.cpu.raw_rows import RawRows, measure_rows, read_run, squared_distance
from streamkm.kernels.cpu.row_lists import lowest_bit
from streamkm.kernels.simd import (
    as_bits,
    convert,
    deinterleave,
    gather_runs,
    iota,
    load,
    maximum,
    minimum,
    multiply_add,
    repeat,
    splat,
    store,
    transpose,
    view,
)
from streamkm.kernels.simd.dot_products import REGISTER_BYTES

LANES = REGISTER_BYTES // 4
SHIFT = LANES.bit_length() - 1
AT_ONCE = 4  # Centers, whose sums hide each other's latency.
PAIRS = AT_ONCE * LANES
TILE = 4 * LANES  # Rows that are read before any is used.


class DirectCenters(NamedTuple):
    factors: Array  # (k / AT_ONCE, d + 1, AT_ONCE) float32: −2 c, and last ‖c‖² less the slack
    exact: Array  # (k, padded d) float64
    slack: float
    index_mask: int  # The low bits of a squared bound, which hold the center's index.


def slack_for(width: int) -> float:
    return (4 * width + 16) * 2.0**-24


@kernel
def label_directly(
    rows: RawRows, quantizer: Quantizer, centers: DirectCenters, labels: Array, squared: Array,
    values: Array, columns: Array,
) -> None:  # fmt: skip
    """Fill `labels`, and `squared` unless it is empty.

    `values` (TILE, padded d) float64 and `columns` (padded d + 1, LANES) float32 are working space.
    """
    found, mask = columns[-1].view(int32), centers.index_mask
    for first in range(0, rows.length, TILE):
        count = min(TILE, rows.length - first)
        read_run(rows, first, count, values)
        for start in range(0, count, LANES):
            norms = _transposed(values, start, rows.width, quantizer, columns)
            best, second = _two_least(centers, columns, norms * (1 - centers.slack))
            nearest, lower = best & mask, view(maximum(best, 0) | mask, float32)
            upper = multiply_add(norms, 6 * centers.slack, lower) * (1 + 6 * centers.slack) + TINY
            is_clear = as_bits(upper < view(second & ~mask, float32))
            is_clear &= as_bits(norms < MAX_SQUARED_NORM)
            size = min(LANES, count - start)
            if size == LANES:
                store(labels, first + start, nearest)
            else:
                store(found, 0, nearest)
                for at in range(size):
                    labels[first + start + at] = found[at]
            unclear = ~is_clear & (1 << size) - 1
            while unclear:
                at = start + lowest_bit(unclear)
                labels[first + at] = _by_definition(values[at], centers.exact, rows.width)
                unclear &= unclear - 1
        if len(squared):
            measure_rows(values, count, centers.exact, labels[first:], squared[first:])


@inline
def _transposed(values: Array, start: int, width: int, quantizer: Quantizer, columns: Array) -> Any:
    """Store the columns of LANES rows, and return the rows' squared norms."""
    starts, norms = (iota(LANES) + start) * values.shape[1], splat(float32(0), LANES)
    for j in range(0, width, 8):
        part = gather_runs(values, starts, j, 8, 1) - repeat(load(quantizer.origin, j, 8), LANES)
        store(columns, j * LANES, transpose(convert(part * quantizer.unit, float32), 8))
    for j in range(width):
        column = load(columns, j * LANES, LANES)
        norms = multiply_add(column, column, norms)
    return norms


@inline
def _two_least(centers: DirectCenters, columns: Array, norms: Any) -> tuple[Any, Any]:
    """Each row's two least squared bounds, as integers. Negative ones reverse, but come first."""
    factors, width = centers.factors, centers.factors.shape[1] - 1
    best = second = splat(int32(0x7F7FFFFF), PAIRS)
    each, indices = iota(AT_ONCE), iota(PAIRS) >> SHIFT
    for group in range(len(factors)):
        at = group * (width + 1) * AT_ONCE
        lower = repeat(norms, AT_ONCE) + gather_runs(factors, each, at + width * AT_ONCE, 1, LANES)
        for j in range(width):
            column = repeat(load(columns, j * LANES, LANES), AT_ONCE)
            lower = multiply_add(
                column, gather_runs(factors, each, at + j * AT_ONCE, 1, LANES), lower
            )
        keys = view(lower, int32) & ~centers.index_mask | indices
        best, second = minimum(best, keys), minimum(second, maximum(best, keys))
        indices += AT_ONCE
    half_best, half_second = _fold(best, second)
    return _fold(half_best, half_second)


@inline
def _fold(best: Any, second: Any) -> tuple[Any, Any]:
    (a, b), (c, d) = deinterleave(best, LANES), deinterleave(second, LANES)
    return minimum(a, b), minimum(maximum(a, b), minimum(c, d))


@inline
def _by_definition(values: Array, exact: Array, width: int) -> int:
    """−1 for an incomplete row."""
    nearest, least = -1, np.inf
    for center in range(len(exact)):
        distance = squared_distance(values, exact, center, width)
        if distance < least:
            nearest, least = center, distance
    return nearest
