"""The exact sums of `core.exact_sums`, compiled: adding to them, and taking their means."""

from typing import Any, NamedTuple

from numpy import float64, int32, int64

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.raw_rows import RawRows, add_lanes, least_lane, read_columns
from streamkm.kernels.cpu.row_batches import (
    batch_at,
    length_factors,
    prefetch_batch,
    rows_ahead,
    squared_distances,
)
from streamkm.kernels.cpu.row_lists import append_rows, pad_list
from streamkm.kernels.simd import (
    as_bits,
    convert,
    fold_max,
    fold_sum,
    gather,
    iota,
    lane,
    load,
    maximum,
    minimum,
    scatter_add,
    splat,
    spread,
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
            exponent = view(lane(fold_max(maximum(rest, rest * -1.0), 32, 1), 0), int64) >> 52
            if not 64 < exponent < 2000:  # No rounder is far enough inside float64's range.
                for at in range(RUN):
                    add_exactly(accumulator, lane(rest, at))
                break
            rounder = view(exponent + 8 << 52 | 1 << 51, float64)
            rounded = (rest + rounder) - rounder
            rest -= rounded
            add_exactly(accumulator, lane(fold_sum(rounded, 32, 1), 0))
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
    rows: RawRows, weights: Array, centers: Array, before: Array, labels: Array, sums: SumArrays,
    listed: Array, gains: Array, accumulator: Array,
) -> None:  # fmt: skip
    """Move the rows whose label differs from `before` between the sums.

    What the loss gains goes to `accumulator`. Empty `weights` stand for ones. `before` and `labels`
    are padded, as is the working space, `listed` and `gains`.
    """
    found = gained = 0
    for row in range(0, rows.length, 8):
        unmoved = as_bits(load(before, row, 8) == load(labels, row, 8))
        found = append_rows(listed, found, row, ~unmoved & (1 << min(rows.length - row, 8)) - 1)
    if found:
        pad_list(listed, found)

    for first in range(0, found, 8):
        batch, is_listed = batch_at(listed, first), iota(8) < found - first
        prefetch_batch(rows, batch_at(listed, min(first + rows_ahead(rows), found)))
        old = gather(before, batch)
        new = gather(labels, batch)
        factors = length_factors(rows, batch)
        masses = where(is_listed, gather(weights, batch) if len(weights) else splat(1.0, 8), 0.0)
        # Either all complete rows have had a label, or none has.
        had_labels, old, new = lane(old, 0) >= 0, maximum(old, 0), maximum(new, 0)
        if had_labels:
            gain = splat(0.0, 8)
            for turn in range(2):
                own = old if turn else new
                gain = squared_distances(rows, batch, factors, centers, own) - gain
            store(gains, first, masses * gain)
            gained = found
        _lock_all(sums.locks, old, new, 1)
        ones = convert(where(is_listed, splat(int32(1), 8), 0), int64)
        scatter_add(sums.counts, new, 0, ones)
        scatter_add(sums.moves, new, 0, ones)
        if had_labels:
            scatter_add(sums.counts, old, 0, ones * -1)
            scatter_add(sums.moves, old, 0, ones)
        size = sums.limbs.shape[1] * sums.limbs.shape[2]
        joins, leaves = convert(new, int64) * size, convert(old, int64) * size
        for j in range(0, rows.width, 8):
            values = read_columns(rows, batch, j) * factors * spread(masses, 8)
            _move(values, j, joins, leaves, had_labels, sums)
        if len(weights):
            _move(masses, sums.limbs.shape[2] - 1, joins, leaves, had_labels, sums)
        _lock_all(sums.locks, old, new, 0)
    add_all_exactly(accumulator, gains[:gained])


@inline
def _move(
    values: Any, column: int, joins: Any, leaves: Any, had_labels: bool, sums: SumArrays
) -> None:
    """Split the values into limbs as `FixedPoint.split` does, and move them between sums."""
    for limb in range(len(sums.rounders)):
        rounder, at = sums.rounders[limb], limb * sums.limbs.shape[2] + column
        rounded = values + rounder
        values -= rounded - rounder
        digits = view(rounded, int64) - view(rounder, int64)
        scatter_add(sums.limbs, joins, at, digits)
        if had_labels:
            scatter_add(sums.limbs, leaves, at, digits * -1)


@inline
def _lock_all(locks: Array, old: Any, new: Any, is_wanted: int) -> None:
    """Lock or unlock these clusters. Each thread goes upwards, so there is no deadlock."""
    end = len(locks)
    cluster = least_lane(minimum(old, new)) if end else end
    while cluster < end:
        if is_wanted:
            lock(locks, cluster)
        else:
            unlock(locks, cluster)
        cluster = least_lane(
            minimum(where(old <= cluster, end, old), where(new <= cluster, end, new))
        )


@kernel
def take_means(
    sums: Array, counts: Array, units: Array, centers: Array, masses: Array, shifts: Array
) -> None:
    """Move each padded center to its cluster's mean, if it has weight; give ‖center − mean‖²."""
    for cluster in range(len(sums)):
        mass, mass_error = mass_of(sums[cluster], counts[cluster], units)
        masses[cluster] = lane(mass, 0)
        center, shift = centers[cluster], splat(0.0, 8)
        for start in range(0, len(center) if masses[cluster] else 0, 8):
            mean = means_from(sums[cluster], start, units, mass, mass_error)
            move = mean - load(center, start, 8)
            shift += move * move
            store(center, start, mean)
        shifts[cluster] = add_lanes(shift)


@inline
def mass_of(limbs: Array, count: int, units: Array) -> tuple[Any, Any]:
    """In all eight lanes, with what the float misses. Weights are a last, odd column."""
    if limbs.shape[1] % 8 == 0:
        return splat(float64(count), 8), splat(0.0, 8)
    totals, errors = _join(limbs, limbs.shape[1] - 8, units)
    return splat(lane(totals, 7), 8), splat(lane(errors, 7), 8)


@inline
def means_from(limbs: Array, start: int, units: Array, mass: Any, mass_error: Any) -> Any:
    """Of eight columns, with about 100 bits, so that the mean of equal values is that value."""
    total, error = _join(limbs, start, units)
    mean = total / mass
    product, product_error = exact_product(mean, mass)
    return mean + ((total - product) - product_error + error - mean * mass_error) / mass


@inline
def _join(limbs: Array, start: int, units: Array) -> tuple[Any, Any]:
    """The values of eight columns' limbs, as floats and what those floats miss."""
    total = error = zero = splat(0.0, 8)
    for limb in range(len(units)):
        count = load(limbs[limb], start, 8)
        high, low = convert((count + 2**31) >> 32, int32), convert(count, int32)
        total, error = add_compensated(total, error, convert(high, float64) * 2.0**32 * units[limb])
        total, error = add_compensated(total, error, convert(low, float64) * units[limb])
    return add_compensated(total, zero, error)


@inline
def add_compensated(total: Any, error: Any, term: Any) -> tuple[Any, Any]:
    """Add a term, and add what rounding lost to `error` (Knuth's two-sum)."""
    rounded = total + term
    absorbed = rounded - total
    return rounded, error + ((total - (rounded - absorbed)) + (term - absorbed))
