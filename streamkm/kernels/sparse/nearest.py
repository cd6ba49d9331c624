"""A sparse row's nearest centers: scores rule most out, and the exact distance decides."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.simd import (
    as_bits,
    fold_min,
    lane,
    load,
    minimum,
    multiply_add,
    prefetch,
    splat,
    store,
)
from streamkm.kernels.sparse.distance import Entries, squared_distance
from streamkm.kernels.sparse.inverted_index import LANES, LARGEST, InvertedIndex

UNDERFLOW = 1e-20  # Times the error of a score, this covers what float32 rounds to zero.
MANY_CANDIDATES = 4
PREFETCHED = 128  # Of a frequent column. The processor sees the rest coming.


class Buffers(NamedTuple):
    scores: Array  # (padded k,) float32
    candidates: Array  # (padded k + 1,) uint32
    shares: Array  # (k,) bool: whether a center has any of the row's columns
    costs: Array  # (m,) float64
    places: Array  # (longest row + 1,) uint32: the row's frequent columns
    values: Array  # Alike, float32


@kernel
def find_nearest(
    rows: Entries,
    index: InvertedIndex,
    buffers: Buffers,
    limits: Array,
    labels: Array,
    squared: Array,
) -> None:
    """Fill `labels` (n, m) and the flat `squared`. That and `limits` may be empty."""
    m, scale = labels.shape[1], index.unit * index.unit
    for row in range(len(labels)):
        norm, frequent = _score(rows, row, index, buffers)
        error = float32((rows.starts[row + 1] - rows.starts[row] + 8) * 2.0**-23)
        limit = limits[row] if len(limits) else np.inf
        highest = np.inf
        if norm * scale <= LARGEST:
            highest = min(_mth_upper_bound(index, buffers, error, m), (limit - norm) * scale)
            highest += 2 * error * (norm * scale + UNDERFLOW)
        count = _list_candidates(index, buffers, error, float32(highest)) * (norm < np.inf)
        if count == 1 and not len(squared):
            labels[row, 0] = buffers.candidates[0]
            continue
        # Centers of one length are all tied for a row that has none of their columns.
        is_marked = count > MANY_CANDIDATES and not frequent
        if is_marked:
            _mark_sharing(rows, row, index, buffers.shares)
        labels[row], buffers.costs[:] = -1, np.inf
        found = squared[row * m : row * m + m]
        found[:] = np.nan
        for center in buffers.candidates[:count]:
            own = index.norms[center]
            if is_marked and not buffers.shares[center]:
                distance = norm + max(own[0] + own[1], 0.0)
            else:
                distance = squared_distance(rows, row, index.centers[center], own)
            cost, at = distance + index.prices[center], m - 1
            if distance < limit and cost < buffers.costs[at]:
                while at and cost < buffers.costs[at - 1]:
                    labels[row, at], buffers.costs[at] = labels[row, at - 1], buffers.costs[at - 1]
                    found[at], at = found[at - 1], at - 1
                labels[row, at], buffers.costs[at] = center, cost
                found[at : at + 1] = distance


@inline
def _score(rows: Entries, row: int, index: InvertedIndex, buffers: Buffers) -> tuple[float, int]:
    """Also gives ‖x‖², and how many of the row's columns are frequent."""
    scores, norm, frequent = buffers.scores, 0.0, 0
    own = range(rows.starts[row], rows.starts[row + 1])
    for at in range(own.stop, rows.starts[min(row + 2, len(rows.starts) - 1)]):  # The next row's.
        place, first = index.places[rows.columns[at]], index.starts[rows.columns[at]]
        for center in range(0, min(len(scores), PREFETCHED) * (place >= 0), 16):
            prefetch(index.table.ctypes.data + 4 * (place * len(scores) + center))
        prefetch(index.listed.ctypes.data + 4 * first)
        prefetch(index.factors.ctypes.data + 4 * first)
    for at in own:
        norm += rows.values[at] * rows.values[at]
        place = index.places[rows.columns[at]]
        buffers.places[frequent], buffers.values[frequent] = place, rows.values[at] * index.unit
        frequent += place >= 0
    for first in range(0, len(scores), LANES):
        total = load(index.bases, first, LANES)
        for at in range(frequent):
            factors = load(index.table, buffers.places[at] * len(scores) + first, LANES)
            total = multiply_add(factors, splat(buffers.values[at], LANES), total)
        store(scores, first, total)
    for at in own if frequent < len(own) else range(0, 0):
        column, value = rows.columns[at], float32(rows.values[at] * index.unit)
        for entry in range(np.uint64(index.starts[column]), np.uint64(index.starts[column + 1])):
            scores[index.listed[entry]] += value * index.factors[entry]
    return norm, frequent


@inline
def _mth_upper_bound(index: InvertedIndex, buffers: Buffers, error: float, m: int) -> float:
    if m == 1:
        least = splat(float32(np.inf), LANES)
        for first in range(0, len(buffers.scores), LANES):
            bounds = load(buffers.scores, first, LANES) + load(index.sizes, first, LANES) * error
            least = minimum(bounds, least)
        return np.float64(lane(fold_min(least, 16, 1), 0))
    lowest = buffers.costs
    lowest[:] = np.inf
    for center in range(len(index.centers)):
        bound = np.float64(buffers.scores[center] + index.sizes[center] * error)
        for at in range(m if bound < lowest[m - 1] else 0):
            lowest[at], bound = min(lowest[at], bound), max(lowest[at], bound)
    return lowest[m - 1]


@inline
def _list_candidates(index: InvertedIndex, buffers: Buffers, error: float, highest: float) -> int:
    count = 0
    for first in range(0, len(buffers.scores), LANES):
        bounds = load(buffers.scores, first, LANES) - load(index.sizes, first, LANES) * error
        is_open = as_bits(bounds < highest) if highest < np.inf else -1  # Scores may be NaN then.
        if is_open:
            for at in range(min(len(index.centers) - first, LANES)):
                buffers.candidates[count] = first + at
                count += is_open >> at & 1
    return count


@inline
def _mark_sharing(rows: Entries, row: int, index: InvertedIndex, shares: Array) -> None:
    shares[:] = False
    for column in rows.columns[rows.starts[row] : rows.starts[row + 1]]:
        for center in index.listed[index.starts[column] : index.starts[column + 1]]:
            shares[center] = True
