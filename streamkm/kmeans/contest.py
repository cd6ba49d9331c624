"""Several starts, or several k, compared on one sample. Only the winner goes on to all rows."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.random import Dice
from streamkm.base.settings import Settings
from streamkm.data.local_dataset import LocalDataset
from streamkm.kmeans.lloyd import Rule, settle
from streamkm.kmeans.sampling import evenly
from streamkm.kmeans.silhouette import silhouettes
from streamkm.kmeans.state import Start

PROBES = 1024


def contest(
    sample: LocalDataset,
    ks: Sequence[int],
    settings: Settings,
    start_on: Callable[[LocalDataset, int, int], Array],
) -> Start:
    """For each k, the start that ends with the least loss; among those, the best silhouette."""
    rule = Rule(Settings.max_iter, Settings.tol)  # Not the run's own.
    judges = _judges(sample, max(ks), Dice.seeded(settings.seed) / "judges")
    table, winner = [], None
    for k in ks:
        starts = (start_on(sample, k, number) for number in range(settings.n_init))
        outcomes = enumerate(settle(sample, centers, rule) for centers in starts)
        number, best = min(outcomes, key=lambda pair: pair[1].inertia)
        score = _silhouette(sample, judges, best.state.centers)
        figures = {"k": k, "start": number, "loss": best.inertia, "silhouette": score}
        table.append(figures)
        if winner is None or score > winner["silhouette"]:
            winner, centers = figures, best.state.centers
    return Start(centers, candidates=tuple({**row, "chosen": row is winner} for row in table))


def _judges(sample: LocalDataset, k: int, dice: Dice) -> Array:
    """The rows that silhouettes are taken among, drawn by weight."""
    count = min(max(4096, 16 * k), sample.count)
    if not sample.weighted:
        return evenly(sample.count, count, dice)
    running = np.cumsum(sample.all_weights())
    marks = (np.arange(count) + dice.uniform(count)) * (running[-1] / count)
    return np.searchsorted(running, marks).clip(max=sample.count - 1)


def _silhouette(sample: LocalDataset, judges: Array, centers: Array) -> float:
    labels = sample.nearest(centers, 1)[0][judges, 0]
    probes = np.arange(0, len(judges), -(-len(judges) // PROBES))
    scores = silhouettes(lambda at: sample.rows_at(judges[at]), labels, probes)
    return math.fsum(scores.tolist()) / len(probes)
