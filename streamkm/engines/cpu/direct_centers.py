"""When to compare each row with every center in float32, and the centers laid out for that."""

import numpy as np

from streamkm.core.arrays import Array, aligned, round_up
from streamkm.kernels.cpu import direct
from streamkm.kernels.cpu.direct import AT_ONCE, LANES, DirectCenters
from streamkm.kernels.cpu.quantize import MAX_SQUARED_NORM, PADDING_NORM, Quantizer
from streamkm.kernels.simd.dot_products import HAS_VNNI

WIDEST_DIRECT = 4096
# The most columns, and the most steps for each lane, for which it beats codes that are made for one
# pass; and codes that are kept, with their bounds for groups of centers. Without VNNI, a product of
# codes costs nearly as much as one in float32.
LIMITS = {"once": (WIDEST_DIRECT, 400 if HAS_VNNI else 1200), "repeated": (128, 144)}
MOST_STEPS_A_CENTER = 256  # Past this, making a row's code costs more too, and in proportion.
NO_LEADS = np.empty(0, np.float32)


def direct_centers(
    quantizer: Quantizer, exact: Array, width: int, use: str, drift: Array | None = None
) -> DirectCenters | None:
    """None if codes are quicker, or if a center is too far out for float32.

    `drift` is since the rows' leads were set.
    """
    k, unit, (widest, most_steps) = len(exact), quantizer.unit, LIMITS[use]
    if width > widest or k * min(width + 6, MOST_STEPS_A_CENTER) > most_steps * LANES:
        return None
    with np.errstate(over="ignore"):
        rounded = quantizer.origin.astype(np.float32).astype(np.float64)
        is_float32 = bool(1e-30 < unit < 1e30 and abs(rounded - quantizer.origin).max() * unit < 1)
        origin = rounded if is_float32 else quantizer.origin
        moved = (exact - origin)[:, :width] * unit
        norms, slack = np.vecdot(moved, moved), direct.slack_for(width)
    if not norms.max() < MAX_SQUARED_NORM:
        return None
    table = np.zeros((round_up(k, AT_ONCE), width + 1), np.float32)
    table[:k, :width], table[:k, width] = -2 * moved, norms * (1 - slack)
    table[k:, width] = PADDING_NORM
    factors = aligned((len(table) // AT_ONCE, width + 1, AT_ONCE), np.float32)
    factors[:] = table.reshape(-1, AT_ONCE, width + 1).swapaxes(1, 2)
    mask = (1 << (len(table) - 1).bit_length()) - 1
    lost = NO_LEADS if drift is None else _lost(drift)
    return DirectCenters(origin, unit, is_float32, factors, exact, slack, mask, lost)


def _lost(drift: Array) -> Array:
    """A row's own center may have moved away, and the fastest of the others towards it."""
    second, fastest = np.sort(np.append(drift, np.float32(0)))[-2:]
    return drift + np.where(drift == fastest, second, fastest)
