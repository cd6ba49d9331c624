"""Finding each row's nearest center, with as little arithmetic as its bounds allow.

Groups that the bounds no longer rule out are screened, and what is still open is settled.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32

from streamkm.base.arrays import Array
from streamkm.kernels.bounds import Groups, list_doubtful, list_open, loosen
from streamkm.kernels.codes import (
    BATCH,
    NORM,
    PANEL,
    Codes,
    Frame,
    Panels,
    codes_from,
    encode_rows,
)
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.lists import lowest_bit, pad_list
from streamkm.kernels.rows import Hand, Rows, prefetch_row, read_row
from streamkm.kernels.screen import PAIRS, ceilings, pair_keys, panel_keys
from streamkm.kernels.settle import settle
from streamkm.kernels.vector import (
    as_bits,
    counting,
    deal,
    gather,
    lane,
    load,
    maximum,
    minimum,
    scatter,
    splat,
    sqrt,
    view,
    where,
)

HALF_PAIRS = PAIRS // 2
NO_KEY = 0x7F7FFFFF  # The largest float32.


class Tile(NamedTuple):
    """A thread's working space for the rows that it has in its cache at one time."""

    listed: Array  # int32: rows to work on
    slots: Array  # int32: each row's best center so far
    keys: Array  # float32: its key
    nearest: Array  # float32: the least lower bound
    runner_up: Array  # float32: for each group, the second least bound of the row being settled
    hand: Hand


@kernel
def assign(
    rows: Rows,
    frame: Frame,
    codes: Codes,
    encoded: bool,
    panels: Panels,
    groups: Groups,
    labels: Array,
    bounds: Array,
    fresh: bool,
    tile: Tile,
) -> int:
    """Update `labels` and `bounds`; return how many times a row met a group in the screen.

    `bounds` (tiles, 1 + groups, rows a tile) are valid unless `fresh`. `codes` are filled in as
    needed unless `encoded`, and may have room for a single tile, which is then used again.
    """
    length, values, visits = bounds.shape[2], tile.hand.values[0], 0
    for first in range(0, rows.length, length):
        count = min(length, rows.length - first)
        own_bounds, own_labels = bounds[first // length], labels[first:]
        own_codes = codes_from(codes, first, rows.length, frame)

        loosen(own_bounds, own_labels, count, groups, fresh)
        doubtful = list_doubtful(own_bounds, count, tile.nearest, tile.listed)
        if not doubtful:
            continue
        if not encoded:
            encode_rows(rows, first, tile.listed[:doubtful], frame, own_codes, tile.hand)
        _tighten(frame, own_codes, panels, groups, own_labels, own_bounds[0], doubtful, fresh, tile)
        for group in range(len(groups.drift)):
            visits += _screen(
                frame, own_codes, panels, groups, group, own_labels, own_bounds, count, tile
            )
        still_open = tile.listed[: list_doubtful(own_bounds, count, tile.nearest, tile.listed)]
        for i, row in enumerate(still_open):
            prefetch_row(rows, first, still_open, i)
            read_row(rows, first + row, values)
            own = tile.slots[row]
            own_labels[row] = settle(
                values, frame, own_codes, panels, groups, own_bounds, row, own, tile.runner_up
            )
    return visits


@inline
def _tighten(
    frame: Frame,
    codes: Codes,
    panels: Panels,
    groups: Groups,
    labels: Array,
    upper: Array,
    doubtful: int,
    fresh: bool,
    tile: Tile,
) -> None:
    """Screen each listed row against its own center, which is the one to beat."""
    if fresh:
        for row in range(doubtful):
            tile.slots[row], tile.keys[row] = -1, np.inf
            if np.isnan(codes.figures[row, NORM]):
                labels[row], upper[row] = -1, np.nan
        return
    pad_list(tile.listed, doubtful)
    for i in range(0, doubtful, BATCH):
        batch = load(tile.listed, i, BATCH)
        slots = gather(groups.slot_of, gather(labels, batch))
        keys, tops = pair_keys(frame, codes, batch, panels, slots)
        scatter(tile.slots, batch, slots)
        scatter(tile.keys, batch, keys)
        scatter(upper, batch, tops)


@inline
def _screen(
    frame: Frame,
    codes: Codes,
    panels: Panels,
    groups: Groups,
    group: int,
    labels: Array,
    bounds: Array,
    count: int,
    tile: Tile,
) -> int:
    """Screen one group against the rows that do not rule it out; return their number."""
    upper, lower, mask = bounds[0], bounds[1 + group], groups.index_mask
    found = list_open(lower, upper, count, tile.listed)
    pad_list(tile.listed, found)
    base = group * groups.size
    end = min(base + groups.size, len(panels.center_at))
    for i in range(0, found, BATCH):
        batch = load(tile.listed, i, BATCH)
        best, second = _two_least(frame, codes, batch, panels, base, end, mask)
        slots = (best & mask) + base
        is_own = slots == gather(tile.slots, batch)
        scatter(lower, batch, _floor(where(is_own, second, best), mask))

        highest = view(best | mask, float32)
        beaten = as_bits(highest < gather(tile.keys, batch)) & ~as_bits(is_own)
        beaten &= (1 << min(found - i, BATCH)) - 1
        if not beaten:
            continue
        runner_up, lowest = _floor(second, mask), view(best & ~mask, float32)
        tops = ceilings(frame, highest, codes, batch, panels, slots)
        while beaten:
            at = lowest_bit(beaten)
            beaten &= beaten - 1
            row, slot = tile.listed[i + at], lane(slots, at)
            lower[row] = lane(runner_up, at)
            if tile.slots[row] >= 0:
                # The old center is now one of the others in its group.
                old = 1 + np.uint32(tile.slots[row]) // np.uint32(groups.size)
                bounds[old, row] = min(bounds[old, row], np.sqrt(max(tile.keys[row], float32(0))))
            upper[row] = lane(tops, at)
            tile.slots[row], tile.keys[row] = slot, lane(lowest, at)
            labels[row] = panels.center_at[slot]
    return found


@inline
def _two_least(
    frame: Frame, codes: Codes, batch: Any, panels: Panels, base: int, end: int, mask: int
) -> tuple[Any, Any]:
    """Each row's two least keys among the slots from `base` to `end`, as integers.

    Floats order like their bits, except that negative ones reverse; those all bound by zero.
    """
    places = counting(PAIRS) & (PANEL - 1)
    best = second = splat(int32(NO_KEY), HALF_PAIRS)
    for slot in range(base, end, PANEL):
        keys = view(panel_keys(frame, codes, batch, panels, slot // PANEL), int32)
        a, b = deal(keys & ~mask | (places + (slot - base)), 4)
        low = minimum(a, b)
        best, second = (
            minimum(best, low),
            minimum(minimum(second, maximum(a, b)), maximum(best, low)),
        )
    half_best, half_second = _fold(best, second)
    return _fold(half_best, half_second)


@inline
def _fold(best: Any, second: Any) -> tuple[Any, Any]:
    """The two least of each pair of neighbouring lanes."""
    (a, b), (c, d) = deal(best, 1), deal(second, 1)
    return minimum(a, b), minimum(maximum(a, b), minimum(c, d))


@inline
def _floor(keys: Any, mask: int) -> Any:
    return sqrt(view(maximum(keys & ~mask, 0), float32))
