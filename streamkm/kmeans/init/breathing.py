"""Escaping local minima: add centers where the error is largest, then drop the least useful.

Fritzke, "Breathing K-Means", 2020.
"""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.data.local_dataset import LocalDataset
from streamkm.kmeans.lloyd import StopCriteria, run_to_convergence

PATIENCE = 20  # Rounds in a row that bring no gain.
BREATH_COST = 8  # In assignments, beside the iterations: some passes cannot use bounds.


def breathe(
    sample: LocalDataset, centers: Array, criteria: StopCriteria, effort: int, rng: CounterRng
) -> Array:
    """The best centers that are found in about `effort` assignments."""
    best = run_to_convergence(sample, centers, criteria)
    k, spent, failures = len(centers), best.state.iteration, 0
    depth = deepest = min(max(k // 8, min(k, 5)), sample.count - k) if k > 1 else 0
    while depth > 0 and best.inertia > 0 and spent < effort and failures < min(4 + k, PATIENCE):
        # Each failure makes the choice of clusters more random, so as to try something new.
        more = _split(sample, best.state.centers, depth, min(failures / 4, 1), rng.child(spent))
        wider = run_to_convergence(sample, more, criteria)
        trial = run_to_convergence(sample, _thin(sample, wider.state.centers, k), criteria)
        spent += wider.state.iteration + trial.state.iteration + BREATH_COST
        if trial.inertia < best.inertia * (1 - criteria.tol):
            failures = 0
        else:
            depth, failures = depth * 2 // 3 or deepest, failures + 1
        best = min(best, trial, key=lambda result: result.inertia)
    return best.state.centers


def _split(
    sample: LocalDataset, centers: Array, count: int, noise: float, rng: CounterRng
) -> Array:
    """The centers, and a second one in each of the `count` clusters with the most error."""
    sample.assign(centers, measure=True)
    labels, errors = sample.labels[:], sample.squared[:] * sample.all_weights()
    uniforms = 1 - noise * rng.child("clusters").uniform(len(centers))
    worst = np.argsort(-np.bincount(labels, errors, len(centers)) * uniforms, kind="stable")[:count]

    # The new center starts a little way towards a row that is drawn by its error.
    priorities, highest = errors / (1 - rng.uniform(sample.count)), np.zeros(len(centers))
    np.maximum.at(highest, labels, priorities)
    winners, drawn = np.flatnonzero(priorities == highest[labels]), np.zeros(len(centers), int)
    np.maximum.at(drawn, labels[winners], winners)
    towards = sample.rows_at(drawn[worst]) - centers[worst]
    return np.concatenate([centers, centers[worst] + 0.01 * towards])


def _thin(sample: LocalDataset, centers: Array, k: int) -> Array:
    """The k centers that are left when those are dropped whose rows would lose the least."""
    labels, squared = sample.nearest(centers, 2)
    losses = (squared[:, 1] - squared[:, 0]) * sample.all_weights()
    usefulness = np.bincount(labels[:, 0], losses, len(centers))
    neighbours = sample.of_points(centers).nearest(centers, 2)[0][:, 1].tolist()
    dropped: list[int] = []
    spared: set[int] = set()  # Two close centers each seem useless, but one of them is needed.
    for center in np.argsort(usefulness, kind="stable").tolist():
        if center not in spared and len(dropped) < len(centers) - k:
            dropped.append(center)
            if len(spared) < k:
                spared.add(neighbours[center])
    return np.delete(centers, dropped, axis=0)
