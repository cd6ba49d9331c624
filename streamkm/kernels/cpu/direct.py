"""The nearest of a few centers: every distance in float32, with one row in each lane.

With so little arithmetic for a row, making codes would cost more than they spare. Rows and centers
are shifted and scaled as for codes. Sums are taken in q runs of up to m columns, so the roundings
of ‖x‖² + ‖c‖² − 2 x·c, those of x and c included, come to under (2 m + 3 q + 12) × 2⁻²⁴
(‖x‖² + ‖c‖²). The norms are taken less that share, which gives a lower bound. Adding it twice gives
an upper one, in which ‖c‖² ≤ 2 ‖x‖² + 2 ‖x − c‖². Close calls go to the definition.

Between passes a row keeps its lead: by how much its own center is nearer than any other, at least.
It is passed over until the centers' drift has used that up (Hamerly 2010).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.quantize import MAX_FLOAT_BITS, MAX_SQUARED_NORM, TINY
from streamkm.kernels.cpu.raw_rows import (
    FLOAT64,
    RawRows,
    read_columns,
    read_floats,
    read_row,
    squared_distance,
)
from streamkm.kernels.cpu.row_batches import batch_at, length_factors, prefetch_batch, rows_ahead
from streamkm.kernels.cpu.row_lists import append_rows, lowest_bit
from streamkm.kernels.simd import (
    as_bits,
    convert,
    deinterleave,
    gather,
    gather_runs,
    iota,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    repeat,
    scatter,
    splat,
    spread,
    sqrt,
    store,
    transpose,
    view,
)
from streamkm.kernels.simd.dot_products import REGISTER_BYTES

# Two registers of rows meet four centers at once: eight sums, which hide each other's latency.
LANES, AT_ONCE = REGISTER_BYTES // 2, 4
PAIRS, HALF_PAIRS = AT_ONCE * LANES, AT_ONCE * LANES // 2
RUN = 64


class DirectCenters(NamedTuple):
    origin: Array  # (padded d,)
    unit: float
    is_float32: bool  # Whether those two lose nothing in float32.
    factors: Array  # (k / AT_ONCE, d + 1, AT_ONCE) float32: −2 c, and last ‖c‖² less the slack
    exact: Array  # (k, padded d) float64
    slack: float
    index_mask: int  # The low bits of a squared bound, which hold the center's index.
    lost_lead: Array  # (k,) float32: the most that each center's rows have lost; empty if all.


def slack_for(width: int) -> float:
    return (2 * min(width, RUN) + 3 * -(-width // RUN) + 16) * 2.0**-24


@kernel
def label_directly(
    rows: RawRows, centers: DirectCenters, labels: Array, leads: Array, listed: Array,
    values: Array, columns: Array,
) -> int:  # fmt: skip
    """Update `labels`, and `leads` unless it is empty; return how many rows met the centers.

    Working space: `listed` (rows + 2 LANES,), `values` (padded d,), `columns` (padded d, LANES).
    """
    found = _list_open(rows.length, labels, leads, centers.lost_lead, listed)
    mask = centers.index_mask
    # If most rows are wanted, all are prefetched, a little at each step of the arithmetic.
    is_dense = 2 * found > rows.length and rows.stride == rows.width * rows.itemsize
    share = is_dense * rows.stride / (2 * len(centers.factors) * rows.width)
    for first in range(0, found, LANES):
        for at in range(0, LANES, 8):
            if not is_dense:
                prefetch_batch(rows, batch_at(listed, min(first + at + rows_ahead(rows), found)))
            _store_columns(rows, batch_at(listed, first + at), centers, columns, at)
        ahead = min(first + max(rows_ahead(rows), LANES), found)
        upcoming = rows.address + listed[ahead] * rows.stride
        step = int((listed[ahead + LANES] - listed[ahead]) * share) + is_dense

        norms = _squared_norms(columns, rows.width)
        best, second = _two_least(centers, columns, norms * (1 - centers.slack), upcoming, step)
        lower = view(maximum(best, 0) | mask, float32)
        upper = multiply_add(norms, 6 * centers.slack, lower) * (1 + 6 * centers.slack) + TINY
        others = view(maximum(second, 0) & ~mask, float32)
        _put(labels, listed, first, found, best & mask)
        if len(leads):
            _put(leads, listed, first, found, sqrt(others) * (1 - 2.0**-21) - sqrt(upper))

        unclear = ~(as_bits(upper < others) & as_bits(norms < MAX_SQUARED_NORM))
        unclear &= (1 << min(LANES, found - first)) - 1
        while unclear:
            row = listed[first + lowest_bit(unclear)]
            read_row(rows, row, values)
            labels[row] = _by_definition(values, centers.exact, rows.width)
            if len(leads):
                leads[row] = np.inf if labels[row] < 0 else 0
            unclear &= unclear - 1
    return found


@inline
def _list_open(count: int, labels: Array, leads: Array, lost: Array, listed: Array) -> int:
    """List the rows that have no lead left; return their number."""
    found, whole = 0, count - count % 8 if len(lost) else 0
    for row in range(0, whole, 8):
        left = load(leads, row, 8) - gather(lost, maximum(load(labels, row, 8), 0))
        store(leads, row, left * (1 - 2.0**-22))
        found = append_rows(listed, found, row, as_bits(left <= 0))
    for row in range(whole, count, 8):
        store(listed, found + row - whole, iota(8) + row)
    found += count - whole
    store(listed, found, repeat(splat(listed[max(found - 1, 0)], LANES), 2))
    return found


@inline
def _put(array: Array, listed: Array, first: int, found: int, vector: Any) -> None:
    if first + LANES <= found and listed[first + LANES - 1] - listed[first] == LANES - 1:
        store(array, listed[first], vector)
    else:
        scatter(array, load(listed, first, LANES), 0, vector)


@inline
def _store_columns(
    rows: RawRows, batch: Any, centers: DirectCenters, columns: Array, at: int
) -> None:
    """Shifted and scaled, with one rounding, into the lanes from `at`."""
    places, is_normalized = iota(8) * LANES, rows.unit_length or rows.standard.size > 0
    if centers.is_float32 and rows.kind != FLOAT64 and not is_normalized:
        for j in range(0, rows.width, 8):
            part = read_floats(rows, batch, j) - convert(load(centers.origin, j, 8), float32)
            scatter(columns, places, j * LANES + at, transpose(part * centers.unit, 8))
        return
    factors = length_factors(rows, batch)
    for j in range(0, rows.width, 8):
        moved = read_columns(rows, batch, j) * factors - load(centers.origin, j, 8)
        scatter(
            columns, places, j * LANES + at, transpose(convert(moved * centers.unit, float32), 8)
        )


@inline
def _squared_norms(columns: Array, width: int) -> Any:
    norms = splat(float32(0), LANES)
    for run in range(0, width, RUN):
        partial = splat(float32(0), LANES)
        for j in range(run, min(run + RUN, width)):
            column = load(columns, j * LANES, LANES)
            partial = multiply_add(column, column, partial)
        norms += partial
    return norms


@inline
def _two_least(
    centers: DirectCenters, columns: Array, norms: Any, upcoming: int, step: int
) -> tuple[Any, Any]:
    """Each row's two least squared bounds, as integers. Negative ones reverse, but come first."""
    factors, width = centers.factors, centers.factors.shape[1] - 1
    best = second = splat(int32(MAX_FLOAT_BITS), LANES)
    each, indices = iota(AT_ONCE), spread(iota(AT_ONCE), LANES)
    for group in range(len(factors)):
        at = group * (width + 1) * AT_ONCE
        lower = gather_runs(factors, each, at + width * AT_ONCE, 1, LANES) + norms
        for run in range(0, width, RUN):
            partial = splat(float32(0), PAIRS)
            for j in range(run, min(run + RUN, width)):
                prefetch(upcoming)
                prefetch(upcoming + step)
                upcoming += 2 * step
                own = gather_runs(factors, each, at + j * AT_ONCE, 1, LANES)
                partial = multiply_add(own, load(columns, j * LANES, LANES), partial)
            lower += partial
        a, b = deinterleave(view(lower, int32) & ~centers.index_mask | indices, HALF_PAIRS)
        (c, d), (e, f) = deinterleave(minimum(a, b), LANES), deinterleave(maximum(a, b), LANES)
        least, runner_up = minimum(c, d), minimum(maximum(c, d), minimum(e, f))
        best, second = (
            minimum(best, least),
            minimum(maximum(best, least), minimum(second, runner_up)),
        )
        indices += AT_ONCE
    return best, second


@inline
def _by_definition(values: Array, exact: Array, width: int) -> int:
    """−1 for an incomplete row."""
    nearest, least = -1, np.inf
    for center in range(len(exact)):
        distance = squared_distance(values, exact, center, width)
        if distance < least:
            nearest, least = center, distance
        if nearest < 0:
            break
    return nearest
