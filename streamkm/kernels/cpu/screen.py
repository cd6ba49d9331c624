"""The screen: bounds on squared distances, from the dot products of codes.

The squared bound ‖x‖² + ‖c‖² − 2 sₓ s꜀ (p·q + margin) is at most ‖x − c‖². In float32 its
roundings come to under 15 × 2⁻²⁴ (‖x‖² + ‖c‖²). The squared norms are stored less a share SLACK =
32 × 2⁻²⁴, which covers those, a later square root, and the float64 roundings of the definition.
They are also stored less TINY, which covers underflow. To bound from above, add all that twice.
"""

from typing import Any

import numpy as np
from numpy import float32, int8, int16, int32, int64, uint8

from streamkm.kernels.compiler import inline
from streamkm.kernels.cpu.quantize import (
    BATCH,
    DEPTH,
    ERROR,
    NORM,
    OFFSET,
    PADDING_WORDS,
    PANEL,
    PARTIALS,
    RUN,
    SCALE,
    SIZE,
    STEP,
    TINY,
    CenterPanels,
    Codes,
    Quantizer,
)
from streamkm.kernels.simd import (
    add_byte_products,
    add_runs,
    convert,
    gather,
    gather_runs,
    iota,
    load,
    maximum,
    multiply_add,
    pair_products,
    repeat,
    splat,
    sqrt,
    view,
    where,
)

PAIRS = BATCH * PANEL
PRODUCTS = BATCH * STEP // 2
PAIR_PRODUCTS = BATCH * PADDING_WORDS // 2
HALF = PADDING_WORDS // 2


@inline
def panel_bounds(
    quantizer: Quantizer, codes: Codes, batch: Any, panels: CenterPanels, panel: int
) -> Any:
    """The squared bounds of the rows `batch` against one panel: PANEL lanes for each row."""
    starts, first = batch * quantizer.pitch, panel * PANEL
    packed = first * quantizer.pitch
    stats = batch * codes.stats.shape[1]
    slots = len(panels.center_at)
    products = splat(int32(0), PRODUCTS)
    if quantizer.is_int8:
        for run in range(0, quantizer.pitch, RUN):
            offsets = load(
                panels.offsets, (panel * quantizer.pitch + run) // RUN * PARTIALS, PARTIALS
            )
            partial = repeat(offsets, BATCH)
            # With a fixed end, LLVM would unroll this loop and run out of registers.
            for j in range(run, min(run + RUN, quantizer.pitch), DEPTH):
                rows = gather_runs(codes.words, starts, j, DEPTH, PANEL)
                centers = repeat(load(panels.packed, packed + j * PANEL, STEP), BATCH)
                partial = add_byte_products(partial, rows, centers)
            products += add_runs(partial, PRODUCTS)
        dots = convert(add_runs(products, PAIRS), float32)
        sizes = repeat(load(panels.stats, SIZE * slots + first, PANEL), BATCH)
        errors = repeat(load(panels.stats, ERROR * slots + first, PANEL), BATCH)
        dots = multiply_add(gather_runs(codes.stats, stats, ERROR, 1, PANEL), sizes, dots)
        dots = multiply_add(gather_runs(codes.stats, stats, SIZE, 1, PANEL), errors, dots)
    else:
        products = where(iota(PRODUCTS) & (DEPTH // 2 - 1) == 0, quantizer.margin, products)
        for j in range(0, quantizer.pitch, DEPTH):
            centers = repeat(load(panels.packed, packed + j * PANEL, STEP), BATCH)
            products += pair_products(gather_runs(codes.words, starts, j, DEPTH, PANEL), centers)
        dots = convert(add_runs(products, PAIRS), float32)
    scaled = dots * repeat(load(panels.stats, SCALE * slots + first, PANEL), BATCH)
    norms = repeat(load(panels.stats, NORM * slots + first, PANEL), BATCH)
    lower_sq = multiply_add(scaled, gather_runs(codes.stats, stats, SCALE, 1, PANEL), norms)
    return lower_sq + gather_runs(codes.stats, stats, NORM, 1, PANEL)


@inline
def pair_bounds(
    quantizer: Quantizer, codes: Codes, batch: Any, panels: CenterPanels, slots: Any
) -> tuple[Any, Any]:
    """The squared bound of each row and the center in its lane, and their `upper_bounds`."""
    starts = batch * quantizer.pitch
    places = convert(slots, int64) * panels.plain.shape[1]  # k × d can pass 2³².
    products = splat(int32(0), PAIR_PRODUCTS)
    if quantizer.is_int8:
        for j in range(0, quantizer.pitch, HALF):
            rows = (
                convert(view(gather_runs(codes.words, starts, j, HALF, 1), uint8), int16) - OFFSET
            )
            centers = convert(view(gather_runs(panels.plain, places, j, HALF, 1), int8), int16)
            products += pair_products(rows, centers)
    else:
        # The centers' zero padding cancels the overrun.
        for j in range(0, quantizer.pitch, PADDING_WORDS):
            centers = gather_runs(panels.plain, places, j, PADDING_WORDS, 1)
            products += pair_products(
                gather_runs(codes.words, starts, j, PADDING_WORDS, 1), centers
            )
    scales, norms, margins = _pair_stats(quantizer, codes, batch, panels, slots)
    lower_sq = multiply_add(convert(add_runs(products, BATCH), float32) + margins, scales, norms)
    return lower_sq, _upper_bounds(quantizer, lower_sq, scales, norms, margins)


@inline
def upper_bounds(
    quantizer: Quantizer, lower_sq: Any, codes: Codes, batch: Any, panels: CenterPanels, slots: Any
) -> Any:
    """Upper bounds on the distances whose squares `lower_sq` bounds from below."""
    scales, norms, margins = _pair_stats(quantizer, codes, batch, panels, slots)
    return _upper_bounds(quantizer, lower_sq, scales, norms, margins)


@inline
def _upper_bounds(
    quantizer: Quantizer, lower_sq: Any, scales: Any, norms: Any, margins: Any
) -> Any:
    allowance = norms * (2 * quantizer.slack) + 5 * TINY - scales * margins * 2
    return where(norms < -1, np.inf, sqrt(maximum(lower_sq, 0) + allowance))


@inline
def _pair_stats(
    quantizer: Quantizer, codes: Codes, batch: Any, panels: CenterPanels, slots: Any
) -> Any:
    """−2 sₓ s꜀, ‖x‖² + ‖c‖², and the margin."""
    rows, centers = batch * codes.stats.shape[1], panels.stats
    scales = gather_runs(codes.stats, rows, SCALE, 1, 1) * gather(centers[SCALE], slots)
    norms = gather_runs(codes.stats, rows, NORM, 1, 1) + gather(centers[NORM], slots)
    margins = splat(float32(quantizer.margin), BATCH)
    if quantizer.is_int8:
        margins = gather_runs(codes.stats, rows, ERROR, 1, 1) * gather(centers[SIZE], slots)
        margins += gather_runs(codes.stats, rows, SIZE, 1, 1) * gather(centers[ERROR], slots)
    return scales, norms, margins
