"""The clusters' sums, as a rank's threads move rows between them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import MIB
from streamkm.core.exact_sums import new_accumulator
from streamkm.engines.interface import ClusterSums

COPIES_BYTES = 16 * MIB


class ThreadSums:
    """Small sums have a copy for each thread. Large ones have a lock on each cluster."""

    def __init__(self, new_sums: Callable[[], ClusterSums], threads: int) -> None:
        self._whole = whole = new_sums()
        is_shared = (threads - 1) * whole.buffer.nbytes > COPIES_BYTES
        self._copies = [] if is_shared else [new_sums() for _ in range(threads - 1)]
        self.locks = np.zeros(len(whole.counts) * is_shared, np.int64)
        self._accumulators = new_accumulator(threads, 2)
        self._idle: SimpleQueue[tuple[ClusterSums, Array]] = SimpleQueue()
        for thread, own in enumerate(self._accumulators):
            self._idle.put((self._copies[thread] if thread < len(self._copies) else whole, own))
        self._is_merged = True

    @contextmanager
    def borrowed(self) -> Iterator[tuple[ClusterSums, Array]]:
        """Sums, and accumulators for the loss and the gain."""
        own, self._is_merged = self._idle.get(), False
        try:
            yield own
        finally:
            self._idle.put(own)

    def merged(self) -> ClusterSums:
        if not self._is_merged:
            self._whole.accumulators += self._accumulators.sum(axis=0)
            self._accumulators[:], self._is_merged = 0, True
            for copy in self._copies:
                self._whole.buffer += copy.buffer
                copy.buffer[:] = 0
        return self._whole
