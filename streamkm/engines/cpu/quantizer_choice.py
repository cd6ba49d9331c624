"""Choosing how rows become codes. Any choice gives the right answer; a good one gives it sooner."""

import math

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.distance import padded
from streamkm.kernels.cpu import quantize as codes
from streamkm.kernels.cpu.quantize import CENTER_LIMITS, ROW_LIMITS, WIDEST_INT8, Quantizer
from streamkm.kernels.simd.dot_products import HAS_BYTE_PRODUCTS

MOST_VALUES = 1 << 19  # Of the centers that the choice looks at, and their distances.


def origin_and_unit(typical_rows: Array) -> tuple[Array, float]:
    """The middle of some typical rows, outliers aside, and a power of two that makes them small."""
    middle = np.sort(typical_rows.T.copy())[:, len(typical_rows) // 2]
    spreads = np.abs(typical_rows - middle).max(axis=1)
    moved = np.sort(spreads[spreads > 0])
    typical = float(moved[len(moved) // 2]) if len(moved) else 1.0
    origin = typical_rows[spreads <= 16 * typical].mean(axis=0)
    return origin, math.ldexp(1.0, min(-math.frexp(typical)[1], 450))


def make_quantizer(origin: Array, unit: float, is_int8: bool) -> Quantizer:
    pitch, margin = codes.pitch_for(len(origin), is_int8), codes.margin_for(len(origin), is_int8)
    return Quantizer(padded(origin), unit, is_int8, pitch, margin, codes.SLACK)


def int8_pays(quantizer: Quantizer, typical_rows: Array, centers: Array, screened: float) -> bool:
    """Whether 8 bits save more than their margins cost, if that share of pairs is screened."""
    k, width = centers.shape
    # Measured nanoseconds a row.
    saved, a_row, a_candidate = screened * k * width * 0.007, 0.45 * width + 75, 0.3 * width + 50
    if not HAS_BYTE_PRODUCTS or not 32 <= width <= WIDEST_INT8 or saved < a_row:
        return False
    step, origin = -(-k * (width + 200) // MOST_VALUES), quantizer.origin[:width]
    rows, centers = typical_rows[::3] - origin, centers[::step] - origin
    (x, x_error), (c, c_error) = _sizes(rows, ROW_LIMITS[0]), _sizes(centers, CENTER_LIMITS[0])
    # Not a matrix product, whose threads would go on spinning while the kernels need the cores.
    squared = x[:, None] ** 2 + c**2 - 2 * np.vecdot(centers[:, None], rows).T
    squared[squared < 1e-9 * c**2] = np.inf  # A typical row may be one of the centers.
    margins = 2 * (x_error[:, None] * c + x[:, None] * c_error)
    candidates = (squared - margins <= (squared + margins).min(axis=1)[:, None]).sum(axis=1) - 1
    return bool(saved > a_row + a_candidate * step * np.median(candidates))


def _sizes(vectors: Array, limit: float) -> tuple[Array, Array]:
    """The lengths, and the likely lengths of the rounding errors."""
    steps = np.maximum(vectors.max(axis=1), -vectors.min(axis=1)) / limit
    return np.sqrt(np.vecdot(vectors, vectors)), steps * math.sqrt(vectors.shape[1] / 12)
