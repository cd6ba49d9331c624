"""Meeting the limits where the rows' candidates cannot, as with very many equal rows.

Rows go to the nearest centers that have room. Only the centers are compared, so it reads no rows.
"""

import numpy as np

from streamkm.core.arrays import Array, stable_order
from streamkm.core.distance import squared_distances
from streamkm.core.size_limits import SizeLimits
from streamkm.data.limits.candidate_lists import CandidateLists
from streamkm.data.top_rows import VALUES_AT_ONCE


def move_overflow(lists: CandidateLists, centers: Array, sizes: Array, limits: SizeLimits) -> None:
    """Changes the labels and `sizes`. Collective."""
    for sign, limit in ((1, limits.upper), (-1, limits.lower)):
        moves = []
        for cluster in np.flatnonzero(sign * (sizes - limit) > 0):
            others = np.flatnonzero(sign * (sizes - limit) < 0)
            parts = np.array_split(others, len(others) * centers.shape[1] // VALUES_AT_ONCE + 1)
            squared = np.hstack([squared_distances(centers[at], centers[cluster]) for at in parts])
            for at in np.argsort(squared, kind="stable"):
                if not (count := min(abs(sizes[[cluster, others[at]]] - limit))):
                    break
                source, target = (cluster, others[at])[::sign]
                moves.append((source, target, count))
                sizes[[source, target]] += -count, count
        if moves:
            _move(lists, np.array(sorted(moves)), len(sizes))


def _move(lists: CandidateLists, moves: Array, k: int) -> None:
    """Each move has a source, a target and a count. A cluster gives its first rows."""
    (sources, targets, counts), comm = moves.T, lists.runtime.comm
    own = np.zeros(k + 1, np.int64)  # The last is for −1.
    for rows in lists.slices:
        np.add.at(own, lists.labels[rows], 1)
    passed = sum(comm.allgather(own)[: comm.rank], np.zeros_like(own))
    leaving = np.bincount(sources, counts, k + 1).astype(np.int64)
    for rows in lists.slices:
        labels = lists.labels[rows]
        order = stable_order(labels)
        clusters = labels[order]
        places = passed[clusters] + np.arange(len(order)) - clusters.searchsorted(clusters)
        np.add.at(passed, clusters, 1)
        leaves = places < leaving[clusters]
        turns = (places + (leaving.cumsum() - leaving)[clusters])[leaves]
        labels[order[leaves]] = targets[counts.cumsum().searchsorted(turns, "right")]
