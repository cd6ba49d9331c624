"""Moving the centers: each to the mean of its rows, and an empty one to a far row."""

import math
from dataclasses import dataclass

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.distance import padded, squared_distances, to_unit_length
from streamkm.data.dataset import Dataset
from streamkm.data.top_rows import row_hashes
from streamkm.engines.interface import ClusterSums
from streamkm.kernels.cpu.accumulate import take_means

VALUES_A_THREAD = 1 << 15


@dataclass(frozen=True)
class CenterUpdate:
    centers: Array
    loss_decrease: float  # Of the loss, if every row kept its label.
    relocated: bool


def update(data: Dataset, centers: Array, sums: ClusterSums) -> CenterUpdate:
    """If a cluster is empty, this needs the distances, so the assignment must have measured."""
    means, masses, shifts = _means(data, sums, centers)
    moved, relocated = means, False
    if not masses.all():
        moved, relocated = _relocate(data, sums, means, np.flatnonzero(masses == 0))
    if data.config.spherical:
        moved = to_unit_length(moved)
    # A cluster's loss is its loss about the mean, plus its weight × ‖center − mean‖².
    if moved is not means:
        off = (moved != means).any(axis=1)
        shifts[off] -= squared_distances(moved[off], means[off])
        shifts[(moved == centers).all(axis=1)] = 0
    return CenterUpdate(moved, math.fsum((masses * shifts).tolist()), relocated)


def has_empty(sums: ClusterSums) -> bool:
    return not (sums.limbs[:, :, -1].any(axis=1) if sums.weighted else sums.counts).all()


def _means(data: Dataset, sums: ClusterSums, centers: Array) -> tuple[Array, Array, Array]:
    """Each cluster's mean and weight, and the squared distance from its center to that mean."""
    means, (masses, shifts) = np.empty(centers.shape), np.empty((2, len(centers)))

    def take(part: slice) -> None:
        totals = sums.limbs[part], sums.counts[part], sums.fixed_point.units
        take_means(*totals, wide := padded(centers[part]), masses[part], shifts[part])
        means[part] = wide[:, : data.width]

    data.in_parallel(take, len(centers), least=-(-VALUES_A_THREAD // data.width))
    return means, masses, shifts


def _relocate(data: Dataset, sums: ClusterSums, means: Array, empty: Array) -> tuple[Array, bool]:
    """Give each empty cluster one of the distinct rows that add most to the loss."""

    def losses(rows: slice) -> Array:
        scores = data.squared[rows] * data.weights_of(rows)
        return np.where(scores > 0, scores, -np.inf)

    far, _ = data.largest(len(empty), losses)
    if not len(far):
        return means, False
    rows = data.rows_at(far)
    if len(np.unique(row_hashes(rows))) < len(rows):  # Equal rows would make equal centers.
        far = data.largest_distinct(len(empty), losses)
        rows = data.rows_at(far)
    sums.add(data.values_at(far, data.labels), rows, data.weights_at(far), sign=-1)
    moved, _, _ = _means(data, sums, means)
    moved[empty[: len(rows)]] = rows
    return moved, True
