"""Scans of the rows' candidate centers: the cheapest of each, and how near the others come.

A row's margin for a candidate is what going there would add to its cost. Margins are counted by
their powers of two.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.search.neighbours import scramble
from streamkm.kernels.simd import view

LEAVING, JOINING = 0, 1  # A cluster's own rows for their next best, and other rows for it.
OCTAVES, TYPICAL_OCTAVE = 64, 40


class Candidates(NamedTuple):
    centers: Array  # (rows, m) int32; −1 for none
    costs: Array  # (rows, m) float32: squared distances less any constant; infinite for none
    labels: Array  # (rows,) int32


@kernel
def choose_cheapest(rows: Candidates, prices: Array, counts: Array) -> None:
    """Set the labels, and add to the `counts` (k + 1, 2, OCTAVES)."""
    for row in range(len(rows.labels)):
        best, least, second = _ranked(rows, prices, row)
        rows.labels[row] = rows.centers[row, best]
        for slot in range(rows.centers.shape[1]):
            margin = max(_priced(rows, prices, row, slot), second) - least
            counts[rows.centers[row, slot], int(slot != best), _octave(margin)] += 1


@kernel
def mark_near(
    rows: Candidates, prices: Array, first: int, octaves: Array, shares: Array, near: Array
) -> None:
    """Mark a share of the rows with a margin in or below a border's octave. Both are (k + 1, 2).

    The last of the `shares` is of all rows.
    """
    for row in range(len(rows.labels)):
        best, least, second = _ranked(rows, prices, row)
        draw = scramble(first + row) / 2**31
        near[row] = draw < shares[-1, 0]
        for slot in range(rows.centers.shape[1]):
            side, center = int(slot != best), rows.centers[row, slot]
            margin = max(_priced(rows, prices, row, slot), second) - least
            near[row] |= _octave(margin) <= octaves[center, side] and draw < shares[center, side]


@inline
def _octave(margin: float) -> Any:
    """The last is for infinity and NaN."""
    exponent = view(float32(margin), int32) >> 23 & 255
    return np.uint32(min(max(exponent - 127 + TYPICAL_OCTAVE, 0), OCTAVES - 2) + (exponent == 255))


@inline
def _ranked(rows: Candidates, prices: Array, row: int) -> tuple[int, float, float]:
    """The cheapest slot, its cost, and the next cost."""
    best, least, second = 0, np.inf, np.inf
    for slot in range(rows.centers.shape[1]):
        cost = _priced(rows, prices, row, slot)
        best += (slot - best) * (cost < least)
        least, second = min(cost, least), min(max(cost, least), second)
    return best, least, second


@inline
def _priced(rows: Candidates, prices: Array, row: int, slot: int) -> float:
    return rows.costs[row, slot] + prices[rows.centers[row, slot]]
