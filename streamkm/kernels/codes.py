"""The screen: bounds on squared distances from 16-bit dot products.

Let x and c be a row and a center, less a common origin and scaled to a typical length of one.
Each is stored as integers p = x / s + e, with a step s that makes ‖x / s‖ = REACH and |eⱼ| ≤ ½.
So ‖e‖ ≤ E = √d / 2, no sum overflows int32, and by Cauchy and Schwarz

    |x·c / (sₓ s꜀) − p·q| ≤ 2 REACH E + E² = margin.

A *key* is ‖x‖² + ‖c‖² − 2 sₓ s꜀ (p·q + margin), a lower bound on ‖x − c‖². In float32 its
roundings come to under 11 × 2⁻²⁴ (‖x‖² + ‖c‖²). The squared norms are stored less a share SLACK
= 2⁻¹⁹, which covers those, a later square root, and the float64 roundings of the definition. They
are also stored less TINY, which covers underflow. Adding all that back twice bounds from above.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int16, int32, int64

from streamkm.base.arrays import Array
from streamkm.kernels.compiler import FEATURES, inline, kernel
from streamkm.kernels.rows import add_lanes, dot
from streamkm.kernels.vector import (
    convert,
    deal,
    load,
    multiply_add,
    pair_products,
    splat,
    spread,
    store,
    tile,
    view,
)

REACH = 32_000
SLACK = 2.0**-19
TINY = 1e-30
WILD = 1e34  # Past this squared norm float32 could overflow, so the screen rules nothing out.
NEVER = float32(3e38)  # The squared norm of the centers that pad the last panel.

# One step multiplies DEPTH columns of BATCH rows by those of a panel of centers, in a register a
# row. A narrow panel lets bounds skip more, and a long batch hides the latency.
BATCH = 8
PANEL = 8
DEPTH = 4 if "+avx512bw" in FEATURES else 2
PAIRS = BATCH * PANEL
STEP = PANEL * DEPTH
PRODUCTS = PAIRS * DEPTH // 2
OVERRUN = 16  # Codes are read and written this many at a time, so arrays of them end in padding.


class Frame(NamedTuple):
    origin: Array  # (padded d,)
    unit: float  # A power of two, by which rows are multiplied.
    pitch: int  # Codes from one row to the next: d, padded to DEPTH.
    margin: int
    slack: float


class Codes(NamedTuple):
    """Of some rows or centers."""

    values: Array  # int16, flat
    steps: Array  # float32
    norms: Array  # float32, squared; negative for a wild row and NaN for an incomplete one


class Panels(NamedTuple):
    """The centers, arranged for the screen. A slot is a position in the panels."""

    packed: Array  # (panels, pitch / DEPTH, PANEL, DEPTH) int16
    plain: Array  # (slots, pitch padded to OVERRUN) int16
    steps: Array  # (slots,) times −2
    norms: Array  # (slots,)
    center_at: Array  # (slots,) int32; −1 for padding
    exact: Array  # (k, padded d) float64, in the caller's order


def margin_for(width: int) -> int:
    # The 2 covers the float64 roundings in the making of the codes.
    return math.ceil(REACH * math.sqrt(width) + width / 4) + 2


@inline
def encode(values: Array, frame: Frame, codes: Codes, at: int, pitch: int, spare: Array) -> None:
    """Store the codes of the row in `values` as entry `at`."""
    width, squares = len(frame.origin), splat(0.0, 8)
    for j in range(0, width, 8):
        moved = (load(values, j, 8) - load(frame.origin, j, 8)) * frame.unit
        squares = multiply_add(moved, moved, squares)
        store(spare, j, moved)
    norm = add_lanes(squares)
    length = math.sqrt(norm) if TINY * TINY < norm < WILD else 0.0
    factor = REACH / length if length else 0.0
    for j in range(0, width, 8):
        # Past 2⁵² floats are whole, so this rounds, and leaves the integer in the low bits.
        rounded = multiply_add(load(spare, j, 8), factor, 1.5 * 2.0**52)
        store(codes.values, at * pitch + j, convert(view(rounded, int64), int16))
    codes.steps[at] = length * (1 / REACH)
    if norm < WILD:
        codes.norms[at] = norm * (1 - frame.slack) - TINY
    else:
        codes.norms[at] = -1e38 if dot(values, values, 0, width) < np.inf else np.nan


@kernel
def pack_centers(frame: Frame, panels: Panels, spare: Array) -> None:
    """Fill in the rest of `panels` from `exact` and `center_at`."""
    codes = Codes(panels.plain, panels.steps, panels.norms)
    for slot in range(len(panels.center_at)):
        center = panels.center_at[slot]
        if center < 0:
            panels.steps[slot], panels.norms[slot] = 0, NEVER
            continue
        encode(panels.exact[center], frame, codes, slot, panels.plain.shape[1], spare)
        panels.steps[slot] *= -2
        start = slot // PANEL * PANEL * frame.pitch + slot % PANEL * DEPTH
        for j in range(0, frame.pitch, DEPTH):
            run = load(panels.plain, slot * panels.plain.shape[1] + j, DEPTH)
            store(panels.packed, start + j * PANEL, run)


def _keep(products: Any) -> Any:
    return products


def _add_pairs(products: Any) -> Any:
    even, odd = deal(products, 1)
    return even + odd


_one_a_pair = inline(_keep if DEPTH == 2 else _add_pairs)


@inline
def panel_keys(frame: Frame, codes: Codes, batch: Any, panels: Panels, panel: int) -> Any:
    """The keys of the rows `batch` against one panel: PANEL lanes for each row in turn."""
    starts, first = batch * frame.pitch, panel * PANEL
    products = splat(int32(0), PRODUCTS)
    for j in range(0, frame.pitch, DEPTH):
        centers = tile(load(panels.packed, first * frame.pitch + j * PANEL, STEP), BATCH)
        products += pair_products(spread(codes.values, starts, j, DEPTH, PANEL), centers)
    dots = convert(_one_a_pair(products) + frame.margin, float32)
    scaled = dots * tile(load(panels.steps, first, PANEL), BATCH)
    norms = tile(load(panels.norms, first, PANEL), BATCH)
    partial = multiply_add(scaled, spread(codes.steps, batch, 0, 1, PANEL), norms)
    return partial + spread(codes.norms, batch, 0, 1, PANEL)


@inline
def pair_key(frame: Frame, codes: Codes, row: int, panels: Panels, slot: int) -> float:
    """The key of one row against one center, whose zero padding cancels any overrun."""
    start, pitch = row * frame.pitch, panels.plain.shape[1]
    products = splat(int32(0), 8)
    for j in range(0, pitch, OVERRUN):
        center = load(panels.plain, slot * pitch + j, OVERRUN)
        products += pair_products(load(codes.values, start + j, OVERRUN), center)
    scaled = float32(add_lanes(products) + frame.margin) * panels.steps[slot]
    return scaled * codes.steps[row] + panels.norms[slot] + codes.norms[row]


@inline
def ceiling(frame: Frame, key: Any, codes: Codes, row: int, panels: Panels, slot: int) -> float:
    """An upper bound on the distance whose square is bounded below by `key`."""
    norms = codes.norms[row] + panels.norms[slot]
    quantized = codes.steps[row] * panels.steps[slot] * float32(-2 * frame.margin)
    rounded = norms * float32(2 * frame.slack) + float32(5 * TINY)
    bound = np.sqrt(max(key, float32(0)) + quantized + rounded)
    return bound if norms > -1 else float32(np.inf)
