"""Deciding by the definition what the screen has left open."""

import math
from typing import Any

from numpy import float32, int32

from streamkm.base.arrays import Array
from streamkm.kernels.bounds import FAR, Groups
from streamkm.kernels.codes import (
    BATCH,
    TINY,
    Codes,
    Frame,
    Panels,
)
from streamkm.kernels.compiler import inline
from streamkm.kernels.lists import lowest_bit
from streamkm.kernels.rows import least_lane, squared_distance
from streamkm.kernels.screen import pair_keys
from streamkm.kernels.vector import (
    as_bits,
    counting,
    load,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)


@inline
def settle(
    values: Array,
    frame: Frame,
    codes: Codes,
    panels: Panels,
    groups: Groups,
    bounds: Array,
    row: int,
    own: int,
    runner_up: Array,
) -> int:
    """The nearest center of the row in `values`, whose best slot so far is `own`.

    Renews its bounds. `runner_up` (groups,) float32 is working space.
    """
    width, end = len(frame.origin), len(panels.center_at)
    winner = panels.center_at[own]
    least = squared_distance(values, panels.exact, winner, width)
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
                    squared = squared_distance(values, panels.exact, center, width)
                floor, top = _bracket(squared, frame)
                if squared < least or (squared == least and center < winner):
                    winner, winner_group, least, upper = center, group, squared, top
                first, second = min(first, floor), min(second, max(first, floor))
        beyond = least_lane(others)
        bounds[1 + group, row], runner_up[group] = min(first, beyond), min(second, beyond)

    # No floor in its group is below the winner's own, so the second one bounds the others.
    bounds[0, row], bounds[1 + winner_group, row] = upper, runner_up[winner_group]
    return winner


@inline
def _bracket(squared: float, frame: Frame) -> tuple[Any, Any]:
    """float32 bounds below and above a distance that the definition gave."""
    distance, tiny = math.sqrt(squared) * frame.unit, math.sqrt(TINY)
    floor = min(float32(distance * (1 - frame.slack) - tiny), FAR)
    return floor, float32(distance * (1 + frame.slack) + tiny)
