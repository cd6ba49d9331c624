"""The exact sums of `base.sums`, compiled: adding to them, and taking their means."""

from typing import Any

import numpy as np
from numpy import float64, int64

from streamkm.base.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.lists import append_rows
from streamkm.kernels.rows import Rows, prefetch_row, read_row, squared_distance
from streamkm.kernels.vector import as_bits, load, store, view

AHEAD = 6  # Rows that move are scattered, so they are fetched this far ahead.


@inline
def enter(ledger: Array, value: float) -> None:
    """Add a finite value, as `ledger_of` does."""
    bits = view(value, int64)
    exponent = (bits >> 52) & 2047
    digits = bits & (2**52 - 1) | min(exponent, 1) << 52
    exponent = max(exponent, 1)
    digits, sign, place = digits << (exponent & 7), (bits >> 63) | 1, exponent >> 3
    ledger[place] += sign * (digits & (2**24 - 1))
    ledger[place + 3] += sign * (digits >> 24 & (2**24 - 1))
    ledger[place + 6] += sign * (digits >> 48)


@inline
def exact_product(a: float, b: float) -> tuple[float, float]:
    """The rounded product and its error (Dekker 1971)."""
    a_high, b_high = _upper_half(a), _upper_half(b)
    a_low, b_low = a - a_high, b - b_high
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


@inline
def _upper_half(value: float) -> float:
    scaled = value * (2.0**27 + 1)
    return scaled - (scaled - value)


@kernel
def tally(
    rows: Rows,
    weights: Array,
    centers: Array,
    before: Array,
    labels: Array,
    squared: Array,
    rounders: Array,
    sums: Array,
    counts: Array,
    ledgers: Array,
    listed: Array,
    values: Array,
) -> None:
    """Book the rows whose label differs from `before`, as `Tally` describes.

    Unless `squared` is empty, measure every row too. Empty `weights` stand for ones.
    `before` and `labels` are padded, as is the working space `listed`.
    """
    width, measuring, found = rows.width, len(squared) > 0, 0
    for row in range(0, rows.length, 8):
        unmoved = 0 if measuring else as_bits(load(before, row, 8) == load(labels, row, 8))
        found = append_rows(listed, found, row, ~unmoved & (1 << min(rows.length - row, 8)) - 1)

    for i in range(found):
        prefetch_row(rows, listed[min(i + AHEAD, found - 1)])
        row = listed[i]
        old, new = before[row], labels[row]
        if new < 0:
            squared[row] = np.nan
            continue
        read_row(rows, row, values)
        weight = weights[row] if len(weights) else 1.0
        distance = squared_distance(values, centers, new, width)
        if measuring:
            squared[row] = distance
            enter(ledgers[0], weight * distance)
        if old == new:
            continue
        counts[new] += 1
        if old >= 0:
            counts[old] -= 1
            enter(ledgers[1], weight * (squared_distance(values, centers, old, width) - distance))
        _move(values, weight, old, new, rounders, sums)
        if len(weights):
            _move_weight(weight, old, new, rounders, sums)


@inline
def _move(values: Array, weight: float, old: int, new: int, rounders: Array, sums: Array) -> None:
    """Split the weighted row into limbs as `Grid.split` does, from one cluster to the other."""
    limbs, pitch = sums.shape[1], sums.shape[2]
    for limb in range(limbs):
        rounder, factor = rounders[limb], 1.0 if limb else weight
        joins, leaves = (new * limbs + limb) * pitch, (old * limbs + limb) * pitch
        for j in range(0, len(values), 8):
            rest = load(values, j, 8) * factor
            rounded = rest + rounder
            store(values, j, rest - (rounded - rounder))
            digits = view(rounded, int64) - view(rounder, int64)
            store(sums, joins + j, load(sums, joins + j, 8) + digits)
            if old >= 0:
                store(sums, leaves + j, load(sums, leaves + j, 8) - digits)


@inline
def _move_weight(weight: float, old: int, new: int, rounders: Array, sums: Array) -> None:
    for limb in range(len(rounders)):
        rounded = weight + rounders[limb]
        weight -= rounded - rounders[limb]
        digit = view(rounded, int64) - view(rounders[limb], int64)
        sums[new, limb, -1] += digit
        if old >= 0:
            sums[old, limb, -1] -= digit


@kernel
def take_means(sums: Array, counts: Array, units: Array, means: Array, masses: Array) -> None:
    """Each cluster's mean and weight. `means` keeps what it has for a cluster without weight.

    The arithmetic has about 100 bits, so the mean of equal values is that value.
    """
    weighted = sums.shape[2] % 8 != 0
    for cluster in range(len(sums)):
        mass, mass_error = float64(counts[cluster]), 0.0
        if weighted:
            mass, mass_error = _join(sums[cluster], sums.shape[2] - 1, units)
        masses[cluster] = mass
        if mass > 0:
            for column in range(means.shape[1]):
                total, error = _join(sums[cluster], column, units)
                mean = total / mass
                product, product_error = exact_product(mean, mass)
                rest = (total - product) - product_error + error - mean * mass_error
                means[cluster, column] = mean + rest / mass


@inline
def _join(limbs: Array, column: int, units: Array) -> tuple[float, float]:
    """The value of a column's limbs, as a float and what that float misses."""
    total = error = 0.0
    for limb in range(len(units)):
        count = limbs[limb, column]
        low = count & (2**32 - 1)
        total, error = _accumulate(total, error, (count - low) * units[limb])
        total, error = _accumulate(total, error, low * units[limb])
    return _accumulate(total, 0.0, error)


@inline
def _accumulate(total: float, error: float, term: Any) -> tuple[float, float]:
    """Add a term, and add what rounding lost to `error` (Knuth's two-sum)."""
    rounded = total + term
    absorbed = rounded - total
    return rounded, error + ((total - (rounded - absorbed)) + (term - absorbed))
