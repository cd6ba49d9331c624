"""The rows with the largest scores, where equal rows count once. The first row wins a tie."""

import threading
from typing import TypeAlias

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.normalization import Normalization
from streamkm.base.random import mix

VALUES_AT_ONCE = 1 << 17
Entries: TypeAlias = tuple[Array, Array, Array]  # Indices, scores and hashes.


def row_hashes(rows: Array) -> Array:
    """64 bits for each float64 row."""
    columns = mix(np.arange(1, rows.shape[1] + 1, dtype=np.uint64))
    return mix((rows + 0.0).view(np.uint64) ^ columns).sum(axis=1)  # Adding 0 turns −0 into 0.


class DistinctLargest:
    """Takes blocks from any thread, in any order."""

    def __init__(self, count: int, normalization: Normalization) -> None:
        self._count, self._normalization, self._lock = count, normalization, threading.Lock()
        self._floor = -np.finfo(float).max
        self.entries: Entries = (np.empty(0, np.int64), np.empty(0), np.empty(0, np.uint64))

    def offer(self, first: int, stored: Array, scores: Array) -> None:
        step = max(VALUES_AT_ONCE // stored.shape[1], 1)
        found = np.flatnonzero(scores >= self._floor)
        parts = [found[start : start + step] for start in range(0, len(found), step)]
        if hashes := [row_hashes(self._normalization.apply(stored[part])) for part in parts]:
            self.merge((first + found, scores[found], np.concatenate(hashes)))

    def merge(self, entries: Entries) -> None:
        with self._lock:
            indices, scores, hashes = map(np.append, self.entries, entries)
            order = np.lexsort((indices, -scores))
            best = order[np.sort(np.unique(hashes[order], return_index=True)[1])[: self._count]]
            self.entries = indices[best], scores[best], hashes[best]
            if len(best) == self._count:
                self._floor = scores[best[-1]]
