"""Sparse rows whose values are limbs: adding them up (Gustavson 1978), and taking means."""

from numpy import int64

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import kernel
from streamkm.kernels.cpu.accumulate import mass_of, means_from
from streamkm.kernels.cpu.raw_rows import add_lanes
from streamkm.kernels.simd import lane, load, splat, store, view
from streamkm.kernels.sparse.distance import Entries


@kernel
def split_into_limbs(
    rows: Entries, which: Array, weights: Array, rounders: Array, sign: int, split: Entries
) -> None:
    """The listed rows times their weights, as `FixedPoint.split` gives them."""
    count = 0
    for number, row in enumerate(which):
        for at in range(rows.starts[row], rows.starts[row + 1]):
            split.columns[count], rest = rows.columns[at], rows.values[at] * weights[number]
            for limb, rounder in enumerate(rounders):
                rounded = rest + rounder
                split.values[count, limb] = sign * (view(rounded, int64) - view(rounder, int64))
                rest -= rounded - rounder
            count += 1


@kernel
def add_up(rows: Entries, order: Array, ends: Array, slots: Array, sums: Entries) -> None:
    """Sum i is of the rows `order[ends[i] : ends[i + 1]]`. Its columns come in no order.

    `slots` (d,) may hold anything: a column's slot counts only if it has that column.
    """
    limbs, count = range(rows.values.shape[1]), 0
    for number in range(len(ends) - 1):
        first = count
        for row in order[ends[number] : ends[number + 1]]:
            for at in range(rows.starts[row], rows.starts[row + 1]):
                column = rows.columns[at]
                known = int(slots[column])
                is_known = first <= known < count and sums.columns[known] == column
                slot = known if is_known else count
                slots[column] = slot
                sums.columns[slot], count = column, count + 1 - is_known
                for limb in limbs:
                    before = sums.values[slot, limb] * is_known
                    sums.values[slot, limb] = before + rows.values[at, limb]
        last, count = count, first
        for slot in range(first, last):  # A column goes with the last row that had it.
            sums.columns[count], is_used = sums.columns[slot], False
            for limb in limbs:
                sums.values[count, limb] = sums.values[slot, limb]
                is_used |= sums.values[slot, limb] != 0
            count += is_used
        sums.starts[number + 1] = count


@kernel
def take_sparse_means(
    sums: Entries,
    limbs: Array,
    counts: Array,
    units: Array,
    centers: Array,
    means: Array,
    figures: Array,
) -> None:
    """As `take_means`, from `centers` into `means`. `figures` (2, k + 8) gets masses and shifts.

    `limbs` (k, limbs, 8 or 9) has eight spare columns, and then the weights if there are any.
    """
    eight, width = figures[0, len(means) :], means.shape[1]
    for cluster in range(len(means)):
        own, center, mean = limbs[cluster], centers[cluster], means[cluster]
        mass, mass_error = mass_of(own, counts[cluster], units)
        figures[0, cluster], stop = lane(mass, 0), sums.starts[cluster + 1]
        mean[:] = 0.0
        for column in range(0 if figures[0, cluster] else width):
            mean[column] = center[column]
        for first in range(sums.starts[cluster], stop, 8):
            for at in range(min(stop - first, 8)):
                for limb in range(len(units)):
                    own[limb, at] = sums.values[first + at, limb]
            store(eight, 0, means_from(own, 0, units, mass, mass_error))
            for at in range(min(stop - first, 8)):
                mean[sums.columns[first + at]] = eight[at]
        shift = splat(0.0, 8)
        for start in range(0, width - 7, 8):
            move = load(mean, start, 8) - load(center, start, 8)
            shift += move * move
        store(eight, 0, shift)
        for column in range(width - width % 8, width):
            eight[column % 8] += (mean[column] - center[column]) * (mean[column] - center[column])
        figures[1, cluster] = add_lanes(load(eight, 0, 8))
