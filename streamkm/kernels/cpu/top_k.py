"""Each row's few nearest centers, in order, with no bounds kept.

Exact distances are taken in the order of the screen's lower bounds, until those rule the rest out.
The nearest so far are kept in a heap, with the farthest of them first.
"""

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
from streamkm.kernels.simd import iota, load, minimum, splat, store, view

CENTERS_AT_ONCE = 512  # A center's index among these replaces the low bits of its squared bound.
TAKEN = 0x7FFFFFFF  # Above the bits of every float32.


@kernel
def top_k(
    rows: RawRows,
    quantizer: Quantizer,
    codes: Codes,
    encoded: bool,
    panels: CenterPanels,
    labels: Array,
    squared: Array,
    tile: Array,
    buffer: RowBuffer,
    lower_sq: Array,
) -> None:
    """Fill each row's `labels` and `squared` (rows, m), which start as −1 and the row's limit.

    `tile` counts up from 0. `codes` are filled in unless `encoded`, and may have room for just
    that many rows. `lower_sq` (CENTERS_AT_ONCE × BATCH,) int32 is working space.
    """
    slots, values = len(panels.center_at), buffer.values[0]
    for first in range(0, rows.length, len(tile)):
        count = min(len(tile), rows.length - first)
        own_codes = codes_from(codes, first, rows.length, quantizer)
        if not encoded:
            encode_rows(rows, first, tile[:count], quantizer, own_codes, buffer)
        for base in range(0, slots, CENTERS_AT_ONCE):
            centers = panels.center_at[base : base + CENTERS_AT_ONCE]
            for start in range(0, count, BATCH):
                _screen(quantizer, own_codes, start, count, panels, base, len(centers), lower_sq)
                for at in range(start, min(start + BATCH, count)):
                    row, own_lower_sq = first + at, lower_sq[(at - start) * PANEL :]
                    if not np.isnan(own_codes.stats[at, NORM]):
                        found = labels[row], squared[row]
                        _try_in_order(
                            rows, row, values, quantizer, panels, centers, own_lower_sq, found
                        )

    for row in range(rows.length):
        _sort_heap(labels[row], squared[row])
        for place in range(labels.shape[1]):
            squared[row, place] = np.nan if labels[row, place] < 0 else squared[row, place]


@inline
def _screen(
    quantizer: Quantizer,
    codes: Codes,
    start: int,
    count: int,
    panels: CenterPanels,
    base: int,
    size: int,
    lower_sq: Array,
) -> None:
    """Store a batch's squared bounds for `size` slots from `base`, by panels, as integers."""
    batch, places = minimum(iota(BATCH) + start, count - 1), iota(PAIRS) & (PANEL - 1)
    for slot in range(0, size, PANEL):
        found = view(panel_bounds(quantizer, codes, batch, panels, (base + slot) // PANEL), int32)
        store(lower_sq, slot * BATCH, found & -CENTERS_AT_ONCE | (places + slot))


@inline
def _try_in_order(
    rows: RawRows, row: int, values: Array, quantizer: Quantizer, panels: CenterPanels,
    centers: Array, lower_sq: Array, found: tuple[Array, Array],
) -> None:  # fmt: skip
    labels, squared = found
    for turn in range(len(centers)):
        place = _take_least(lower_sq, len(centers), squared[0], quantizer)
        if place < 0:
            return
        if turn == 0:
            read_row(rows, row, values)
        if centers[place] >= 0:
            distance = squared_distance(values, panels.exact, centers[place], rows.width)
            if _is_farther(squared[0], labels[0], distance, centers[place]):
                _replace_farthest(labels, squared, len(labels), centers[place], distance)


@inline
def _take_least(lower_sq: Array, size: int, limit: float, quantizer: Quantizer) -> int:
    """Take a row's least bound and return its place; −1 if that center is beyond `limit`.

    Floats order like their bits, except that negative ones reverse; those rule nothing out.
    """
    lanes = splat(int32(TAKEN), PANEL)
    for slot in range(0, size, PANEL):
        lanes = minimum(load(lower_sq, slot * BATCH, PANEL), lanes)
    least = least_lane(lanes)
    cutoff = float32(limit * quantizer.unit * quantizer.unit * (1 + quantizer.slack) + TINY)
    if least & -CENTERS_AT_ONCE > view(cutoff, int32):
        return -1
    place = least & (CENTERS_AT_ONCE - 1)
    lower_sq[place // PANEL * PAIRS + place % PANEL] = TAKEN
    return place


@inline
def _is_farther(distance: float, center: int, other_distance: float, other: int) -> bool:
    """Ties go to the lower index. An empty place has −1, so a tie with its limit stays out."""
    return distance > other_distance or (distance == other_distance and center > other)


@inline
def _replace_farthest(
    labels: Array, squared: Array, size: int, center: int, distance: float
) -> None:
    place = 0
    while 2 * place + 1 < size:
        left, right = 2 * place + 1, min(2 * place + 2, size - 1)
        take_right = _is_farther(squared[right], labels[right], squared[left], labels[left])
        child = right if take_right else left
        if not _is_farther(squared[child], labels[child], distance, center):
            break
        labels[place], squared[place] = labels[child], squared[child]
        place = child
    labels[place], squared[place] = center, distance


@inline
def _sort_heap(labels: Array, squared: Array) -> None:
    for last in range(len(labels) - 1, 0, -1):
        center, distance = labels[last], squared[last]
        labels[last], squared[last] = labels[0], squared[0]
        _replace_farthest(labels, squared, last, center, distance)
