"""Each row's few nearest centers, in order, with no bounds kept.

Exact distances are taken in the order of the screen's lower bounds, until those rule the rest out.
The nearest so far are kept in a heap, with the farthest of them first.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.quantize import (
    BATCH,
    NORM,
    PANEL,
    TINY,
    CenterPanels,
    Codes,
    Quantizer,
    codes_from,
    encode_rows,
)
from streamkm.kernels.cpu.raw_rows import RawRows, RowBuffer, least_lane, read_row, squared_distance
from streamkm.kernels.cpu.screen import PAIRS, panel_bounds
from streamkm.kernels.simd import fold_min, gather, iota, lane, load, minimum, splat, store, view

CENTERS_AT_ONCE = 512  # A center's index among these replaces the low bits of its squared bound.
ALL_SLOTS = 1 << 40
TAKEN = 0x7FFFFFFF  # Above the bits of every float32.


class Visits(NamedTuple):
    """Which rows meet which groups of centers."""

    starts: Array  # (groups + 1,) slots
    probed: Array  # (rows, probes) int32, nearest first; empty if all rows meet the one group.
    listed: Array  # int32: working space for a tile's rows, by round and group
    ends: Array  # (2 × (groups + 1),) working space for the ends of those lists
    reach: int  # Row i meets only the slots before `reach + i`.
    prices: Array  # (k + 1,) that centers rank by, beside their distance; and last a zero


class Heap(NamedTuple):
    """One row's nearest centers so far."""

    labels: Array
    squared: Array
    prices: Array


@kernel
def top_k(
    rows: RawRows,
    quantizer: Quantizer,
    codes: Codes,
    encoded: bool,
    panels: CenterPanels,
    visits: Visits,
    labels: Array,
    squared: Array,
    tile: int,
    buffer: RowBuffer,
    lower_sq: Array,
) -> None:
    """Fill each row's `labels` and `squared` (rows, m), which start as −1 and the row's limit.

    `codes` are filled in unless `encoded`, and may have room for just a `tile` of rows.
    `lower_sq` (CENTERS_AT_ONCE × BATCH,) int32 is working space.
    """
    groups, values, listed = len(visits.starts) - 1, buffer.values[0], visits.listed
    for first in range(0, rows.length, tile):
        count = min(tile, rows.length - first)
        own_codes, lists = codes_from(codes, first, rows.length, quantizer), _list(visits, count)
        if not encoded:
            encode_rows(rows, first, listed[:count], quantizer, own_codes, buffer)
        for number in range(lists):
            start, stop = visits.ends[number], visits.ends[number + 1]
            first_slot, end_slot = visits.starts[number % groups : number % groups + 2]
            for base in range(first_slot, end_slot, CENTERS_AT_ONCE):
                chunk = panels.center_at[base : min(base + CENTERS_AT_ONCE, end_slot)]
                for i in range(start, stop, BATCH):
                    batch = gather(listed, minimum(iota(BATCH) + i, stop - 1))
                    centers = chunk[: max(visits.reach + first + lane(batch, BATCH - 1) - base, 0)]
                    least = _screen(quantizer, own_codes, batch, panels, base, centers, lower_sq)
                    for at in range(min(BATCH, stop - i)):
                        row = first + listed[i + at]
                        heap = Heap(labels[row], squared[row], visits.prices)
                        is_out = _is_beyond(lane(least, at), _entry(heap, 0)[0], quantizer)
                        if not (is_out or np.isnan(own_codes.stats[row - first, NORM])):
                            own = lower_sq[at * PANEL :]
                            met = centers[: max(visits.reach + row - base, 0)]
                            _try_in_order(rows, row, values, quantizer, panels, met, own, heap)

    for row in range(rows.length):
        _sort_heap(Heap(labels[row], squared[row], visits.prices))
        for place in range(labels.shape[1]):
            squared[row, place] = np.nan if labels[row, place] < 0 else squared[row, place]


