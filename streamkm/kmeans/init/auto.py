"""The default initializer: search on a sample, so that few passes over all rows are needed.

Effort is counted in assignments, never by the clock, so the answer stays reproducible.
"""

import math

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.data.dataset import Dataset
from streamkm.data.local_dataset import LocalDataset, gather_and_run
from streamkm.kmeans.init.breathing import breathe
from streamkm.kmeans.init.plus_plus import plus_plus
from streamkm.kmeans.init.sampling import D, coreset_sample, stratified_indices, weighted_sample
from streamkm.kmeans.init.two_level import two_level_centers
from streamkm.kmeans.lloyd import StopCriteria, run_to_convergence

PILOT_RUN = 64
LANDMARKS = 16
MANY_CENTERS = 2048  # From here on, k-means++ and breathing cost more than they bring.


def search_sample(data: Dataset, k: int, rng: CounterRng) -> Dataset:
    """Centers fitted on m rows each are about 1 / m worse than the best, so m is large."""
    return _coreset(data, sample_size(data.count, data.width, k), rng)


def sample_size(count: int, width: int, k: int) -> int:
    return max(min(1024 * k, count // 4, (1 << 27) // width, 1 << 20), _small_size(k, width))


def search(sample: LocalDataset, count: int, k: int, rng: CounterRng) -> Array:
    """Centers for `count` rows, from their `search_sample`."""
    small = _coreset(sample, _small_size(k, sample.width), rng.child("small"))
    if MANY_CENTERS <= k <= small.count:
        centers = two_level_centers(small, k, rng)
    else:
        criteria = StopCriteria(30, 1e-3)
        centers = plus_plus(_coreset(small, max(16 * k, 1 << 13), rng.child("seeds")), k, rng)
        centers = breathe(small, centers, criteria, _effort(small, count, k), rng.child("breaths"))
        if small.count < sample.count:  # Part of what was gained holds only for those few rows.
            centers = breathe(sample, centers, criteria, 30 + k // 8, rng.child("last breaths"))
    if sample.count >= count // 4:  # Passes over all rows cost little more, and do better.
        return centers
    return run_to_convergence(sample, centers, StopCriteria(30, 1e-4)).state.centers


def _small_size(k: int, width: int) -> int:
    """Enough rows to tell a good arrangement of the centers from a bad one."""
    return max(64 * k, min((1 << 20) // width, 1 << 16))


def _effort(small: Dataset, count: int, k: int) -> int:
    """Assignments of the sample: a fixed allowance, and the worth of a few passes over all rows."""
    cost = 200_000 + small.count * (10 + k * (small.width + 8) // 250)  # Roughly nanoseconds.
    return 150_000_000 // cost + 3 * min(count // small.count, 20) + k // 16


def _coreset(data: D, size: int, rng: CounterRng) -> D:
    """`size` weighted rows that stand for the data, or all of it if that is not much more."""
    if data.count <= 2 * size:
        return weighted_sample(data, data.count, rng)

    def find_landmarks(pilot: LocalDataset) -> tuple[Array, float]:
        result = run_to_convergence(
            pilot, plus_plus(pilot, LANDMARKS, rng.child("landmarks")), StopCriteria(3, 1e-2)
        )
        return result.state.centers, result.inertia / math.fsum(pilot.all_weights().tolist())

    landmarks, typical = gather_and_run(_pilot(data, rng.child("pilot")), find_landmarks)
    return coreset_sample(data, size, landmarks, typical, rng)


def _pilot(data: Dataset, rng: CounterRng) -> Dataset:
    """A few runs of rows, since each single row would cost the checking of a whole chunk."""
    if not data.is_plain:
        return weighted_sample(data, PILOT_RUN**2, rng)
    runs = data.count // PILOT_RUN
    firsts = stratified_indices(runs, min(PILOT_RUN, runs), rng) * PILOT_RUN
    return data.subset((firsts[:, None] + np.arange(PILOT_RUN)).ravel())
