"""From the name of an initializer to initial centers."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.core.settings import PSC_INITIALIZER, Settings
from streamkm.data.dataset import Dataset
from streamkm.data.local_dataset import gather_and_run
from streamkm.data.sketched_rows import search_width
from streamkm.kmeans.init.auto.driver import SearchDriver, schedule_for
from streamkm.kmeans.init.auto.groups import probe
from streamkm.kmeans.init.auto.schedule import WIDEST_FLOAT, effort_for
from streamkm.kmeans.init.model_selection import Candidates, silhouette_shape
from streamkm.kmeans.init.orthogonal import first_center, orthogonal, psc_first_row
from streamkm.kmeans.init.plus_plus import plus_plus, plus_plus_size
from streamkm.kmeans.init.sampling import draw_sample, random_rows, stratified_indices
from streamkm.kmeans.lloyd import StopCriteria, run_to_convergence
from streamkm.kmeans.state import InitialCenters, SearchState
from streamkm.runtime.memory_plan import for_centers

CHEAP_PASS = 1 << 28  # Products.


def initialize(
    data: Dataset,
    ks: Sequence[int],
    settings: Settings,
    so_far: InitialCenters | None,
    resumable: bool,
) -> Iterator[InitialCenters]:
    """Yield partial results worth a checkpoint, then the whole. `so_far` resumes from one."""
    rng = CounterRng.from_seed(settings.seed)
    saved = so_far.search if so_far else None
    if settings.init == "auto":
        yield from SearchDriver(data, ks, settings).run(
            saved, resumable, partial(probe, data, settings.probes)
        )
    elif len(ks) == 1 and settings.n_init == 1:
        chosen = so_far.centers if so_far else None
        yield from _initialize_once(data, ks[0], settings.init, rng, chosen)
    else:
        yield from _best_of_several(data, ks, settings, rng, saved)


def likely_sample(count: int, width: int, k: int, settings: Settings, owned: range) -> Array | None:
    """The rows that `initialize` takes first if all count alike, from the first of `owned`."""
    size = schedule_for(count, width, [k], settings).sample_size
    if not (isinstance(settings.init, str) and settings.init == "auto") or size == count:
        return None
    rng = CounterRng.from_seed(settings.seed).child("sample")
    return stratified_indices(count, size, rng, owned) - owned.start


def stop_criteria(data: Dataset, k: int, settings: Settings) -> StopCriteria:
    """The search leaves little to gain, so after it a costly pass is made only if it pays."""
    if not (isinstance(settings.init, str) and settings.init == "auto"):
        return StopCriteria(settings.max_iter, settings.tol)
    effort = effort_for(settings, k)
    negligible, spare = settings.tol * effort.tol_factor, int(effort.empty * k)
    is_cheap = data.count * (k + 32) * (data.width + 16) < CHEAP_PASS
    return StopCriteria(settings.max_iter, settings.tol, negligible, int(is_cheap), spare)


def working_bytes(
    count: int, width: int, ks: Sequence[int], settings: Settings, share: float
) -> int:
    """What `initialize` cannot keep in scratch files, on a rank with that share of the rows."""
    if not isinstance(settings.init, str):
        return 0
    schedule, k = schedule_for(count, width, ks, settings), max(ks)
    needed, sampled = 0, schedule.sample_size
    if settings.init == "auto":
        # Its sums, codes and lists take the place of the centers, which come later.
        each = 16 * (width + 8) + 3 * width * (4 if width <= WIDEST_FLOAT else 1)
        clusters = schedule.capacity * (each + 12 * schedule.list_length + 200)
        needed = max(clusters - sum(for_centers(k, width).values()), 0) + int(100 * share * sampled)
        needed += int(30 * share * sampled) * schedule.is_limited
        if settings.weights is not None or settings.missing == "skip":
            needed += 48 * sampled  # Every rank takes part in ordering the priorities.
    elif settings.init == "k-means++":
        needed = (144 + 40 * int(math.log(k))) * min(count, plus_plus_size(k))
    if schedule.compares:
        scored, among = silhouette_shape(sampled, k)
        kept = sum(4 * (sampled + schedule.capacity * (schedule.list_length + 4)) for _ in ks)
        kept = kept if settings.init == "auto" else 48 * sampled + 16 * k * width
        needed += kept + 8 * scored * (among + 2 * k + 3 * width)
    return needed


def _best_of_several(
    data: Dataset, ks: Sequence[int], settings: Settings, rng: CounterRng, saved: SearchState | None
) -> Iterator[InitialCenters]:
    size = schedule_for(data.count, search_width(data.blocks.table), ks, settings).sample_size
    sample = draw_sample(data, size, rng.child("sample")).take(data)
    candidates = Candidates(data, sample, max(ks), rng)
    criteria = StopCriteria(Settings.max_iter, Settings.tol)  # Not the run's own.
    done, best = (saved.notes["step"], saved.arrays) if saved else (0, {})
    candidates.scores = {score["k"]: score for score in saved.notes["scores"]} if saved else {}
    for step, (k, number) in [*enumerate(product(ks, range(settings.n_init)), 1)][done:]:
        start = deque(_initialize_once(sample, k, settings.init, rng.child(number), None), 1)[0]
        sample.begin(f"comparing candidates, k = {k}", passes=None)
        result = run_to_convergence(sample, start.centers, criteria)
        if candidates.add(k, number, result.inertia, sample.labels):
            best = best | {"for_k": result.state.centers}
        if number == settings.n_init - 1 and candidates.best_k() == k:
            best = {"of_all": best["for_k"]}
        state = SearchState({"step": step, "scores": [*candidates.scores.values()]}, best)
        yield InitialCenters(np.empty((k, 0)), False, search=state)
    yield InitialCenters(best["of_all"], candidates=candidates.table())


def _initialize_once(
    data: Dataset, k: int, name: str, rng: CounterRng, so_far: Array | None
) -> Iterator[InitialCenters]:
    if name == "k-means++":
        sample = draw_sample(data, plus_plus_size(k), rng.child("sample")).take(data)
        data.begin("k-means++ on a sample", passes=None)
        for centers in gather_and_run(sample, partial(plus_plus, k=k, rng=rng, so_far=so_far)):
            yield InitialCenters(centers, complete=len(centers) == k)
    elif name == "random":
        yield InitialCenters(data.rows_at(random_rows(data, k, rng)))
    elif name in ("orthogonal", PSC_INITIALIZER):
        if so_far is None:
            as_psc = name == PSC_INITIALIZER
            row = psc_first_row(data.count) if as_psc else random_rows(data, 1, rng)[0]
            so_far = first_center(data, row)
            yield InitialCenters(so_far, complete=k == 1)
        for centers in orthogonal(data, so_far, k, rng):
            yield InitialCenters(centers, complete=len(centers) == k)
    else:
        raise NotImplementedError(name)
