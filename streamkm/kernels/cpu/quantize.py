"""Rows and centers as short integers, whose dot products are cheap and nearly right.

Let x be a row or a center, less a common origin and scaled so that typical ones have length one.
Its code is p = x / s + e, for a step s and a rounding error e with |eⱼ| ≤ ½. For a row and a
center, by Cauchy and Schwarz,

    |x·c / (sₓ s꜀) − p·q| ≤ ‖eₓ‖ ‖c / s꜀‖ + ‖p‖ ‖e꜀‖ = margin.

16-bit codes all have ‖x / s‖ = CODE_NORM, so no sum overflows int32, and with ‖e‖ ≤ √d / 2 one
margin serves every pair. 8-bit codes are twice as quick and far coarser, so each keeps its own ‖e‖.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int8, int16, int32

from streamkm.core.arrays import Array, round_up
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.raw_rows import (
    RawRows,
    RowBuffer,
    add_lanes,
    dot,
    largest_lane,
    prefetch_row,
    read_rows,
)
from streamkm.kernels.simd import (
    add_byte_products,
    convert,
    fold_sum,
    load,
    maximum,
    multiply_add,
    repeat,
    splat,
    store,
    view,
)
from streamkm.kernels.simd.dot_products import HAS_VNNI, REGISTER_BYTES

INT16_MAX, INT32_MAX = 2**15 - 1, 2**31 - 1
# Each value fits in int16. A dot product with its margin is at most (CODE_NORM + √d)², which fits
# in int32 for up to 200 million columns.
CODE_NORM = 32_000
MAX_FLOAT_BITS = 0x7F7FFFFF  # The largest float32.
SLACK = 2.0**-19  # See `screen`.
TINY = 1e-30
MAX_SQUARED_NORM = 1e34  # Past it float32 could overflow, so the screen rules nothing out.
PADDING_NORM = float32(3e38)  # The squared norm of the centers that pad the last panel.
ROUNDER = 1.5 * 2.0**23  # Adding it rounds a float32 to an integer, which is then in the low bits.

# Codes are handled as int16 words of one or two columns. One step multiplies DEPTH words of BATCH
# rows by those of a panel of centers, in a register for each row. A narrow panel lets bounds skip
# more, and a long batch hides the latency.
BATCH = 8
PANEL = 8
STEP = REGISTER_BYTES // 2
DEPTH = STEP // PANEL
PADDING_WORDS = 16  # So many words are read and written at a time, so arrays end in padding.

# The instruction for bytes wants one side unsigned, so rows' codes carry an offset. Its share is
# taken off at the start of each run of words.
RUN = 32
PARTIAL = int32 if HAS_VNNI else int16
PARTIALS = STEP // 2 if HAS_VNNI else STEP
OFFSET = 128 if HAS_VNNI else 64  # Without VNNI, two products must not saturate an int16.


def rounding_error(columns: int) -> float:
    """The most that rounding adds to the norm of so many columns of a code."""
    return math.sqrt(columns) / 2 + 0.01  # The codes are made in float32: 3 × 2⁻²⁴ × CODE_NORM.


def _lane_norms() -> tuple[float, float]:
    """Limits on the norms of a row's and a center's columns that add up in one lane.

    Without VNNI the lane is an int16, and takes at most half of a run's 2 × RUN columns. By Cauchy
    and Schwarz, its sum is at most the product of the two norms after rounding.
    """
    if HAS_VNNI:
        return np.inf, np.inf
    row = math.sqrt(INT16_MAX / 2)  # A row's values have half the range of a center's.
    return row - rounding_error(RUN), 2 * row - rounding_error(RUN)


# For 8 bits: the largest value, the largest norm of a lane, and the offset.
ROW_LIMITS = (OFFSET - 1.0, _lane_norms()[0], OFFSET)
CENTER_LIMITS = (127.0, _lane_norms()[1], 0)
# A whole dot product must fit in int32. Also, `_encode` adds up the squared errors in eight float32
# lanes, and its allowance of 0.1% covers the rounding of 4096 terms in each.
WIDEST_INT8 = min(INT32_MAX // int(ROW_LIMITS[0] * CENTER_LIMITS[0]), 8 * 4096)

# Beside a code are kept its step s, and ‖x‖²: negative if too large, and NaN if incomplete.
# An int8 code also has a bound on ‖e‖, and one on both ‖p‖ and ‖x / s‖.
SCALE, NORM, ERROR, SIZE = range(STATS := 4)


class Quantizer(NamedTuple):
    origin: Array  # (padded d,)
    unit: float  # A power of two, by which rows are multiplied.
    is_int8: bool  # 8 bits, or else 16
    pitch: int  # Words a row: whole steps, or whole runs for int8.
    margin: int  # For 16 bits, the margin; for 8 bits, a factor on it.
    slack: float


class Codes(NamedTuple):
    words: Array  # int16, flat
    stats: Array  # (count, stats_per_code) float32


class CenterPanels(NamedTuple):
    """The centers, arranged for the screen. A slot is a position in the panels."""

    packed: Array  # (panels, pitch / DEPTH, PANEL, DEPTH) int16
    offsets: Array  # (panels, pitch / RUN, PARTIALS): minus the share of the rows' offset
    plain: Array  # (slots, pitch padded to PADDING_WORDS) int16
    stats: Array  # (STATS, slots) float32, with the scale times −2
    center_at: Array  # (slots,) int32; −1 for padding
    exact: Array  # (k, padded d) float64, in the caller's order


def pitch_for(width: int, is_int8: bool) -> int:
    words, multiple = (-(-width // 2), RUN) if is_int8 else (width, DEPTH)
    return round_up(words, multiple)


def stats_per_code(quantizer: Quantizer) -> int:
    return STATS if quantizer.is_int8 else 2


def margin_for(width: int, is_int8: bool) -> int:
    error = rounding_error(width)
    return 1 if is_int8 else math.ceil(2 * CODE_NORM * error + error**2)


@inline
def codes_from(codes: Codes, first: int, count: int, quantizer: Quantizer) -> Codes:
    """Those from row `first` on, if there is room for all `count`; else the room, to use again."""
    at = first if len(codes.stats) >= count else 0
    return Codes(codes.words[at * quantizer.pitch :], codes.stats[at:])


@inline
def encode_rows(
    rows: RawRows, first: int, listed: Array, quantizer: Quantizer, codes: Codes, buffer: RowBuffer
) -> None:
    """Make the codes of the `listed` rows, which count from `first` in `rows`."""
    for start in range(0, len(listed), len(buffer.values)):
        count = read_rows(rows, first, listed[start:], buffer.values)
        for i in range(count):
            buffer.squares[i] = _shift_and_scale(buffer.values[i], quantizer, buffer.moved[i])
        for i in range(count):
            prefetch_row(rows, first, listed, start + count + i)
            row = listed[start + i]
            stats = _encode(
                buffer.moved[i],
                buffer.squares[i],
                quantizer,
                codes.words,
                row * quantizer.pitch,
                ROW_LIMITS,
            )
            codes.stats[row, SCALE], codes.stats[row, NORM] = stats[:2]
            if quantizer.is_int8:
                codes.stats[row, ERROR], codes.stats[row, SIZE] = stats[2:]


@kernel
def pack_centers(quantizer: Quantizer, panels: CenterPanels, moved: Array) -> None:
    """Fill in the rest of `panels`, whose padding is zero, from `exact` and `center_at`."""
    for slot in range(len(panels.center_at)):
        center, words = panels.center_at[slot], panels.plain[slot]
        if center < 0:
            panels.stats[NORM, slot] = PADDING_NORM
            continue
        norm = _shift_and_scale(panels.exact[center], quantizer, moved)
        stats = _encode(moved, norm, quantizer, words, 0, CENTER_LIMITS)
        for stat in range(STATS):
            panels.stats[stat, slot] = stats[stat] * (-2 if stat == SCALE else 1)
        place = slot // PANEL * PANEL * quantizer.pitch + slot % PANEL * DEPTH
        for j in range(0, quantizer.pitch, DEPTH):
            store(panels.packed, place + j * PANEL, load(words, j, DEPTH))

    offsets = view(splat(np.uint16(OFFSET * 257), STEP), int16)
    for run in range(panels.offsets.size // PARTIALS):
        share = splat(PARTIAL(0), PARTIALS)
        for j in range(run * RUN, (run + 1) * RUN, DEPTH):
            share = add_byte_products(share, offsets, load(panels.packed, j * PANEL, STEP))
        store(panels.offsets, run * PARTIALS, share * -1)


@inline
def _shift_and_scale(values: Array, quantizer: Quantizer, moved: Array) -> float:
    """Store a row less the origin, times the unit. Return its ‖x‖², or NaN if it is incomplete."""
    width, squares, others = len(quantizer.origin), splat(0.0, 8), splat(0.0, 8)
    for j in range(0, width, 8):
        part = (load(values, j, 8) - load(quantizer.origin, j, 8)) * quantizer.unit
        squares, others = others, multiply_add(part, part, squares)  # Two chains halve the wait.
        store(moved, j, convert(part, float32))
    norm = add_lanes(squares + others)
    return norm if norm < MAX_SQUARED_NORM or dot(values, values, 0, width) < np.inf else np.nan


@inline
def _encode(
    moved: Array, norm: float, quantizer: Quantizer, words: Array, start: int, limits: Any
) -> tuple[float, float, float, float]:
    """Store a code, and return its statistics."""
    length = math.sqrt(norm) if TINY * TINY < norm < MAX_SQUARED_NORM else 0.0

    if quantizer.is_int8:
        factor = _coarse_factor(moved, 2 * quantizer.pitch, length, limits) if length else 0.0
        misses = splat(float32(0), 8)
        for j in range(0, 2 * quantizer.pitch, 8):
            scaled = load(moved, j, 8) * factor
            rounded = scaled + ROUNDER
            miss = (rounded - ROUNDER) - scaled
            misses = multiply_add(miss, miss, misses)
            store(words, start + j // 2, convert(view(rounded, int32), int8) + limits[2])
        # The allowance covers every rounding on the way to a margin.
        error = 1.001 * math.sqrt(add_lanes(misses)) + 0.01 if length else 0.0
    else:
        factor, error = CODE_NORM / length if length else 0.0, 0.0
        for j in range(0, len(quantizer.origin), 8):
            rounded = multiply_add(load(moved, j, 8), factor, ROUNDER)
            store(words, start + j, convert(view(rounded, int32), int16))

    norm = -1e38 if norm >= MAX_SQUARED_NORM else norm * (1 - quantizer.slack) - TINY
    return 1 / factor if length else 0.0, norm, error * quantizer.margin, length * factor + error


@inline
def _coarse_factor(moved: Array, width: int, length: float, limits: Any) -> float:
    """The largest 1 / s that keeps each column, and each half of a run, within its limit."""
    peaks = halves = splat(float32(0), 8)
    for run in range(0, width, 2 * RUN):
        sums = splat(float32(0), 8)
        for j in range(run, run + 2 * RUN, 8):
            share = load(moved, j, 8) * (1 / length)
            peaks, sums = maximum(share * share, peaks), multiply_add(share, share, sums)
        halves = maximum(repeat(fold_sum(fold_sum(sums, 4, 4), 1, 1), 4), halves)
    peak, half = math.sqrt(largest_lane(peaks)), math.sqrt(largest_lane(halves))
    return min(limits[0] / peak, limits[1] / half) / length
