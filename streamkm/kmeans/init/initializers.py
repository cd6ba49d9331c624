"""From the name of an initializer to starting centers."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.core.settings import PSC_INITIALIZER, Settings
from streamkm.data.dataset import Dataset
from streamkm.data.local_dataset import LocalDataset, gather_and_run
from streamkm.kmeans.init.auto import LANDMARKS, sample_size, search, search_sample
from streamkm.kmeans.init.model_selection import SCORED_ROWS, select_model
from streamkm.kmeans.init.orthogonal import first_center, orthogonal, psc_first_row
from streamkm.kmeans.init.plus_plus import plus_plus
from streamkm.kmeans.init.sampling import random_rows, weighted_sample
from streamkm.kmeans.state import InitialCenters
from streamkm.runtime.memory_plan import for_centers


def initialize(
    data: Dataset, ks: Sequence[int], settings: Settings, so_far: Array | None
) -> Iterator[InitialCenters]:
    """Yield partial results worth a checkpoint, then the whole. `so_far` resumes from one."""
    rng = CounterRng.from_seed(settings.seed)
    if len(ks) == 1 and settings.n_init == 1:
        yield from _one_start(data, ks[0], settings, rng, so_far)
        return

    def start_on(sample: LocalDataset, k: int, number: int) -> Array:
        return [*_one_start(sample, k, settings, rng.child(number), None)][-1].centers

    sample = search_sample(data, max(ks), rng.child("sample"))
    data.begin("comparing candidates", passes=None)
    yield gather_and_run(sample, partial(select_model, ks=ks, settings=settings, start_on=start_on))


def working_bytes(count: int, width: int, ks: Sequence[int], settings: Settings) -> int:
    """What `initialize` needs beside the centers, and cannot keep in scratch files."""
    k, init, compares = max(ks), settings.init, len(ks) > 1 or settings.n_init > 1
    if not isinstance(init, str):
        return 0
    size, trials = sample_size(count, width, k), 2 + int(math.log(k))
    sampled = size if count > 2 * size else count
    steps = [0]
    if init == "auto":  # Breathing holds more centers.
        steps.append(96 * sampled + sum(for_centers(k // 8 + LANDMARKS // 2, width).values()))
    if init == "k-means++":
        steps.append((64 + 40 * trials) * min(count, max(64 * k, 1 << 15)))
    if compares:
        steps.append(96 * sampled + min(SCORED_ROWS, count) * 24 * (k + width))
    return max(steps) + compares * 16 * k * width


def _one_start(
    data: Dataset, k: int, settings: Settings, rng: CounterRng, so_far: Array | None
) -> Iterator[InitialCenters]:
    if settings.init == "auto":
        sample = search_sample(data, k, rng.child("sample"))
        data.begin("searching on a sample", passes=None)
        yield InitialCenters(gather_and_run(sample, lambda rows: search(rows, data.count, k, rng)))
    elif settings.init == "k-means++":
        sample = weighted_sample(data, max(64 * k, 1 << 15), rng.child("sample"))
        data.begin("k-means++ on a sample", passes=None)
        yield InitialCenters(gather_and_run(sample, partial(plus_plus, k=k, rng=rng)))
    elif settings.init == "random":
        yield InitialCenters(data.rows_at(random_rows(data, k, rng)))
    else:
        if so_far is None:
            as_psc = settings.init == PSC_INITIALIZER
            row = psc_first_row(data.count) if as_psc else random_rows(data, 1, rng)[0]
            so_far = first_center(data, row)
            yield InitialCenters(so_far, complete=k == 1)
        for centers in orthogonal(data, so_far, k, rng):
            yield InitialCenters(centers, complete=len(centers) == k)
