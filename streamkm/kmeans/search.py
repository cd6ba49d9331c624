"""The default start: search on a sample in memory, so that the full passes only polish.

Effort is counted in assignments, never by the clock, so the answer stays reproducible.
"""

import math

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.random import Dice
from streamkm.data.dataset import Dataset
from streamkm.data.local_dataset import LocalDataset, gather_and_run
from streamkm.kmeans.breathing import breathe
from streamkm.kmeans.levels import in_two_levels
from streamkm.kmeans.lloyd import Rule, settle
from streamkm.kmeans.plus_plus import plus_plus
from streamkm.kmeans.sampling import D, evenly, fair_sample, far_reaching_sample

PILOT_RUN = 64
LANDMARKS = 16
MANY_CENTERS = 2048  # From here on, k-means++ and breathing cost more than they bring.


def search_sample(data: Dataset, k: int, dice: Dice) -> Dataset:
    """Centers fitted on m rows each are about 1 / m worse than the best, so m is large."""
    return _coreset(data, sample_size(data.count, data.width, k), dice)


def sample_size(count: int, width: int, k: int) -> int:
    return max(min(1024 * k, count // 4, (1 << 27) // width, 1 << 20), _small_size(k, width))


def search(sample: LocalDataset, count: int, k: int, dice: Dice) -> Array:
    """Centers for `count` rows, from their `search_sample`."""
    small = _coreset(sample, _small_size(k, sample.width), dice / "small")
    if MANY_CENTERS <= k <= small.count:
        centers = in_two_levels(small, k, dice)
    else:
        rule = Rule(30, 1e-3)
        centers = plus_plus(_coreset(small, max(16 * k, 1 << 13), dice / "seeds"), k, dice)
        centers = breathe(small, centers, rule, _effort(small, count, k), dice / "breaths")
        if small.count < sample.count:  # Part of what was gained holds only for those few rows.
            centers = breathe(sample, centers, rule, 30 + k // 8, dice / "last breaths")
    if sample.count >= count // 4:  # Passes over all rows cost little more, and do better.
        return centers
    return settle(sample, centers, Rule(30, 1e-4)).state.centers


def _small_size(k: int, width: int) -> int:
    """Enough rows to tell a good arrangement of the centers from a bad one."""
    return max(64 * k, min((1 << 20) // width, 1 << 16))


def _effort(small: Dataset, count: int, k: int) -> int:
    """Assignments of the sample: a fixed allowance, and the worth of a few passes over all rows."""
    cost = 200_000 + small.count * (10 + k * (small.width + 8) // 250)  # Roughly nanoseconds.
    return 150_000_000 // cost + 3 * min(count // small.count, 20) + k // 16


def _coreset(data: D, size: int, dice: Dice) -> D:
    """`size` weighted rows that stand for the data, or all of it if that is not much more."""
    if data.count <= 2 * size:
        return fair_sample(data, data.count, dice)

    def find_landmarks(pilot: LocalDataset) -> tuple[Array, float]:
        outcome = settle(pilot, plus_plus(pilot, LANDMARKS, dice / "landmarks"), Rule(3, 1e-2))
        return outcome.state.centers, outcome.inertia / math.fsum(pilot.all_weights().tolist())

    landmarks, typical = gather_and_run(_pilot(data, dice / "pilot"), find_landmarks)
    return far_reaching_sample(data, size, landmarks, typical, dice)


def _pilot(data: Dataset, dice: Dice) -> Dataset:
    """A few runs of rows, since each single row would cost the checking of a whole chunk."""
    if not data.is_plain:
        return fair_sample(data, PILOT_RUN**2, dice)
    runs = data.count // PILOT_RUN
    firsts = evenly(runs, min(PILOT_RUN, runs), dice) * PILOT_RUN
    return data.subset((firsts[:, None] + np.arange(PILOT_RUN)).ravel())
