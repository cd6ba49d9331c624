"""Moving the centers: each to the mean of its rows, and an empty one to a far row."""

import math
from dataclasses import dataclass

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Tally
from streamkm.base.geometry import squared_distances, to_unit_length
from streamkm.data.dataset import Dataset
from streamkm.kernels.sums import take_means


@dataclass(frozen=True)
class Update:
    centers: Array
    fall: float  # Of the loss, if every row kept its label.
    refilled: bool


def update(data: Dataset, centers: Array, tally: Tally, measured: bool, spherical: bool) -> Update:
    means, masses = _means(tally, centers)
    moved, refilled = means, False
    if len(empty := np.flatnonzero(masses == 0)):
        if not measured:
            data.assign(centers, measure=True)
        moved, refilled = _refill(data, tally, means, empty)
    if spherical:
        moved = to_unit_length(moved)

    # A cluster's loss is its loss about the mean, plus its weight × ‖center − mean‖².
    closer = squared_distances(centers, means)
    if moved is not means:
        closer -= squared_distances(moved, means)
    return Update(moved, math.fsum((masses * closer).tolist()), refilled)


def _means(tally: Tally, fallback: Array) -> tuple[Array, Array]:
    means, masses = fallback.copy(), np.empty(len(fallback))
    take_means(tally.sums, tally.counts, tally.grid.units, means, masses)
    return means, masses


def _refill(data: Dataset, tally: Tally, means: Array, empty: Array) -> tuple[Array, bool]:
    """Give each empty cluster one of the rows that are farthest from their own centers."""

    def distances(rows: slice) -> Array:
        squared = data.engine.squared[rows]
        scores = np.where((squared > 0) & (data.weights_of(rows) > 0), squared, -np.inf)
        data.blocks.scratch.release(squared)
        return scores

    far, _ = data.largest(len(empty), distances)
    if not len(far):
        return means, False
    # Equal rows would make equal centers, so some clusters may have to wait a round.
    rows = data.rows_at(far)
    distinct = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    far, rows = far[distinct], rows[distinct]
    tally.add(data.values_at(far, data.engine.labels), rows, data.weights_at(far), sign=-1)
    moved, _ = _means(tally, means)
    moved[empty[: len(rows)]] = rows
    return moved, True
