"""The rows with the largest scores, in bounded memory. The first row wins a tie."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.normalization import Normalization
from streamkm.core.rng import mix
from streamkm.runtime.comm import Comm
from streamkm.runtime.thread_pool import ThreadPool

Scored: TypeAlias = tuple[Array, Array]  # Ascending indices, and their scores.


def own_largest(
    count: int, score: Callable[[slice], Array], segments: Sequence[slice], pool: ThreadPool
) -> Scored:
    floor, held = -np.inf, [(np.empty(0, np.int64), np.empty(0))]

    def candidates(rows: slice) -> Scored:
        scores = score(rows)
        found = np.flatnonzero(scores > floor)
        return _top(count, [(found + rows.start, scores[found])])

    # In order, so that the floor comes from earlier rows, which would win a tie with it.
    for first in range(0, len(segments), 2 * pool.threads):
        held += pool.map(candidates, segments[first : first + 2 * pool.threads])
        if sum(len(indices) for indices, _ in held) >= 2 * count:
            held = [_top(count, held)]
            floor = held[0][1].min()
    return _top(count, held)


def merge_largest(count: int, indices: Array, scores: Array, comm: Comm) -> Scored:
    """The best of all ranks' best, from the top down."""
    # If each rank has its even share above some score, no rank need send anything below it.
    share = -(-count // comm.size)
    floor = min(comm.allgather(np.sort(scores)[-share] if len(scores) >= share else -np.inf))
    sent = scores >= floor
    indices, scores = _top(count, comm.allgather((indices[sent], scores[sent])))
    order = np.lexsort((indices, -scores))
    return indices[order], scores[order]


def _top(count: int, parts: list[Scored]) -> Scored:
    indices, scores = (np.concatenate(column) for column in zip(*parts, strict=True))
    if len(scores) <= count:
        return indices, scores
    least = np.partition(scores, -count)[-count]
    chosen = scores > least
    chosen[np.flatnonzero(scores == least)[: count - chosen.sum()]] = True
    return indices[chosen], scores[chosen]


VALUES_AT_ONCE = 1 << 17
Entries: TypeAlias = tuple[Array, Array, Array]  # Indices, scores and hashes.


def row_hashes(rows: Array) -> Array:
    """64 bits for each float64 row."""
    columns = mix(np.arange(1, rows.shape[1] + 1, dtype=np.uint64))
    parts = np.array_split(rows, rows.size // VALUES_AT_ONCE + 1)
    # Adding 0 turns −0 into 0.
    return np.concatenate([mix((part + 0.0).view(np.uint64) ^ columns).sum(1) for part in parts])


class TopDistinctRows:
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
