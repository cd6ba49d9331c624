"""The GPU's kernels, in Triton: a screen on the tensor cores, and the definition in float64.

A code is p = y / ‖y‖ × R + e in float16, for a shifted and scaled row or center y; R is CODE_NORM.
With ε = ‖e‖ / R, the cosine of a row and a center is within εₓ + ε꜀ + εₓ ε꜀ of p·q / R².
Tensor cores multiply exactly but truncate their sums, which adds at most 2⁻²² for each column.
Those terms make up a row's margin, which gives lower bounds as in the CPU's screen. Here SLACK
also covers the low 8 bits of a bound, which are replaced by the center's index in its tile.

The float64 kernels must be launched with `enable_fp_fusion=False`, to round as NumPy does.
A list is int32: its length, and then the rows. So the host need not wait to learn the length.
"""
# Triton reads annotations as its own types, and takes only `tl.constexpr` among them.
# mypy: disable-error-code="no-untyped-def"

import triton
import triton.language as tl

cdiv = triton.cdiv

CODE_NORM = tl.constexpr(256.0)
SLACK = 2.0**-13
TINY = tl.constexpr(1e-30)
MAX_SQUARED_NORM = tl.constexpr(1e34)
PADDING_NORM = tl.constexpr(3e38)
LANES = tl.constexpr(256)  # Accumulators that share a sum, so that few additions collide.


@triton.jit
def _read(stored, standard, factors, rows, columns, wanted, width):
    """Normalized rows, by the steps of `Normalization.apply`; zero where not `wanted`."""
    values = tl.load(stored + rows[:, None] * width + columns[None, :], wanted, 0).to(tl.float64)
    if standard is not None:
        inside = columns < width
        values -= tl.load(standard + columns, inside, 0)[None, :]
        values *= tl.load(standard + width + columns, inside, 0)[None, :]
    if factors is not None:
        values *= tl.load(factors + rows)[:, None]
    return tl.where(wanted, values, 0.0)


@triton.jit
def _places(number, count, size: tl.constexpr):
    """The places of this part of `count`, and which exist. The others repeat the last one."""
    places = number.to(tl.int64) * size + tl.arange(0, size)
    return tl.minimum(places, count - 1), places < count


@triton.jit
def _append(listed, rows, wanted):
    ranks = tl.cumsum(wanted.to(tl.int32), 0)
    if tl.max(ranks) > 0:
        tl.store(listed + tl.atomic_add(listed, tl.max(ranks), sem="relaxed") + ranks, rows, wanted)


@triton.jit
def _distances(stored, standard, factors, rows, centers, labels, wanted, width):
    """The squared distance of each of `rows` from the center of its label, if it is `wanted`."""
    partial = tl.zeros((rows.shape[0], 8), tl.float64)
    starts = labels.to(tl.int64)[:, None] * width
    for start in tl.range(0, width, 8, loop_unroll_factor=4):
        columns = start + tl.arange(0, 8)
        inside = wanted[:, None] & (columns < width)[None, :]
        center = tl.load(centers + starts + columns[None, :], inside, 0)
        difference = _read(stored, standard, factors, rows, columns, inside, width) - center
        partial += difference * difference
    # Each sum has two terms, so the tree is that of `core.distance`.
    return tl.sum(tl.sum(tl.sum(tl.reshape(partial, (rows.shape[0], 2, 2, 2)), 1), 1), 1)


@triton.jit
def _add_exactly(accumulators, length, values, weights, rows, wanted):
    """As `accumulator_of` does, to one of the accumulators (LANES, length)."""
    if weights is not None:
        values *= tl.load(weights + rows)
    bits = values.to(tl.int64, bitcast=True)
    exponent = (bits >> 52) & 2047
    digits = bits - (bits >> 52 << 52) | tl.minimum(exponent, 1) << 52
    exponent = tl.maximum(exponent, 1)
    digits, at = digits << (exponent & 7), accumulators + rows % LANES * length + (exponent >> 3)
    for part in tl.static_range(3):
        counted = ((bits >> 63) | 1) * (digits >> 24 * part & 0xFFFFFF)
        tl.atomic_add(at + 3 * part, counted, wanted, "relaxed")


@triton.jit(do_not_specialize=["count"])
def measure(
    stored, standard, factors, weights, centers, labels, squared, losses, length, count, width,
    size: tl.constexpr,
):  # fmt: skip
    """Each row's squared distance from its center, or NaN. They add to `losses`, if given."""
    rows, exists = _places(tl.program_id(0), count, size)
    label = tl.load(labels + rows)
    found = _distances(stored, standard, factors, rows, centers, label, label >= 0, width)
    tl.store(squared + rows, tl.where(label >= 0, found, float("nan")), exists)
    if losses is not None:
        _add_exactly(losses, length, found, weights, rows, exists & (label >= 0))


@triton.jit(do_not_specialize=["count"])
def list_moved(olds, news, moved, count, size: tl.constexpr):
    rows, exists = _places(tl.program_id(0), count, size)
    _append(moved, rows, exists & (tl.load(olds + rows) != tl.load(news + rows)))