@inline
def _list(visits: Visits, count: int) -> int:
    """Sort the rows into lists, one for each group in each round; return the number of lists.

    Each row's nearest group has a round before the others, and leaves few of theirs to try.
    """
    probed, ends, groups = visits.probed, visits.ends, len(visits.starts) - 1
    if not probed.size:
        for row in range(count):
            visits.listed[row] = row
        ends[0], ends[1] = 0, count
        return 1
    later = groups if count >= BATCH * groups else 0  # Or else the batches would not be full.
    ends[:] = 0
    for is_counted in range(2):
        for row in range(count):
            for probe in range(probed.shape[1] if probed[row, 0] >= 0 else 0):
                number = probed[row, probe] + (later if probe else 0)
                if is_counted:
                    visits.listed[ends[number + 1]] = row
                ends[number + 2 - is_counted] += 1
        for number in range(2, 0 if is_counted else len(ends)):
            ends[number] += ends[number - 1]
    return groups + later


@inline
def _screen(
    quantizer: Quantizer, codes: Codes, batch: Any, panels: CenterPanels, base: int,
    centers: Array, lower_sq: Array,
) -> Any:  # fmt: skip
    """Store a batch's squared bounds by panels, as integers, and return each row's least."""
    places, least = iota(PAIRS) & (PANEL - 1), splat(int32(TAKEN), PAIRS)
    for slot in range(0, len(centers), PANEL):
        found = view(panel_bounds(quantizer, codes, batch, panels, (base + slot) // PANEL), int32)
        store(lower_sq, slot * BATCH, found & -CENTERS_AT_ONCE | (places + slot))
        least = minimum(found, least)
    return fold_min(least, 4, 1)


@inline
def _is_beyond(bound: int, limit: float, quantizer: Quantizer) -> bool:
    """Floats order like their bits, except that negative ones reverse; those rule nothing out."""
    cutoff = float32(
        max(limit, 0.0) * quantizer.unit * quantizer.unit * (1 + quantizer.slack) + TINY
    )
    return bound & -CENTERS_AT_ONCE > view(cutoff, int32)


@inline
def _try_in_order(
    rows: RawRows, row: int, values: Array, quantizer: Quantizer, panels: CenterPanels,
    centers: Array, lower_sq: Array, heap: Heap,
) -> None:  # fmt: skip
    for turn in range(len(centers) + -len(centers) % PANEL):
        place = _take_least(lower_sq, len(centers), _entry(heap, 0)[0], quantizer)
        if place < 0:
            return
        if turn == 0:
            read_row(rows, row, values)
        if place < len(centers) and centers[place] >= 0:
            distance = squared_distance(values, panels.exact, centers[place], rows.width)
            if _is_farther(
                _entry(heap, 0), (distance + heap.prices[centers[place]], centers[place])
            ):
                _replace_farthest(heap, len(heap.labels), centers[place], distance)


@inline
def _take_least(lower_sq: Array, size: int, limit: float, quantizer: Quantizer) -> int:
    """Take a row's least bound and return its place; −1 if that center is beyond `limit`."""
    lanes = splat(int32(TAKEN), PANEL)
    for slot in range(0, size, PANEL):
        lanes = minimum(load(lower_sq, slot * BATCH, PANEL), lanes)
    least = least_lane(lanes)
    if _is_beyond(least, limit, quantizer):
        return -1
    place = least & (CENTERS_AT_ONCE - 1)
    lower_sq[place // PANEL * PAIRS + place % PANEL] = TAKEN
    return place


@inline
def _entry(heap: Heap, place: int) -> tuple[float, int]:
    return heap.squared[place] + heap.prices[heap.labels[place]], heap.labels[place]


@inline
def _is_farther(one: tuple[float, int], other: tuple[float, int]) -> bool:
    """Ties go to the lower index. An empty place has −1, so a tie with its limit stays out."""
    return one[0] > other[0] or (one[0] == other[0] and one[1] > other[1])


@inline
def _replace_farthest(heap: Heap, size: int, center: int, distance: float) -> None:
    place, labels, squared = 0, heap.labels, heap.squared
    while 2 * place + 1 < size:
        left, right = 2 * place + 1, min(2 * place + 2, size - 1)
        child = right if _is_farther(_entry(heap, right), _entry(heap, left)) else left
        if not _is_farther(_entry(heap, child), (distance + heap.prices[center], center)):
            break
        labels[place], squared[place] = labels[child], squared[child]
        place = child
    labels[place], squared[place] = center, distance


@inline
def _sort_heap(heap: Heap) -> None:
    labels, squared = heap.labels, heap.squared
    for last in range(len(labels) - 1, 0, -1):
        center, distance = labels[last], squared[last]
        labels[last], squared[last] = labels[0], squared[0]
        _replace_farthest(heap, last, center, distance)
