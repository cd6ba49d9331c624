"""The screen: bounds on squared distances, from the dot products of `codes`.

A *key* is ‖x‖² + ‖c‖² − 2 sₓ s꜀ (p·q + margin), which is at most ‖x − c‖². In float32 its
roundings come to under 15 × 2⁻²⁴ (‖x‖² + ‖c‖²). The squared norms are stored less a share SLACK =
32 × 2⁻²⁴, which covers those, a later square root, and the float64 roundings of the definition.
They are also stored less TINY, which covers underflow. To bound from above, add all that twice.
"""

from typing import Any

import numpy as np
from numpy import float32, int8, int16, int32, int64, uint8

from streamkm.kernels.codes import (
    BATCH,
    DEPTH,
    ERROR,
    NORM,
    OFFSET,
    OVERRUN,
    PANEL,
    PARTIALS,
    RUN,
    SCALE,
    SIZE,
    STEP,
    TINY,
    Codes,
    Frame,
    Panels,
)
from streamkm.kernels.compiler import inline
from streamkm.kernels.vector import (
    add_byte_products,
    add_runs,
    convert,
    counting,
    gather,
    load,
    maximum,
    multiply_add,
    pair_products,
    splat,
    spread,
    sqrt,
    tile,
    view,
    where,
)

PAIRS = BATCH * PANEL
PRODUCTS = BATCH * STEP // 2
PAIR_PRODUCTS = BATCH * OVERRUN // 2
HALF = OVERRUN // 2


@inline
def panel_keys(frame: Frame, codes: Codes, batch: Any, panels: Panels, panel: int) -> Any:
    """The keys of the rows `batch` against one panel: PANEL lanes for each row in turn."""
    starts, first = batch * frame.pitch, panel * PANEL
    packed, figures, slots = (
        first * frame.pitch,
        batch * codes.figures.shape[1],
        len(panels.center_at),
    )
    products = splat(int32(0), PRODUCTS)
    if frame.coarse:
        for run in range(0, frame.pitch, RUN):
            offsets = load(panels.offsets, (panel * frame.pitch + run) // RUN * PARTIALS, PARTIALS)
            partial = tile(offsets, BATCH)
            # With a fixed end, LLVM would unroll this loop and run out of registers.
            for j in range(run, min(run + RUN, frame.pitch), DEPTH):
                rows = spread(codes.words, starts, j, DEPTH, PANEL)
                centers = tile(load(panels.packed, packed + j * PANEL, STEP), BATCH)
                partial = add_byte_products(partial, rows, centers)
            products += add_runs(partial, PRODUCTS)
        dots = convert(add_runs(products, PAIRS), float32)
        sizes = tile(load(panels.figures, SIZE * slots + first, PANEL), BATCH)
        errors = tile(load(panels.figures, ERROR * slots + first, PANEL), BATCH)
        dots = multiply_add(spread(codes.figures, figures, ERROR, 1, PANEL), sizes, dots)
        dots = multiply_add(spread(codes.figures, figures, SIZE, 1, PANEL), errors, dots)
    else:
        products = where(counting(PRODUCTS) & (DEPTH // 2 - 1) == 0, frame.margin, products)
        for j in range(0, frame.pitch, DEPTH):
            centers = tile(load(panels.packed, packed + j * PANEL, STEP), BATCH)
            products += pair_products(spread(codes.words, starts, j, DEPTH, PANEL), centers)
        dots = convert(add_runs(products, PAIRS), float32)
    scaled = dots * tile(load(panels.figures, SCALE * slots + first, PANEL), BATCH)
    norms = tile(load(panels.figures, NORM * slots + first, PANEL), BATCH)
    keys = multiply_add(scaled, spread(codes.figures, figures, SCALE, 1, PANEL), norms)
    return keys + spread(codes.figures, figures, NORM, 1, PANEL)


@inline
def pair_keys(
    frame: Frame, codes: Codes, batch: Any, panels: Panels, slots: Any
) -> tuple[Any, Any]:
    """The key of each row against the center in the same lane, and `ceilings` for it."""
    starts = batch * frame.pitch
    places = convert(slots, int64) * panels.plain.shape[1]  # k × d can pass 2³².
    products = splat(int32(0), PAIR_PRODUCTS)
    if frame.coarse:
        for j in range(0, frame.pitch, HALF):
            rows = convert(view(spread(codes.words, starts, j, HALF, 1), uint8), int16) - OFFSET
            centers = convert(view(spread(panels.plain, places, j, HALF, 1), int8), int16)
            products += pair_products(rows, centers)
    else:
        for j in range(0, frame.pitch, OVERRUN):  # The centers' zero padding cancels the overrun.
            centers = spread(panels.plain, places, j, OVERRUN, 1)
            products += pair_products(spread(codes.words, starts, j, OVERRUN, 1), centers)
    scales, norms, margins = _pair_figures(frame, codes, batch, panels, slots)
    keys = multiply_add(convert(add_runs(products, BATCH), float32) + margins, scales, norms)
    return keys, _ceilings(frame, keys, scales, norms, margins)


@inline
def ceilings(frame: Frame, keys: Any, codes: Codes, batch: Any, panels: Panels, slots: Any) -> Any:
    """Upper bounds on the distances whose squares the keys bound from below."""
    scales, norms, margins = _pair_figures(frame, codes, batch, panels, slots)
    return _ceilings(frame, keys, scales, norms, margins)


@inline
def _ceilings(frame: Frame, keys: Any, scales: Any, norms: Any, margins: Any) -> Any:
    allowance = norms * (2 * frame.slack) + 5 * TINY - scales * margins * 2
    return where(norms < -1, np.inf, sqrt(maximum(keys, 0) + allowance))


@inline
def _pair_figures(frame: Frame, codes: Codes, batch: Any, panels: Panels, slots: Any) -> Any:
    """−2 sₓ s꜀, ‖x‖² + ‖c‖², and the margin."""
    rows, centers = batch * codes.figures.shape[1], panels.figures
    scales = spread(codes.figures, rows, SCALE, 1, 1) * gather(centers[SCALE], slots)
    norms = spread(codes.figures, rows, NORM, 1, 1) + gather(centers[NORM], slots)
    margins = splat(float32(frame.margin), BATCH)
    if frame.coarse:
        margins = spread(codes.figures, rows, ERROR, 1, 1) * gather(centers[SIZE], slots)
        margins += spread(codes.figures, rows, SIZE, 1, 1) * gather(centers[ERROR], slots)
    return scales, norms, margins
