"""The centers by column, so that a row meets only the values in its own columns.

Aoyama and Saito, arXiv 2411.11300. A center's score is ‖c‖² − 2 x·c, in float32.
"""

from typing import NamedTuple

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.accumulate import add_compensated

LANES = 32
LARGEST = 1e30  # Squared lengths beyond this could overflow, so they rule nothing out.


class InvertedIndex(NamedTuple):
    centers: Array  # (k, d) float64
    norms: Array  # (k, 2): ‖c‖² and its rounding error
    prices: Array  # (k,)
    unit: float  # All that follows is of centers that were multiplied by it.
    bases: Array  # (k padded to LANES,) float32: ‖c‖² + price
    sizes: Array  # Alike: the magnitude of a center's terms, which bounds their error
    # A column that many centers have is a row of `table`. Any other lists its centers.
    places: Array  # (d,) int32: its row, or −1
    table: Array  # (frequent columns, padded k) float32: −2 c
    starts: Array  # (d + 1,) of the lists
    listed: Array  # uint32
    factors: Array  # float32: −2 c


@kernel
def count_columns(centers: Array, counts: Array, norms: Array, found: Array) -> None:
    """Add how many centers have each column, and set their norms. `found` (d + 1,) is spare."""
    for number in range(len(centers)):
        center, total, error = centers[number], 0.0, 0.0
        for column in found[: _list_columns(center, found)]:
            counts[column] += 1
            total, error = add_compensated(total, error, center[column] * center[column])
        norms[number, 0], norms[number, 1] = total, error


@kernel
def enter_centers(index: InvertedIndex, start: int, stop: int, ends: Array, found: Array) -> None:
    """`ends` says where in each column's list these centers come."""
    for number in range(start, stop):
        center = index.centers[number]
        unit = index.unit * (index.sizes[number] <= LARGEST)
        for column in found[: _list_columns(center, found)]:
            place = index.places[column]
            if place >= 0:
                index.table[place, number] = -2 * unit * center[column]
            else:
                index.listed[ends[column]] = number
                index.factors[ends[column]] = -2 * unit * center[column]
                ends[column] += 1


@inline
def _list_columns(center: Array, found: Array) -> int:
    count = 0
    for column in range(len(center)):
        found[count] = column
        count += center[column] != 0
    return count
