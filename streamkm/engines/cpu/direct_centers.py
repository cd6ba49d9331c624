"""When to compare each row with every center in float32, and the centers laid out for that."""

import numpy as np

from streamkm.core.arrays import Array, aligned, round_up
from streamkm.kernels.cpu import direct
from streamkm.kernels.cpu.direct import AT_ONCE, LANES, DirectCenters
from streamkm.kernels.cpu.quantize import MAX_SQUARED_NORM, PADDING_NORM, Quantizer

# The most columns, and the most steps for each lane, for which it beats codes alone; bounds while
# the centers move far; and bounds once they rule out most rows.
LIMITS = {"once": (48, 400), "early": (32, 120), "late": (16, 40)}


def direct_centers(
    quantizer: Quantizer, exact: Array, width: int, when: str
) -> DirectCenters | None:
    """None if another way is quicker, or if a center is too far out for float32."""
    k, (widest, most_steps) = len(exact), LIMITS[when]
    if width > widest or k * (width + 5) > most_steps * LANES:
        return None
    with np.errstate(over="ignore"):
        moved = (exact - quantizer.origin)[:, :width] * quantizer.unit
        norms, slack = np.vecdot(moved, moved), direct.slack_for(width)
    if not norms.max() < MAX_SQUARED_NORM:
        return None
    table = np.zeros((round_up(k, AT_ONCE), width + 1), np.float32)
    table[:k, :width], table[:k, width], table[k:, width] = (
        -2 * moved,
        norms * (1 - slack),
        PADDING_NORM,
    )
    factors = aligned((len(table) // AT_ONCE, width + 1, AT_ONCE), np.float32)
    factors[:] = table.reshape(-1, AT_ONCE, width + 1).swapaxes(1, 2)
    mask = (1 << (len(table) - 1).bit_length()) - 1
    return DirectCenters(factors, exact, slack, mask)
