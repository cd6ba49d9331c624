"""Each row's few nearest centers, in order, with no bounds kept.

Centers go to the definition in the order of their keys, until the next key rules the rest out.
The nearest so far are kept in a heap, with the farthest of them first.
"""

import numpy as np
from numpy import float32, int32

from streamkm.base.arrays import Array
from streamkm.kernels.codes import (
    BATCH,
    NORM,
    PANEL,
    TINY,
    Codes,
    Frame,
    Panels,
    codes_from,
    encode_rows,
)
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.rows import Hand, Rows, least_lane, read_row, squared_distance
from streamkm.kernels.screen import PAIRS, panel_keys
from streamkm.kernels.vector import counting, load, minimum, splat, store, view

STRETCH = 512  # Centers whose keys are held at once. A key's low bits give its place among them.
SPENT = 0x7FFFFFFF  # Above the bits of every float32.


@kernel
def rank(
    rows: Rows,
    frame: Frame,
    codes: Codes,
    encoded: bool,
    panels: Panels,
    labels: Array,
    squared: Array,
    tile: Array,
    hand: Hand,
    keys: Array,
) -> None:
    """Fill each row's `labels` and `squared` (rows, m), which start as −1 and the row's limit.

    `tile` counts up from 0. `codes` are filled in unless `encoded`, and may have room for just
    that many rows. `keys` (STRETCH × BATCH,) int32 is working space.
    """
    slots, values = len(panels.center_at), hand.values[0]
    for first in range(0, rows.length, len(tile)):
        count = min(len(tile), rows.length - first)
        own_codes = codes_from(codes, first, rows.length, frame)
        if not encoded:
            encode_rows(rows, first, tile[:count], frame, own_codes, hand)
        for base in range(0, slots, STRETCH):
            centers = panels.center_at[base : base + STRETCH]
            for start in range(0, count, BATCH):
                _screen(frame, own_codes, start, count, panels, base, len(centers), keys)
                for at in range(start, min(start + BATCH, count)):
                    row, own_keys = first + at, keys[(at - start) * PANEL :]
                    if not np.isnan(own_codes.figures[at, NORM]):
                        found = labels[row], squared[row]
                        _try_in_order(rows, row, values, frame, panels, centers, own_keys, found)

    for row in range(rows.length):
        _sort_heap(labels[row], squared[row])
        for place in range(labels.shape[1]):
            squared[row, place] = np.nan if labels[row, place] < 0 else squared[row, place]


@inline
def _screen(
    frame: Frame,
    codes: Codes,
    start: int,
    count: int,
    panels: Panels,
    base: int,
    size: int,
    keys: Array,
) -> None:
    """Store the keys of a batch against `size` slots from `base`, panel by panel, as integers."""
    batch, places = minimum(counting(BATCH) + start, count - 1), counting(PAIRS) & (PANEL - 1)
    for slot in range(0, size, PANEL):
        found = view(panel_keys(frame, codes, batch, panels, (base + slot) // PANEL), int32)
        store(keys, slot * BATCH, found & -STRETCH | (places + slot))


@inline
def _try_in_order(
    rows: Rows, row: int, values: Array, frame: Frame, panels: Panels, centers: Array, keys: Array,
    found: tuple[Array, Array],
) -> None:  # fmt: skip
    labels, squared = found
    for turn in range(len(centers)):
        place = _take_least(keys, len(centers), squared[0], frame)
        if place < 0:
            return
        if turn == 0:
            read_row(rows, row, values)
        if centers[place] >= 0:
            distance = squared_distance(values, panels.exact, centers[place], rows.width)
            if _is_farther(squared[0], labels[0], distance, centers[place]):
                _replace_farthest(labels, squared, len(labels), centers[place], distance)


@inline
def _take_least(keys: Array, size: int, limit: float, frame: Frame) -> int:
    """Spend a row's least key and return its place; −1 if that center is farther than `limit`.

    Floats order like their bits, except that negative ones reverse; those rule nothing out.
    """
    lanes = splat(int32(SPENT), PANEL)
    for slot in range(0, size, PANEL):
        lanes = minimum(load(keys, slot * BATCH, PANEL), lanes)
    least = least_lane(lanes)
    cutoff = float32(limit * frame.unit * frame.unit * (1 + frame.slack) + TINY)
    if least & -STRETCH > view(cutoff, int32):
        return -1
    place = least & (STRETCH - 1)
    keys[place // PANEL * PAIRS + place % PANEL] = SPENT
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
