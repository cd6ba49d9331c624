"""The exact sums of `core.exact_sums`, compiled: adding to them, and taking their means."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float64, int32, int64

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.raw_rows import (
    RawRows,
    RowBuffer,
    add_lanes,
    largest_lane,
    prefetch_row,
    read_rows,
    squared_distance,
)
from streamkm.kernels.cpu.row_lists import append_rows
from streamkm.kernels.simd import (
    as_bits,
    convert,
    deinterleave,
    lane,
    load,
    maximum,
    splat,
    store,
    view,
    where,
)
from streamkm.kernels.threads import lock, unlock

RUN = 64


class SumArrays(NamedTuple):
    """Those of `ClusterSums`."""

    rounders: Array
    limbs: Array
    counts: Array
    moves: Array
    locks: Array  # (k,) if threads share the sums; or else empty.


@inline
def add_exactly(accumulator: Array, value: float) -> None:
    """Add a finite value, as `accumulator_of` does."""
    bits = view(value, int64)
    exponent = (bits >> 52) & 2047
    digits = bits & (2**52 - 1) | min(exponent, 1) << 52
    exponent = max(exponent, 1)
    digits, sign, place = digits << (exponent & 7), (bits >> 63) | 1, exponent >> 3
    accumulator[place] += sign * (digits & (2**24 - 1))
    accumulator[place + 3] += sign * (digits >> 24 & (2**24 - 1))
    accumulator[place + 6] += sign * (digits >> 48)


@kernel
def add_all_exactly(accumulator: Array, values: Array) -> None:
    """All but NaN, which marks a skipped row.

    A run of values is rounded to a unit at which it adds up with no error, and then what is left
    of it, until nothing is (Rump, Ogita and Oishi 2008).
    """
    whole = len(values) - len(values) % RUN
    for first in range(0, whole, RUN):
        rest = load(values, first, RUN)
        rest = where(rest == rest, rest, 0)
        while as_bits(rest == 0) != -1:
            a, b = deinterleave(maximum(rest, rest * -1.0), 32)
            c, d = deinterleave(maximum(a, b), 16)
            e, f = deinterleave(maximum(c, d), 8)
            exponent = view(largest_lane(maximum(e, f)), int64) >> 52
            if not 64 < exponent < 2000:  # No rounder is far enough inside float64's range.
                for at in range(RUN):
                    add_exactly(accumulator, lane(rest, at))
                break
            rounder = view(exponent + 8 << 52 | 1 << 51, float64)
            rounded = (rest + rounder) - rounder
            rest -= rounded
            a, b = deinterleave(rounded, 32)
            c, d = deinterleave(a + b, 16)
            e, f = deinterleave(c + d, 8)
            add_exactly(accumulator, add_lanes(e + f))
    for value in values[whole:]:
        if value == value:
            add_exactly(accumulator, value)


@inline
def exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded product and its error (Dekker 1971)."""
    a_high, b_high = _upper_half(a), _upper_half(b)
    a_low, b_low = a - a_high, b - b_high
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


@inline
def _upper_half(value: Any) -> Any:
    scaled = value * (2.0**27 + 1)
    return scaled - (scaled - value)


