"""How much nearer rows are to their own cluster than to the next one (Rousseeuw 1987)."""

from collections.abc import Callable

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.distance import padded
from streamkm.kernels.cpu.pair_sums import add_by_cluster, all_distances
from streamkm.runtime.thread_pool import ThreadPool

VALUES_AT_ONCE = 1 << 19


class Silhouettes:
    """Of the rows at the indices `scored`, among `count` rows, for any labels of those."""

    def __init__(
        self, rows_at: Callable[[Array], Array], count: int, scored: Array, pool: ThreadPool
    ) -> None:
        self._scored, self._distances = scored, np.empty((count, len(scored)))
        scored_rows = padded(rows_at(scored))
        step = max(VALUES_AT_ONCE // scored_rows.shape[1], 1)
        for first in range(0, count, step):
            rows = padded(rows_at(np.arange(first, min(first + step, count))))
            parts = (
                np.array_split(a, pool.threads) for a in (rows, self._distances[first:][:step])
            )
            pool.map(
                lambda part: all_distances(part[0], scored_rows, part[1]),
                [*zip(*parts, strict=True)],
            )

    def of(self, labels: Array) -> Array:
        """From −1 to 1. A row that is alone in its cluster scores 0, as do all if there is one."""
        _, clusters, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        own, each = clusters[self._scored], np.arange(len(self._scored))
        totals = np.zeros((len(sizes), len(each)))
        add_by_cluster(self._distances, clusters, totals)

        within = totals[own, each] / np.maximum(sizes[own] - 1, 1)
        totals[own, each] = np.inf
        between = (totals / sizes[:, None]).min(axis=0)
        larger = np.maximum(within, between)
        defined = (sizes[own] > 1) & (larger > 0) & (len(sizes) > 1)
        return np.divide(between - within, larger, out=np.zeros(len(each)), where=defined)
