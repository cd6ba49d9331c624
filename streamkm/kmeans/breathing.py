"""Escaping local minima: add centers where the error is largest, then drop the least useful.

Fritzke, "Breathing K-Means", 2020. It works on rows that one rank holds.
"""


import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.random import Dice
from streamkm.data.dataset import Dataset
from streamkm.kmeans.lloyd import Rule, settle
from streamkm.kmeans.state import Outcome


def breathe(sample: Dataset, centers: Array, rule: Rule, passes: int, dice: Dice) -> Outcome:
    """The best that is found in about `passes` assignments."""
    best = settle(sample, centers, rule)
    k, spent = len(centers), best.state.iteration + 1
    depth = min(max(k // 8, min(k, 5)), sample.count - k)
    while depth and spent < passes and best.inertia > 0 and k > 1:
        wider = settle(sample, _split(sample, best.state.centers, depth, dice / spent), rule)
        trial = settle(sample, _thin(sample, wider.state.centers, k), rule)
        spent += wider.state.iteration + trial.state.iteration + 8
        if trial.inertia >= best.inertia * (1 - rule.tol):
            depth = depth * 3 // 4
        if trial.inertia < best.inertia:
            best = trial
    return best


def _split(sample: Dataset, centers: Array, count: int, dice: Dice) -> Array:
    """The centers, and a second one in each of the `count` clusters with the most error."""
    sample.assign(centers, measure=True)
    labels = sample.engine.labels
    errors = sample.engine.squared * sample.weights_of(slice(0, sample.count))
    worst = np.argsort(-np.bincount(labels, errors, len(centers)), kind="stable")[:count]
    priorities = errors / (1 - dice.uniform(sample.count))
    highest = np.zeros(len(centers))
    np.maximum.at(highest, labels, priorities)
    drawn = np.zeros(len(centers), np.int64)
    winners = np.flatnonzero(priorities == highest[labels])
    drawn[labels[winners]] = winners
    towards = sample.rows_at(drawn[worst]) - centers[worst]
    return np.concatenate([centers, centers[worst] + 0.01 * towards])


def _thin(sample: Dataset, centers: Array, k: int) -> Array:
    """The k centers that are left when those are dropped whose rows would lose the least."""
    labels, squared = sample.nearest(centers, 2)
    losses = (squared[:, 1] - squared[:, 0]) * sample.weights_of(slice(0, sample.count))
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
