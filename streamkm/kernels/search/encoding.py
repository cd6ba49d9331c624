"""Rows and centers in the search's two formats. Neither depends on the processor."""

from typing import Any

from numpy import float32, float64, int8, int32, int64

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline, kernel
from streamkm.kernels.cpu.quantize import ROUNDER
from streamkm.kernels.cpu.raw_rows import RawRows, add_lanes, largest_lane, read_row
from streamkm.kernels.search.arrays import ROW_FIGURES, Format, SampleRows
from streamkm.kernels.simd import convert, load, maximum, prefetch, splat, store, view

# A row farther out than this many typical ones is moved in, or the sums would lose the others.
FARTHEST = 2.0**28
ROW_PEAK, CENTER_PEAK = 127, 63  # See `add_quad_products`.
WIDEST_INT8 = (2**31 - 1) // (ROW_PEAK * CENTER_PEAK) - 8


@kernel
def encode_sample(
    rows: RawRows, origin: Array, unit: float, form: Format, words: Array, stats: Array,
    values: Array,
) -> None:  # fmt: skip
    """Fill `words` (rows, pitch) and `stats` (rows, 3): the scale, ‖x‖², and the largest value."""
    for row in range(rows.length):
        read_row(rows, row, values)
        peaks = splat(0.0, 8)
        for j in range(0, rows.width, 8):
            moved = (load(values, j, 8) - load(origin, j, 8)) * unit
            peaks = maximum(maximum(moved, moved * -1.0), peaks)
            store(values, j, moved)
        peak = largest_lane(peaks)
        shrink = FARTHEST / peak if peak > FARTHEST else 1.0
        scale, norm = 1.0, 0.0
        if form.is_int8:
            factor, squares = ROW_PEAK / peak if peak > 1e-15 else 0.0, splat(0.0, 8)
            for j in range(0, form.width, 8):
                code = _store_bytes(load(values, j, 8) * factor, words[row], j)
                squares += code * code
            scale = peak * shrink / ROW_PEAK
            norm = add_lanes(squares) * scale * scale
        else:
            for j in range(form.pitch):
                value = float32(values[j] * shrink)
                words[row, j], norm = view(value, int32), norm + float64(value) * value
        stats[row, 0], stats[row, 1], stats[row, 2] = scale, norm, peak * shrink


@inline
def decoded(words: Array, start: int, column: int, form: Format) -> Any:
    """Eight columns of a row's code. In float32, those past its end are another row's."""
    if form.is_int8:
        return convert(convert(view(load(words, start + column // 4, 2), int8), int32), float64)
    return convert(view(load(words, start + column, 8), float32), float64)


@inline
def encode_center(values: Array, form: Format, words: Array) -> tuple[float, float]:
    """Store a center, and return its code's scale and squared norm.

    The word after an int8 code takes off what the rows' offset of 128 adds to a dot product.
    """
    if not form.is_int8:
        for j in range(0, form.width, 8):
            store(words, j, convert(load(values, j, 8), float32))
        return 1.0, 0.0
    peaks = squares = total = splat(0.0, 8)
    for j in range(0, form.width, 8):
        peaks = maximum(maximum(load(values, j, 8), load(values, j, 8) * -1.0), peaks)
    peak = largest_lane(peaks)
    factor = CENTER_PEAK / peak if peak > 1e-15 else 0.0
    for j in range(0, form.width, 8):
        code = _store_bytes(load(values, j, 8) * factor, words, j)
        squares, total = squares + code * code, total + code
    words[form.pitch], scale = int32(-128 * int64(add_lanes(total))), peak / CENTER_PEAK
    return scale, add_lanes(squares) * scale * scale


@inline
def _store_bytes(values: Any, words: Array, column: int) -> Any:
    """Round eight values to int8, and return those."""
    rounded = convert(values, float32) + ROUNDER
    store(words, column // 4, convert(view(rounded, int32), int8))
    return convert(rounded - ROUNDER, float64)


@inline
def prefetch_sampled(sample: SampleRows, row: int, form: Format) -> None:
    prefetch(sample.figures.ctypes.data + 4 * ROW_FIGURES * row)
    start = sample.words.ctypes.data + 4 * row * form.pitch
    for offset in range(0, min(4 * form.pitch, 1024) + 60, 64):
        prefetch(start + offset)
