"""Centers that are laid out for sparse rows."""

import math

import numpy as np

from streamkm.core.arrays import Array, aligned, round_up
from streamkm.core.sparse_rows import SparseRows, starts_of
from streamkm.engines.interface import above_floor
from streamkm.kernels.sparse.distance import entries_of, measure
from streamkm.kernels.sparse.inverted_index import (
    LANES,
    LARGEST,
    InvertedIndex,
    count_columns,
    enter_centers,
)
from streamkm.kernels.sparse.nearest import Buffers, find_nearest
from streamkm.runtime.thread_pool import ThreadPool

FREQUENT = 32  # A column is, if one center in so many has it. A list's step costs that many lanes.
VALUES_A_THREAD, MOST_THREADS = 1 << 18, 8  # Each has its own counts.
NO_LIMITS = np.empty(0)


class IndexedCenters:
    def __init__(self, centers: Array, pool: ThreadPool, prices: Array | None = None) -> None:
        (k, width), centers = centers.shape, np.require(centers, np.float64, ["C", "W"])
        threads = min(centers.size // VALUES_A_THREAD + 1, pool.threads, MOST_THREADS)
        edges, padded = [k * part // threads for part in range(threads + 1)], round_up(k, LANES)
        counts, norms = np.zeros((threads, width), np.int64), np.empty((k, 2))
        spare = np.empty((threads, width + 1), np.uint32)

        def count(part: int) -> None:
            own = slice(*edges[part : part + 2])
            count_columns(centers[own], counts[part], norms[own], spare[part])

        pool.map(count, range(threads))
        is_frequent = (totals := counts.sum(axis=0)) * FREQUENT >= padded
        starts = starts_of(totals * ~is_frequent)
        ends = starts[:-1] + counts.cumsum(axis=0) - counts
        prices = np.zeros(k) if prices is None else above_floor(prices)
        typical = np.median(norms[:, 0]) or norms[:, 0].max()
        unit = math.ldexp(1.0, min(-math.frexp(typical)[1] // 2, 500))
        bases, sizes = np.full(padded, np.inf, np.float32), np.zeros(padded, np.float32)
        with np.errstate(over="ignore"):
            magnitudes = (2 * norms[:, 0] + np.abs(prices)) * unit**2
            sizes[:k] = np.where(magnitudes <= LARGEST / 2, magnitudes, np.inf)
            bases[:k] = np.where(sizes[:k] < np.inf, (norms[:, 0] + prices) * unit**2, 0)
        self._index = index = InvertedIndex(
            *(centers, norms, prices, unit, bases, sizes),
            places=np.where(is_frequent, is_frequent.cumsum() - 1, -1).astype(np.int32),
            table=aligned((int(is_frequent.sum()), padded), np.float32),
            starts=starts,
            listed=np.empty(starts[-1], np.uint32),
            factors=np.empty(starts[-1], np.float32),
        )

        def enter(part: int) -> None:
            enter_centers(index, edges[part], edges[part + 1], ends[part], spare[part])

        pool.map(enter, range(threads))

    def nearest(
        self, rows: SparseRows, m: int, measures: bool, limits: Array | None = None
    ) -> tuple[Array, Array]:
        """As `TopK`, for normalized rows. The distances are empty unless it `measures`."""
        padded, longest = len(self._index.bases), np.diff(rows.starts).max(initial=0) + 1
        lengths = padded, padded + 1, padded, m, longest, longest
        kinds = np.float32, np.uint32, bool, np.float64, np.uint32, np.float32
        buffers = Buffers(*(aligned((n,), kind) for n, kind in zip(lengths, kinds, strict=True)))
        labels, squared = np.empty((len(rows), m), np.int32), np.empty(len(rows) * m * measures)
        limits = NO_LIMITS if limits is None else limits
        find_nearest(entries_of(rows), self._index, buffers, limits, labels, squared)
        return labels, squared.reshape(-1, m)

    def measure(self, rows: SparseRows, which: Array, labels: Array) -> Array:
        """The squared distances of the listed rows from the listed centers."""
        squared = np.empty(len(which))
        measure(entries_of(rows), which, labels, self._index.centers, self._index.norms, squared)
        return squared
