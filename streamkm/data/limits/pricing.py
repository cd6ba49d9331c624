"""Prices at which the rows' cheapest candidates nearly meet the limits: ascent on the dual."""

from itertools import count

import numpy as np

from streamkm.core.size_limits import SizeLimits
from streamkm.data.limits.candidate_lists import CandidateLists
from streamkm.data.limits.margins import Margins
from streamkm.kernels.limits.borders import JOINING, LEAVING

MOST_SCANS, PATIENCE = 400, 25
MOMENTUM = 0.95
REACH = 0.3  # A price may change enough to move this share of the rows that list its center.
LEFT_OVER = 3  # Rows for each cluster, that the repair is quicker to place.


def find_prices(lists: CandidateLists, margins: Margins, limits: SizeLimits) -> Margins:
    """From those of these margins on."""
    k, prices = len(margins.prices), margins.prices
    # After a larger change than this, many rows would want a center that is not on their lists.
    everyone, lowest, highest = np.full(k, np.inf), np.full(k, -np.inf), np.full(k, np.inf)
    if lists.m < k:
        reach = np.maximum(*(margins.margin(side, everyone, REACH) for side in (LEAVING, JOINING)))
        lowest, highest = prices - reach, prices + reach
    velocity, speed_up, least, waited = np.zeros(k), 0, np.inf, 0
    for scan in count():
        now = margins.prices
        excess = margins.sizes - limits.quotas(margins.sizes, now)
        is_held = np.where(excess > 0, now >= highest, now <= lowest)
        free = np.abs(excess[~is_held]).sum()
        least, waited = (free, 0) if free < 0.9 * least else (least, waited + 1)
        is_enough = free <= max(LEFT_OVER * k, np.abs(excess).sum() // 4)
        if is_enough or waited > PATIENCE or scan == MOST_SCANS:
            break
        # Momentum starts anew when it leads downhill (O'Donoghue and Candès 2015).
        speed_up = speed_up + 1 if (velocity * excess).cumsum()[-1] > 0 else 0
        stepped = margins.next_prices(margins.sizes, *limits)
        moved = stepped + min(speed_up / (speed_up + 3), MOMENTUM) * velocity
        moved = np.where(moved * stepped > 0, moved, stepped).clip(lowest, highest)
        velocity, margins = moved - now, lists.choose(moved)
    return margins