@triton.jit
def move(
    stored, standard, factors, weights, centers, moved, olds, news, gains, length, counts, moves,
    rounders, sums, width, pitch, limbs: tl.constexpr, size: tl.constexpr, step: tl.constexpr,
):  # fmt: skip
    """Take the listed rows from one cluster's totals to another's. See `ClusterSums.add`."""
    count = tl.load(moved)
    for part in range(tl.program_id(0), tl.cdiv(count, size), tl.num_programs(0)):
        places, exists = _places(part + 0 * count, count, size)
        rows = tl.load(moved + 1 + places).to(tl.int64)
        old, new = tl.load(olds + rows).to(tl.int64), tl.load(news + rows).to(tl.int64)
        leaves = exists & (old >= 0)
        tl.atomic_add(counts + new, 1, exists, "relaxed")
        tl.atomic_add(moves + new, 1, exists, "relaxed")
        if tl.max(old) >= 0:  # In the first pass no row has a label yet.
            tl.atomic_add(counts + old, -1, leaves, "relaxed")
            tl.atomic_add(moves + old, 1, leaves, "relaxed")
            gain = _distances(stored, standard, factors, rows, centers, old, leaves, width)
            gain -= _distances(stored, standard, factors, rows, centers, new, leaves, width)
            _add_exactly(gains, length, gain, weights, rows, leaves)
        for start in range(0, pitch, step):
            columns = start + tl.arange(0, step)
            wanted = exists[:, None] & (columns < width)[None, :]
            rest = _read(stored, standard, factors, rows, columns, wanted, width)
            if weights is not None:
                is_last = (columns == pitch - 1)[None, :] & exists[:, None]
                rest = tl.where(is_last, 1.0, rest) * tl.load(weights + rows)[:, None]
            for limb in range(limbs):
                rounder = tl.load(rounders + limb)
                rounded = rest + rounder
                rest -= rounded - rounder
                digits = rounded.to(tl.int64, bitcast=True) - rounder.to(tl.int64, bitcast=True)
                at, adds = sums + limb * pitch + columns[None, :], digits != 0
                tl.atomic_add(at + new[:, None] * (limbs * pitch), digits, adds, "relaxed")
                adds &= leaves[:, None]
                tl.atomic_add(at + old[:, None] * (limbs * pitch), -digits, adds, "relaxed")


@triton.jit(do_not_specialize=["count"])
def encode(
    stored, standard, factors, quantizer, codes, stats, slack, count, width, pitch,
    size: tl.constexpr, step: tl.constexpr,
):  # fmt: skip
    """Codes (count, pitch) and statistics (count, 4): ‖y‖ / R, ‖y‖², ε, and nothing.

    `quantizer` is the origin, then the unit. ‖y‖² is negative if too large and NaN if incomplete.
    """
    rows, exists = _places(tl.program_id(0), count, size)
    unit = tl.load(quantizer + width)
    squares, plain = tl.zeros((size, step), tl.float64), tl.zeros((size, step), tl.float64)
    for start in range(0, pitch, step):
        columns = start + tl.arange(0, step)
        wanted = exists[:, None] & (columns < width)[None, :]
        values = _read(stored, standard, factors, rows, columns, wanted, width)
        moved = (values - tl.load(quantizer + columns, columns < width, 0)[None, :]) * unit
        squares, plain = squares + moved * moved, plain + values * values
    norm, complete = tl.sum(squares, 1), tl.sum(plain, 1) < float("inf")
    tame = (norm < MAX_SQUARED_NORM) & (tl.sqrt(norm) > TINY)
    length = tl.where(tame, tl.sqrt(norm), 0.0)

    squares = tl.zeros((size, step), tl.float64)
    for start in range(0, pitch, step):
        columns = start + tl.arange(0, step)
        wanted = exists[:, None] & (columns < width)[None, :]
        values = _read(stored, standard, factors, rows, columns, wanted, width)
        moved = (values - tl.load(quantizer + columns, columns < width, 0)[None, :]) * unit
        scaled = tl.where(tame[:, None], moved * (CODE_NORM / length)[:, None], 0.0)
        code = scaled.to(tl.float32).to(tl.float16)
        miss = code.to(tl.float64) - scaled
        squares += miss * miss
        tl.store(codes + rows[:, None] * pitch + columns[None, :], code, exists[:, None])

    norm = tl.where(norm < MAX_SQUARED_NORM, norm - norm * slack - TINY, -1e38)
    tl.store(stats + 4 * rows, (length / CODE_NORM).to(tl.float32), exists)
    tl.store(stats + 4 * rows + 1, tl.where(complete, norm, float("nan")).to(tl.float32), exists)
    tl.store(stats + 4 * rows + 2, (tl.sqrt(tl.sum(squares, 1)) / CODE_NORM).to(tl.float32), exists)