@kernel
def accumulate(
    rows: RawRows,
    weights: Array,
    centers: Array,
    before: Array,
    labels: Array,
    squared: Array,
    sums: SumArrays,
    gain: Array,
    listed: Array,
    buffer: RowBuffer,
) -> None:
    """Move the rows whose label differs from `before` between the sums.

    Unless `squared` is empty, measure every row too. Empty `weights` stand for ones.
    `before` and `labels` are padded, as is the working space `listed`.
    """
    width, measuring, found = rows.width, len(squared) > 0, 0
    for row in range(0, rows.length, 8):
        unmoved = 0 if measuring else as_bits(load(before, row, 8) == load(labels, row, 8))
        found = append_rows(listed, found, row, ~unmoved & (1 << min(rows.length - row, 8)) - 1)

    for first in range(0, found, len(buffer.values)):
        chosen = listed[first:found]
        count = read_rows(rows, 0, chosen, buffer.values)
        # Either all complete rows have had a label, and need their gain, or none has.
        for i in range(count if measuring or before[chosen[0]] >= 0 else 0):
            label = max(labels[chosen[i]], 0)
            buffer.squares[i] = squared_distance(buffer.values[i], centers, label, width)
        for i in range(count):
            prefetch_row(rows, 0, chosen, count + i)
            row, values, distance = chosen[i], buffer.values[i], buffer.squares[i]
            old, new, weight = before[row], labels[row], weights[row] if len(weights) else 1.0
            if new < 0:
                if measuring:
                    squared[row] = np.nan
                continue
            if measuring:
                squared[row] = distance
            if old == new:
                continue
            if old >= 0:
                add_exactly(
                    gain, weight * (squared_distance(values, centers, old, width) - distance)
                )
            for turn in range(len(sums.locks) and 1 + (old >= 0)):
                lock(sums.locks, min(old, new) if turn else max(old, new))
            sums.counts[new] += 1
            sums.moves[new] += 1
            if old >= 0:
                sums.counts[old] -= 1
                sums.moves[old] += 1
            _move(values, weight, old, new, sums.rounders, sums.limbs)
            if len(weights):
                _move_weight(weight, old, new, sums.rounders, sums.limbs)
            for turn in range(len(sums.locks) and 1 + (old >= 0)):
                unlock(sums.locks, old if turn else new)


@inline
def _move(values: Array, weight: float, old: int, new: int, rounders: Array, sums: Array) -> None:
    """Split the weighted row into limbs as `FixedPoint.split` does, and move it between sums."""
    limbs, pitch = sums.shape[1], sums.shape[2]
    for j in range(0, len(values), 8):
        rest = load(values, j, 8) * weight
        for limb in range(limbs):
            joins, leaves = (new * limbs + limb) * pitch + j, (old * limbs + limb) * pitch + j
            rounded = rest + rounders[limb]
            rest -= rounded - rounders[limb]
            digits = view(rounded, int64) - view(rounders[limb], int64)
            store(sums, joins, load(sums, joins, 8) + digits)
            if old >= 0:
                store(sums, leaves, load(sums, leaves, 8) - digits)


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
def take_means(
    sums: Array, counts: Array, units: Array, centers: Array, masses: Array, shifts: Array
) -> None:
    """Move each padded center to its cluster's mean, if it has weight, and give ‖center − mean‖².

    The arithmetic has about 100 bits, so the mean of equal values is that value.
    """
    pitch, width = sums.shape[2], centers.shape[1]
    for cluster in range(len(sums)):
        mass, mass_error = splat(float64(counts[cluster]), 8), splat(0.0, 8)
        if pitch % 8:
            totals, errors = _join(sums[cluster], pitch - 8, units)
            mass, mass_error = splat(lane(totals, 7), 8), splat(lane(errors, 7), 8)
        masses[cluster] = lane(mass, 0)
        center, shift = centers[cluster], splat(0.0, 8)
        for start in range(0, width if masses[cluster] else 0, 8):
            total, error = _join(sums[cluster], start, units)
            mean = total / mass
            product, product_error = exact_product(mean, mass)
            mean += ((total - product) - product_error + error - mean * mass_error) / mass
            move = mean - load(center, start, 8)
            shift += move * move
            store(center, start, mean)
        shifts[cluster] = add_lanes(shift)


@inline
def _join(limbs: Array, start: int, units: Array) -> tuple[Any, Any]:
    """The values of eight columns' limbs, as floats and what those floats miss."""
    total = error = zero = splat(0.0, 8)
    for limb in range(len(units)):
        count = load(limbs[limb], start, 8)
        high, low = convert((count + 2**31) >> 32, int32), convert(count, int32)
        total, error = _accumulate(total, error, convert(high, float64) * 2.0**32 * units[limb])
        total, error = _accumulate(total, error, convert(low, float64) * units[limb])
    return _accumulate(total, zero, error)


@inline
def _accumulate(total: Any, error: Any, term: Any) -> tuple[Any, Any]:
    """Add a term, and add what rounding lost to `error` (Knuth's two-sum)."""
    rounded = total + term
    absorbed = rounded - total
    return rounded, error + ((total - (rounded - absorbed)) + (term - absorbed))
