"""Rechecking with exact distances the rows that the screen could not decide."""

import math
from typing import Any

from numpy import float32, int32

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline
from streamkm.kernels.cpu.bounds import MAX_BOUND, CenterGroups
from streamkm.kernels.cpu.quantize import BATCH, TINY, CenterPanels, Codes, Quantizer
from streamkm.kernels.cpu.raw_rows import least_lane, squared_distance
from streamkm.kernels.cpu.row_lists import lowest_bit
from streamkm.kernels.cpu.screen import pair_bounds
from streamkm.kernels.simd import as_bits, iota, load, maximum, minimum, splat, sqrt, where


@inline
def recheck(
    values: Array,
    quantizer: Quantizer,
    codes: Codes,
    panels: CenterPanels,
    groups: CenterGroups,
    bounds: Array,
    row: int,
    own: int,
    runner_up: Array,
) -> int:
    """The nearest center of the row in `values`, whose best slot so far is `own`.

    Renews its bounds. `runner_up` (groups,) float32 is working space.
    """
    width, end = len(quantizer.origin), len(panels.center_at)
    winner = panels.center_at[own]
    least = squared_distance(values, panels.exact, winner, width)
    own_floor, upper = _bracket(least, quantizer)
    winner_group = own // groups.size
    bounds[1 + winner_group, row] = min(bounds[1 + winner_group, row], own_floor)

    for group in range(len(groups.drift)):
        if bounds[1 + group, row] > upper:
            continue
        first = second = MAX_BOUND
        others = splat(MAX_BOUND, BATCH)
        for base in range(group * groups.size, min((group + 1) * groups.size, end), BATCH):
            slots = iota(BATCH) + base
            lower_sq, _ = pair_bounds(quantizer, codes, splat(int32(row), BATCH), panels, slots)
            floors = where(slots == own, 0, sqrt(maximum(lower_sq, 0)))
            others = minimum(where(floors <= upper, MAX_BOUND, floors), others)
            candidates = as_bits(floors <= upper) & ~as_bits(
                load(panels.center_at, base, BATCH) < 0
            )
            while candidates:
                center = panels.center_at[base + lowest_bit(candidates)]
                candidates &= candidates - 1
                squared = least
                if center != winner:
                    squared = squared_distance(values, panels.exact, center, width)
                floor, top = _bracket(squared, quantizer)
                if squared < least or (squared == least and center < winner):
                    winner, winner_group, least, upper = center, group, squared, top
                first, second = min(first, floor), min(second, max(first, floor))
        beyond = least_lane(others)
        bounds[1 + group, row], runner_up[group] = min(first, beyond), min(second, beyond)

    # The least bound in the winner's group is the winner's, so the second least is the others'.
    bounds[0, row], bounds[1 + winner_group, row] = upper, runner_up[winner_group]
    return winner


@inline
def _bracket(squared: float, quantizer: Quantizer) -> tuple[Any, Any]:
    """float32 bounds below and above a distance that the definition gave."""
    distance, tiny = math.sqrt(squared) * quantizer.unit, math.sqrt(TINY)
    floor = min(float32(distance * (1 - quantizer.slack) - tiny), MAX_BOUND)
    return floor, float32(distance * (1 + quantizer.slack) + tiny)
