"""Finding each row's nearest center, with as little arithmetic as its bounds allow.

Groups that the bounds no longer rule out are screened, and close calls are rechecked exactly.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.bounds import CenterGroups, list_open, list_undecided, loosen
from streamkm.kernels.cpu.quantize import (
    BATCH,
    MAX_FLOAT_BITS,
    NORM,
    PANEL,
    CenterPanels,
    Codes,
    Quantizer,
    codes_from,
    encode_rows,
)
from streamkm.kernels.cpu.raw_rows import RawRows, RowBuffer, prefetch_row, read_row
from streamkm.kernels.cpu.recheck import recheck
from streamkm.kernels.cpu.row_lists import lowest_bit, pad_list
from streamkm.kernels.cpu.screen import PAIRS, pair_bounds, panel_bounds, upper_bounds
from streamkm.kernels.simd import (
    as_bits,
    deinterleave,
    gather,
    iota,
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


class TileBuffers(NamedTuple):
    """A thread's working space for the rows that it has in its cache at one time."""

    listed: Array  # int32: rows to work on
    slots: Array  # int32: each row's best center so far
    lower_sq: Array  # float32: the lower bound on its squared distance
    nearest: Array  # float32: the least lower bound
    runner_up: Array  # float32: for each group, the second least bound of the row being rechecked
    buffer: RowBuffer


@kernel
def assign(
    rows: RawRows,
    quantizer: Quantizer,
    codes: Codes,
    encoded: bool,
    panels: CenterPanels,
    groups: CenterGroups,
    labels: Array,
    bounds: Array,
    fresh: bool,
    tile: TileBuffers,
) -> int:
    """Update `labels` and `bounds`; return how many times a row met a group in the screen.

    `bounds` (tiles, 1 + groups, rows a tile) are valid unless `fresh`. `codes` are filled in as
    needed unless `encoded`, and may have room for a single tile, which is then used again.
    """
    length, values, visits = bounds.shape[2], tile.buffer.values[0], 0
    for first in range(0, rows.length, length):
        count = min(length, rows.length - first)
        own_bounds, own_labels = bounds[first // length], labels[first:]
        own_codes = codes_from(codes, first, rows.length, quantizer)

        loosen(own_bounds, own_labels, count, groups, fresh)
        undecided = list_undecided(own_bounds, count, tile.nearest, tile.listed)
        if not undecided:
            continue
        if not encoded:
            encode_rows(rows, first, tile.listed[:undecided], quantizer, own_codes, tile.buffer)
        _tighten(
            quantizer, own_codes, panels, groups, own_labels, own_bounds[0], undecided, fresh, tile
        )
        for group in range(len(groups.drift)):
            visits += _screen(
                quantizer, own_codes, panels, groups, group, own_labels, own_bounds, count, tile
            )
        still_open = tile.listed[: list_undecided(own_bounds, count, tile.nearest, tile.listed)]
        for i, row in enumerate(still_open):
            prefetch_row(rows, first, still_open, i)
            read_row(rows, first + row, values)
            own = tile.slots[row]
            own_labels[row] = recheck(
                values, quantizer, own_codes, panels, groups, own_bounds, row, own, tile.runner_up
            )
    return visits


@inline
def _tighten(
    quantizer: Quantizer,
    codes: Codes,
    panels: CenterPanels,
    groups: CenterGroups,
    labels: Array,
    upper: Array,
    undecided: int,
    fresh: bool,
    tile: TileBuffers,
) -> None:
    """Screen each listed row against its own center, which is the one to beat."""
    if fresh:
        for row in range(undecided):
            tile.slots[row], tile.lower_sq[row] = -1, np.inf
            if np.isnan(codes.stats[row, NORM]):
                labels[row], upper[row] = -1, np.nan
        return
    pad_list(tile.listed, undecided)
    for i in range(0, undecided, BATCH):
        batch = load(tile.listed, i, BATCH)
        slots = gather(groups.slot_of, gather(labels, batch))
        lower_sq, tops = pair_bounds(quantizer, codes, batch, panels, slots)
        scatter(tile.slots, batch, 0, slots)
        scatter(tile.lower_sq, batch, 0, lower_sq)
        scatter(upper, batch, 0, tops)


@inline
def _screen(
    quantizer: Quantizer,
    codes: Codes,
    panels: CenterPanels,
    groups: CenterGroups,
    group: int,
    labels: Array,
    bounds: Array,
    count: int,
    tile: TileBuffers,
) -> int:
    """Screen one group against the rows that do not rule it out; return their number."""
    upper, lower, mask = bounds[0], bounds[1 + group], groups.index_mask
    found = list_open(lower, upper, count, tile.listed)
    pad_list(tile.listed, found)
    base = group * groups.size
    end = min(base + groups.size, len(panels.center_at))
    for i in range(0, found, BATCH):
        batch = load(tile.listed, i, BATCH)
        best, second = _two_least(quantizer, codes, batch, panels, base, end, mask)
        slots = (best & mask) + base
        is_own = slots == gather(tile.slots, batch)
        scatter(lower, batch, 0, _floor(where(is_own, second, best), mask))

        highest = view(best | mask, float32)
        beaten = as_bits(highest < gather(tile.lower_sq, batch)) & ~as_bits(is_own)
        beaten &= (1 << min(found - i, BATCH)) - 1
        if not beaten:
            continue
        runner_up, lowest = _floor(second, mask), view(best & ~mask, float32)
        tops = upper_bounds(quantizer, highest, codes, batch, panels, slots)
        while beaten:
            at = lowest_bit(beaten)
            beaten &= beaten - 1
            row, slot = tile.listed[i + at], lane(slots, at)
            lower[row] = lane(runner_up, at)
            if tile.slots[row] >= 0:
                # The old center is now one of the others in its group.
                old = 1 + np.uint32(tile.slots[row]) // np.uint32(groups.size)
                bounds[old, row] = min(
                    bounds[old, row], np.sqrt(max(tile.lower_sq[row], float32(0)))
                )
            upper[row] = lane(tops, at)
            tile.slots[row], tile.lower_sq[row] = slot, lane(lowest, at)
            labels[row] = panels.center_at[slot]
    return found


@inline
def _two_least(
    quantizer: Quantizer,
    codes: Codes,
    batch: Any,
    panels: CenterPanels,
    base: int,
    end: int,
    mask: int,
) -> tuple[Any, Any]:
    """Each row's two least squared bounds among the slots from `base` to `end`, as integers.

    Floats order like their bits, except that negative ones reverse; those all bound by zero.
    """
    places = iota(PAIRS) & (PANEL - 1)
    best = second = splat(int32(MAX_FLOAT_BITS), HALF_PAIRS)
    for slot in range(base, end, PANEL):
        lower_sq = view(panel_bounds(quantizer, codes, batch, panels, slot // PANEL), int32)
        a, b = deinterleave(lower_sq & ~mask | (places + (slot - base)), 4)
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
    (a, b), (c, d) = deinterleave(best, 1), deinterleave(second, 1)
    return minimum(a, b), minimum(maximum(a, b), minimum(c, d))


@inline
def _floor(lower_sq: Any, mask: int) -> Any:
    return sqrt(view(maximum(lower_sq & ~mask, 0), float32))
