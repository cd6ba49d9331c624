"""Finding each row's nearest center, with as little arithmetic as bounds allow.

A row keeps an upper bound on the distance to its own center and, for each group of centers, a
lower bound on the distance to any other one in it (Ding et al., "Yinyang K-Means", 2015). When
centers move, the triangle inequality loosens the bounds by their drift. Groups that the bounds no
longer rule out go through the screen, and what the screen leaves open goes to the definition.
"""

import math
from typing import Any, NamedTuple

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
    encode_row,
)
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.lists import append_rows, lowest_bit, pad_list
from streamkm.kernels.rows import Rows, largest_lane, prefetch_row, read_row, squared_distance
from streamkm.kernels.screen import PAIRS, ceilings, pair_keys, panel_keys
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
    store,
    view,
    where,
)

FAR = float32(1e30)  # Lower bounds stay finite, so that they can take an infinite drift.
HALF_PAIRS = PAIRS // 2
NO_KEY = 0x7F7FFFFF  # The largest float32.


class Groups(NamedTuple):
    """Runs of `size` slots. Drifts are rounded up, and in the frame's unit."""

    size: int
    index_mask: int  # The low bits of a key, which are given over to its place in the group.
    slot_of: Array  # (k,) int32
    center_drift: Array  # (k,) float32
    drift: Array  # (groups,) float32: the largest in each


class Tile(NamedTuple):
    """A thread's working space for the rows that it has in its cache at one time."""

    listed: Array  # int32: rows to work on
    slots: Array  # int32: each row's best center so far
    keys: Array  # float32: its key
    nearest: Array  # float32: the least lower bound
    runner_up: Array  # float32: for each group, the second least bound of the row being settled
    values: Array  # float64: one row
    moved: Array  # float32: the same, in the frame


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

    `bounds` (tiles, 1 + groups, rows a tile) holds the upper bounds, then the lower ones; they
    are valid unless `fresh`. `codes` are filled in as needed unless `encoded`. Either may have room
    for a single tile, which is then used again and again.
    """
    length, visits = bounds.shape[2], 0
    for first in range(0, rows.length, length):
        count = min(length, rows.length - first)
        own_bounds, own_labels = bounds[first // length % len(bounds)], labels[first:]
        own_codes = codes_from(codes, first, rows.length, frame)

        _loosen(own_bounds, own_labels, count, groups, fresh)
        doubtful = _list_doubtful(own_bounds, count, tile)
        if not doubtful:
            continue
        if not encoded:
            for i in range(doubtful):
                prefetch_row(rows, first + tile.listed[min(i + 4, doubtful - 1)])
                read_row(rows, first + tile.listed[i], tile.values)
                encode_row(tile.values, frame, own_codes, tile.listed[i], tile.moved)
        _tighten(frame, own_codes, panels, groups, own_labels, own_bounds[0], doubtful, fresh, tile)
        for group in range(len(groups.drift)):
            visits += _screen(
                frame, own_codes, panels, groups, group, own_labels, own_bounds, count, tile
            )
        for i in range(_list_doubtful(own_bounds, count, tile)):
            row = tile.listed[i]
            read_row(rows, first + row, tile.values)
            own_labels[row] = _settle(frame, own_codes, panels, groups, own_bounds, row, tile)
    return visits


@inline
def _loosen(bounds: Array, labels: Array, count: int, groups: Groups, fresh: bool) -> None:
    """Allow for the drift. Each factor outweighs the two roundings before it."""
    upper = bounds[0]
    for row in range(0, count, 8):
        if fresh:
            store(upper, row, splat(float32(np.inf), 8))
        else:
            # Past `count`, and for skipped rows, any center will do.
            own = minimum(maximum(load(labels, row, 8), 0), len(groups.center_drift) - 1)
            drift = gather(groups.center_drift, own)
            store(upper, row, (load(upper, row, 8) + drift) * (1 + 2.0**-22))
    for row in range(count, count + -count % 8):
        upper[row] = np.nan  # No comparison holds, so the row is never in doubt.
    for group in range(len(groups.drift)):
        lower, group_drift = bounds[1 + group], groups.drift[group]
        for row in range(0, count, 8):
            loosened = (load(lower, row, 8) - group_drift) * (1 - 2.0**-22)
            store(lower, row, splat(float32(0), 8) if fresh else loosened)


@inline
def _list_doubtful(bounds: Array, count: int, tile: Tile) -> int:
    """List the rows for which some group is not ruled out; return their number."""
    tile.nearest[:] = FAR
    for group in range(1, len(bounds)):
        lower = bounds[group]
        for row in range(0, count, 8):
            # As integers, since LLVM would turn the floats' minimum into a slow masked store.
            pair = view(load(lower, row, 8), int32), view(load(tile.nearest, row, 8), int32)
            store(tile.nearest, row, minimum(pair[0], pair[1]))
    return _list_open(tile.nearest, bounds[0], count, tile.listed)


@inline
def _list_open(lower: Array, upper: Array, count: int, listed: Array) -> int:
    found = 0
    for row in range(0, count, 8):
        found = append_rows(listed, found, row, as_bits(load(lower, row, 8) <= load(upper, row, 8)))
    return found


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
    found = _list_open(lower, upper, count, tile.listed)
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


@inline
def _settle(
    frame: Frame, codes: Codes, panels: Panels, groups: Groups, bounds: Array, row: int, tile: Tile
) -> int:
    """The nearest center of the row in `tile.values`, by the definition. Renews its bounds."""
    width, own, end = len(frame.origin), tile.slots[row], len(panels.center_at)
    winner = panels.center_at[own]
    least = squared_distance(tile.values, panels.exact, winner, width)
    own_floor, upper = _bracket(least, frame)
    winner_group = own // groups.size
    bounds[1 + winner_group, row] = min(bounds[1 + winner_group, row], own_floor)

    for group in range(len(groups.drift)):
        if bounds[1 + group, row] > upper:
            continue
        first = second = FAR
        others = splat(FAR, BATCH)
        for base in range(group * groups.size, min((group + 1) * groups.size, end), BATCH):
            slots = counting(BATCH) + base
            keys, _ = pair_keys(frame, codes, splat(int32(row), BATCH), panels, slots)
            floors = where(slots == own, 0, sqrt(maximum(keys, 0)))
            others = minimum(where(floors <= upper, FAR, floors), others)
            rivals = as_bits(floors <= upper) & ~as_bits(load(panels.center_at, base, BATCH) < 0)
            while rivals:
                center = panels.center_at[base + lowest_bit(rivals)]
                rivals &= rivals - 1
                squared = least
                if center != winner:
                    squared = squared_distance(tile.values, panels.exact, center, width)
                floor, top = _bracket(squared, frame)
                if squared < least or (squared == least and center < winner):
                    winner, winner_group, least, upper = center, group, squared, top
                first, second = min(first, floor), min(second, max(first, floor))
        beyond = -largest_lane(others * -1)
        bounds[1 + group, row], tile.runner_up[group] = min(first, beyond), min(second, beyond)

    # No floor in its group is below the winner's own, so the second one bounds the others.
    bounds[0, row], bounds[1 + winner_group, row] = upper, tile.runner_up[winner_group]
    return winner


@inline
def _bracket(squared: float, frame: Frame) -> tuple[Any, Any]:
    """float32 bounds below and above a distance that the definition gave."""
    distance, tiny = math.sqrt(squared) * frame.unit, math.sqrt(TINY)
    floor = min(float32(distance * (1 - frame.slack) - tiny), FAR)
    return floor, float32(distance * (1 + frame.slack) + tiny)
