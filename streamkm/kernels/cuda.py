"""The GPU's kernels, in Triton: a screen on the tensor cores, and the definition in float64.

A code is p = y / ‖y‖ × R + e in float16, for a shifted and scaled row or center y; R is CODE_NORM.
With ε = ‖e‖ / R, the cosine of a row and a center is within εₓ + ε꜀ + εₓ ε꜀ of p·q / R².
Tensor cores multiply exactly but truncate their sums, which adds at most 2⁻²² for each column.
Those terms make up a row's margin, which gives lower bounds as in the CPU's screen. Here SLACK
also covers the low 8 bits of a bound, which are replaced by the center's index in its tile.

The float64 kernels must be launched with `enable_fp_fusion=False`, to round as NumPy does.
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
SURE, OPEN, INCOMPLETE = (tl.constexpr(state) for state in range(3))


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
def _lanes(count, size: tl.constexpr):
    """This program's places among `count`, and which exist. The others repeat the last one."""
    places = tl.program_id(0).to(tl.int64) * size + tl.arange(0, size)
    return tl.minimum(places, count - 1), places < count


@triton.jit(do_not_specialize=["count"])
def distances(
    stored, standard, factors, rows, centers, labels, out, count, width, size: tl.constexpr
):
    """The squared distance from each of `rows` to the center with the same place in `labels`."""
    places, exists = _lanes(count, size)
    row, label = tl.load(rows + places), tl.load(labels + places).to(tl.int64)
    partial = tl.zeros((size, 8), tl.float64)
    for start in tl.range(0, width, 8, loop_unroll_factor=4):
        columns = start + tl.arange(0, 8)
        wanted = exists[:, None] & (columns < width)[None, :]
        center = tl.load(centers + label[:, None] * width + columns[None, :], wanted, 0)
        difference = _read(stored, standard, factors, row, columns, wanted, width) - center
        partial += difference * difference
    # Each sum has two terms, so the tree is that of `core.distance`.
    total = tl.sum(tl.sum(tl.sum(tl.reshape(partial, (size, 2, 2, 2)), 1), 1), 1)
    tl.store(out + places, total, exists)


@triton.jit(do_not_specialize=["count"])
def move(
    stored, standard, factors, rows, weights, olds, news, rounders, sums, count, width, pitch,
    limbs: tl.constexpr, size: tl.constexpr, step: tl.constexpr,
):  # fmt: skip
    """Split weighted rows into limbs as `FixedPoint.split` does, from one cluster to the other."""
    places, exists = _lanes(count, size)
    row = tl.load(rows + places)
    old, new = tl.load(olds + places).to(tl.int64), tl.load(news + places).to(tl.int64)
    columns = tl.program_id(1) * step + tl.arange(0, step)
    wanted = exists[:, None] & (columns < width)[None, :]
    rest = _read(stored, standard, factors, row, columns, wanted, width)
    if weights is not None:
        is_last = (columns == pitch - 1)[None, :] & exists[:, None]
        rest = tl.where(is_last, 1.0, rest) * tl.load(weights + row)[:, None]
    for limb in range(limbs):
        rounder = tl.load(rounders + limb)
        rounded = rest + rounder
        rest -= rounded - rounder
        digits = rounded.to(tl.int64, bitcast=True) - rounder.to(tl.int64, bitcast=True)
        at = sums + limb * pitch + columns[None, :]
        tl.atomic_add(at + new[:, None] * (limbs * pitch), digits, digits != 0, "relaxed")
        leaves = (digits != 0) & (old >= 0)[:, None]
        tl.atomic_add(at + old[:, None] * (limbs * pitch), -digits, leaves, "relaxed")


@triton.jit(do_not_specialize=["count"])
def add_exactly(values, accumulators, count, length, size: tl.constexpr):
    """Add all but NaN as `accumulator_of` does. Each lane has its own, so that few collide."""
    places, exists = _lanes(count, size)
    value = tl.load(values + places)
    bits = value.to(tl.int64, bitcast=True)
    exponent = (bits >> 52) & 2047
    digits = bits - (bits >> 52 << 52) | tl.minimum(exponent, 1) << 52
    exponent = tl.maximum(exponent, 1)
    digits = digits << (exponent & 7)
    at = accumulators + tl.arange(0, size) * length + (exponent >> 3)
    for part in tl.static_range(3):
        counted = ((bits >> 63) | 1) * (digits >> 24 * part & 0xFFFFFF)
        tl.atomic_add(at + 3 * part, counted, exists & (value == value), "relaxed")


@triton.jit(do_not_specialize=["count"])
def encode(
    stored, standard, factors, quantizer, codes, stats, slack, count, width, pitch,
    size: tl.constexpr, step: tl.constexpr,
):  # fmt: skip
    """Codes (count, pitch) and statistics (count, 4): ‖y‖ / R, ‖y‖², ε, and nothing.

    `quantizer` is the origin, then the unit. ‖y‖² is negative if too large and NaN if incomplete.
    """
    rows, exists = _lanes(count, size)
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
    codes, stats, centers, center_stats, margin, slack, labels, states, cutoffs, count,
    slot_count, pitch: tl.constexpr, size: tl.constexpr, tile: tl.constexpr, step: tl.constexpr,
):  # fmt: skip
    """Each row's likeliest center, whether that is sure, and the cutoff for other candidates.

    `center_stats` is (2, slot_count): scales and squared norms, padded to whole tiles.
    """
    rows, exists = _lanes(count, size)
    scales, norms, margins = _row_stats(stats, rows, margin)
    best = tl.full((size,), PADDING_NORM, tl.float32)
    second = tl.full((size,), PADDING_NORM, tl.float32)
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
    state = tl.where(norms != norms, INCOMPLETE, tl.where(second > cutoff, SURE, OPEN))
    tl.store(labels + rows, tl.where(state == INCOMPLETE, -1, label), exists)
    tl.store(states + rows, state.to(tl.int8), exists)
    tl.store(cutoffs + rows, cutoff, exists)


@triton.jit(do_not_specialize=["count", "room"])
def list_candidates(
    codes, stats, centers, center_stats, margin, listed, cutoffs, pairs, found, room, count,
    slot_count, pitch: tl.constexpr, size: tl.constexpr, tile: tl.constexpr, step: tl.constexpr,
):  # fmt: skip
    """Append to `pairs` (2, room) each place in `listed` with each center that is open for it."""
    places, exists = _lanes(count, size)
    rows, slots = tl.load(listed + places), tl.program_id(1) * tile + tl.arange(0, tile)
    scales, _, margins = _row_stats(stats, rows, margin)
    lower_sq = _squared_bounds(
        codes, rows, scales, margins, centers, center_stats, slots, slot_count, pitch, step
    )
    candidates = (lower_sq <= tl.load(cutoffs + rows)[:, None]) & exists[:, None]
    counts = tl.sum(candidates.to(tl.int32), 1)
    at, last = tl.atomic_add(found + 0 * places, counts, counts > 0, "relaxed"), counts * 0 - 1
    for turn in range(tl.max(counts)):  # Most rows have one candidate in a tile, or none.
        last = tl.min(
            tl.where(candidates & (slots[None, :] > last[:, None]), slots[None, :], slot_count), 1
        )
        wanted = (turn < counts) & (at + turn < room)
        tl.store(pairs + at + turn, places, wanted)
        tl.store(pairs + room + at + turn, last, wanted)
