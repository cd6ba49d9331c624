"""Moving the centers: each to the mean of its rows, and an empty one to a far row."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamkm.core.arrays import Array, aligned, as_slice, split_by_interval
from streamkm.core.distance import lengths, squared_distances, to_unit_length
from streamkm.data.cluster_totals import ClusterTotals
from streamkm.data.dataset import Dataset
from streamkm.data.top_rows import row_hashes
from streamkm.engines.interface import ClusterSums

VALUES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class CenterUpdate:
    centers: Array
    loss_decrease: float  # Of the loss, if every row kept its label.
    relocated: int  # Empty clusters that were given a row.


class _Relocation(NamedTuple):
    """Rows that leave their clusters, to become the centers of empty ones."""

    targets: Array
    donors: Array
    rows: Array
    weights: Array


def update(data: Dataset, centers: Array, totals: ClusterTotals) -> CenterUpdate:
    """If a cluster is empty, this needs the distances, so the assignment must have measured."""
    unsettled, relocation = totals.is_empty.copy(), None
    if unsettled.any() and (relocation := _relocation(data, totals)):
        unsettled[relocation.donors] = True
    is_stale, totals.stale[:] = totals.stale | unsettled, unsettled
    stale, step = np.flatnonzero(is_stale), VALUES_AT_ONCE // data.width + 1
    moved, gains = aligned(centers.shape, np.float64, np.empty), []
    for part in split_by_interval(np.flatnonzero(~is_stale), step):
        moved[part] = centers[as_slice(part)]
    for first in range(0, len(stale), step):
        part = stale[first : first + step]
        old, sums = centers[as_slice(part)], totals.sums_of(part)
        means, masses, shifts = data.means(sums, part, old)
        new = _relocated(data, sums, means, part, relocation) if relocation else means
        if data.config.spherical:
            new = to_unit_length(new)
        # A cluster's loss is its loss about the mean, plus its weight × ‖center − mean‖².
        if new is not means:
            off = (new != means).any(axis=1)
            shifts[off] -= squared_distances(new[off], means[off])
            shifts[(new == old).all(axis=1)] = 0
        moved[part] = new
        gains += (masses * shifts).tolist()
    return CenterUpdate(moved, math.fsum(gains), len(relocation.targets) if relocation else 0)


def masses_of(data: Dataset, centers: Array) -> Array:
    """What each center weighs in the place of its rows, by the last assignment.

    On the sphere, unit rows pull on a center as their sum does, which is shorter than their number.
    """
    found, step = np.empty(len(centers)), VALUES_AT_ONCE // data.width + 1
    for part in np.split(np.arange(len(centers)), range(step, len(centers), step)):
        means, masses, _ = data.means(data.last_totals.sums_of(part), part, centers[part])
        found[part] = masses * lengths(means) if data.config.spherical else masses
    return found


def _relocation(data: Dataset, totals: ClusterTotals) -> _Relocation | None:
    """For each empty cluster, one of the distinct rows that add most to the loss."""

    def losses(rows: slice) -> Array:
        scores = data.squared[rows] * data.weights_of(rows)
        return np.where(scores > 0, scores, -np.inf)

    empty = np.flatnonzero(totals.is_empty)
    far, _ = data.largest(len(empty), losses)
    if not len(far):
        return None
    rows = data.rows_at(far)
    if len(np.unique(row_hashes(rows))) < len(rows):  # Equal rows would make equal centers.
        far = data.largest_distinct(len(empty), losses)
        rows = data.rows_at(far)
    donors = data.values_at(far, data.labels)
    return _Relocation(empty[: len(rows)], donors, rows, data.weights_at(far))


def _relocated(
    data: Dataset, sums: ClusterSums, means: Array, clusters: Array, relocation: _Relocation
) -> Array:
    """The centers of these ascending clusters, once the rows have moved."""
    targets, donors, rows, weights = relocation
    giving, taking = np.isin(donors, clusters), np.isin(targets, clusters)
    sums.add(clusters.searchsorted(donors[giving]), rows[giving], weights[giving], sign=-1)
    moved, _, _ = data.means(sums, clusters, means)
    moved[clusters.searchsorted(targets[taking])] = rows[taking]
    return moved