@triton.jit
def _row_stats(stats, rows, margin):
    """`margin` holds the centers' share of it, and a factor on the whole."""
    margins = (tl.load(stats + 4 * rows + 2) + tl.load(margin)) * tl.load(margin + 1)
    scales, norms = tl.load(stats + 4 * rows) * -2, tl.load(stats + 4 * rows + 1)
    return scales, norms, margins * (CODE_NORM * CODE_NORM)


@triton.jit
def _squared_bounds(
    codes, rows, scales, margins, centers, center_stats, slots, slot_count,
    pitch: tl.constexpr, step: tl.constexpr,
):  # fmt: skip
    """Of rows against a tile of centers, but for the rows' own squared norms."""
    dots = tl.broadcast_to(margins[:, None], (rows.shape[0], slots.shape[0]))
    for start in range(0, pitch, step):
        columns = start + tl.arange(0, step)
        row_codes = tl.load(codes + rows[:, None] * pitch + columns[None, :])
        center_codes = tl.load(centers + slots[None, :] * pitch + columns[:, None])
        dots = tl.dot(row_codes, center_codes, dots)
    scaled = dots * tl.load(center_stats + slots)[None, :]
    return scaled * scales[:, None] + tl.load(center_stats + slot_count + slots)[None, :]


@triton.jit(do_not_specialize=["count"])
def screen(
    codes, stats, centers, center_stats, margin, slack, labels, unsure, cutoffs, count,
    slot_count, pitch: tl.constexpr, size: tl.constexpr, tile: tl.constexpr, step: tl.constexpr,
):  # fmt: skip
    """Each row's likeliest center, and the cutoff for others. Rows that have any are `unsure`.

    `center_stats` is (2, slot_count): scales and squared norms, padded to whole tiles.
    """
    rows, exists = _places(tl.program_id(0), count, size)
    scales, norms, margins = _row_stats(stats, rows, margin)
    best, second = (
        tl.full((size,), PADDING_NORM, tl.float32),
        tl.full((size,), PADDING_NORM, tl.float32),
    )
    best_tile, places = tl.zeros((size,), tl.int32), tl.arange(0, tile)
    for first in range(0, slot_count, tile):
        lower_sq = _squared_bounds(
            codes, rows, scales, margins, centers, center_stats, first + places, slot_count,
            pitch, step,
        )  # fmt: skip
        lower_sq = (lower_sq.to(tl.int32, bitcast=True) & ~255 | places[None, :]).to(
            tl.float32, bitcast=True
        )
        least = tl.min(lower_sq, 1)
        runner_up = tl.min(tl.where(lower_sq == least[:, None], PADDING_NORM, lower_sq), 1)
        second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
        best_tile = tl.where(least < best, first, best_tile)
        best = tl.minimum(best, least)

    label = best_tile + (best.to(tl.int32, bitcast=True) & 255)
    both = norms + tl.load(center_stats + slot_count + label)
    quantized = -2 * scales * tl.load(center_stats + label) * margins
    cutoff = tl.where(both < -1, 2e38, best + quantized + 2 * slack * both + 5 * TINY)
    tl.store(labels + rows, tl.where(norms != norms, -1, label), exists)
    tl.store(cutoffs + rows, cutoff, exists)
    _append(unsure, rows, exists & (norms == norms) & ~(second > cutoff))


@triton.jit
def recheck(
    stored, standard, factors, exact, codes, stats, centers, center_stats, margin, labels, unsure,
    cutoffs, width, slot_count,
    pitch: tl.constexpr, size: tl.constexpr, tile: tl.constexpr, step: tl.constexpr,
):  # fmt: skip
    """Give each of the listed rows the nearest of the centers within its cutoff."""
    count = tl.load(unsure)
    if tl.program_id(0) * size >= count:
        return
    places, exists = _places(tl.program_id(0), count, size)
    rows = tl.load(unsure + 1 + places).to(tl.int64)
    scales, _, margins = _row_stats(stats, rows, margin)
    cutoff, best = tl.load(cutoffs + rows), tl.load(labels + rows)
    least = _distances(stored, standard, factors, rows, exact, best, exists, width)
    for first in range(0, slot_count, tile):
        slots = first + tl.arange(0, tile)
        lower_sq = _squared_bounds(
            codes, rows, scales, margins, centers, center_stats, slots, slot_count, pitch, step
        )
        is_open = (lower_sq <= cutoff[:, None]) & (slots[None, :] != best[:, None])
        left = tl.where(is_open & exists[:, None], slots[None, :], slot_count)
        other = tl.min(left, 1)
        while tl.min(other) < slot_count:  # Most rows have one candidate in a tile, or none.
            wanted = other < slot_count
            found = _distances(stored, standard, factors, rows, exact, other, wanted, width)
            wins = wanted & ((found < least) | ((found == least) & (other < best)))
            least, best = tl.where(wins, found, least), tl.where(wins, other, best)
            other = tl.min(tl.where(left > other[:, None], left, slot_count), 1)
    tl.store(labels + rows, best, exists)
