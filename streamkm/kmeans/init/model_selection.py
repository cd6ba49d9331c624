"""Several initializations or k, compared on one sample. Only the best is fitted on all rows."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.core.settings import Settings
from streamkm.data.local_dataset import LocalDataset
from streamkm.kmeans.init.sampling import stratified_indices
from streamkm.kmeans.lloyd import StopCriteria, run_to_convergence
from streamkm.kmeans.silhouette import silhouettes
from streamkm.kmeans.state import InitialCenters

SCORED_ROWS = 1024


def select_model(
    sample: LocalDataset,
    ks: Sequence[int],
    settings: Settings,
    start_on: Callable[[LocalDataset, int, int], Array],
) -> InitialCenters:
    """For each k, the initialization with the least loss; among those, the best silhouette."""
    criteria = StopCriteria(Settings.max_iter, Settings.tol)  # Not the run's own.
    evaluated = _evaluation_rows(
        sample, max(ks), CounterRng.from_seed(settings.seed).child("judges")
    )
    table, winner = [], None
    for k in ks:
        starts = (start_on(sample, k, number) for number in range(settings.n_init))
        results = enumerate(run_to_convergence(sample, centers, criteria) for centers in starts)
        number, best = min(results, key=lambda pair: pair[1].inertia)
        score = _silhouette(sample, evaluated, best.state.centers)
        figures = {"k": k, "start": number, "loss": best.inertia, "silhouette": score}
        table.append(figures)
        if winner is None or score > winner["silhouette"]:
            winner, centers = figures, best.state.centers
    return InitialCenters(
        centers, candidates=tuple({**row, "chosen": row is winner} for row in table)
    )


def _evaluation_rows(sample: LocalDataset, k: int, rng: CounterRng) -> Array:
    """The rows that silhouettes are taken among, drawn by weight."""
    count = min(max(4096, 16 * k), sample.count)
    if not sample.weighted:
        return stratified_indices(sample.count, count, rng)
    running = np.cumsum(sample.all_weights())
    marks = (np.arange(count) + rng.uniform(count)) * (running[-1] / count)
    return np.searchsorted(running, marks).clip(max=sample.count - 1)


def _silhouette(sample: LocalDataset, evaluated: Array, centers: Array) -> float:
    labels = sample.nearest(centers, 1)[0][evaluated, 0]
    scored = np.arange(0, len(evaluated), -(-len(evaluated) // SCORED_ROWS))
    scores = silhouettes(lambda at: sample.rows_at(evaluated[at]), labels, scored)
    return math.fsum(scores.tolist()) / len(scored)
