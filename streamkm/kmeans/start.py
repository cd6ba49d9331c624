"""From the name of an initializer to starting centers."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from streamkm.base.arrays import Array
from streamkm.base.memory_plan import for_centers
from streamkm.base.random import Dice
from streamkm.base.settings import PSC_INITIALIZER, Settings
from streamkm.data.dataset import Dataset
from streamkm.data.local_dataset import LocalDataset, gather_and_run
from streamkm.kmeans.contest import PROBES, contest
from streamkm.kmeans.orthogonal import first_center, orthogonal, psc_first_row
from streamkm.kmeans.plus_plus import plus_plus
from streamkm.kmeans.sampling import fair_sample, random_rows
from streamkm.kmeans.search import LANDMARKS, sample_size, search, search_sample
from streamkm.kmeans.state import Start


def initialize(
    data: Dataset, ks: Sequence[int], settings: Settings, so_far: Array | None
) -> Iterator[Start]:
    """The start; before it, whatever is worth a checkpoint. `so_far` is the last of those."""
    dice = Dice.seeded(settings.seed)
    if len(ks) == 1 and settings.n_init == 1:
        yield from _one_start(data, ks[0], settings, dice, so_far)
        return

    def start_on(sample: LocalDataset, k: int, number: int) -> Array:
        return [*_one_start(sample, k, settings, dice / number, None)][-1].centers

    sample = search_sample(data, max(ks), dice / "sample")
    data.begin("comparing candidates", passes=None)
    yield gather_and_run(sample, partial(contest, ks=ks, settings=settings, start_on=start_on))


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
        steps.append(96 * sampled + min(PROBES, count) * 24 * (k + width))
    return max(steps) + compares * 16 * k * width


def _one_start(
    data: Dataset, k: int, settings: Settings, dice: Dice, so_far: Array | None
) -> Iterator[Start]:
    if settings.init == "auto":
        sample = search_sample(data, k, dice / "sample")
        data.begin("searching on a sample", passes=None)
        yield Start(gather_and_run(sample, lambda rows: search(rows, data.count, k, dice)))
    elif settings.init == "k-means++":
        sample = fair_sample(data, max(64 * k, 1 << 15), dice / "sample")
        data.begin("k-means++ on a sample", passes=None)
        yield Start(gather_and_run(sample, partial(plus_plus, k=k, dice=dice)))
    elif settings.init == "random":
        yield Start(data.rows_at(random_rows(data, k, dice)))
    else:
        if so_far is None:
            as_psc = settings.init == PSC_INITIALIZER
            row = psc_first_row(data.count) if as_psc else random_rows(data, 1, dice)[0]
            so_far = first_center(data, row)
            yield Start(so_far, complete=k == 1)
        for centers in orthogonal(data, so_far, k, dice):
            yield Start(centers, complete=len(centers) == k)
