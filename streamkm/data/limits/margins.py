"""The clusters' sizes at some prices, and by how much a price must change to move so many rows."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.size_limits import SizeLimits
from streamkm.kernels.limits.borders import (
    JOINING,
    LEAVING,
    OCTAVES,
    TYPICAL_OCTAVE,
    Candidates,
    choose_cheapest,
)
from streamkm.runtime.context import Runtime

T = TypeVar("T")

MOST_THREADS = 8  # Each has its own counts.
DAMPING = 0.5  # Both clusters at a border change their prices.
EDGES = np.append(0, 2.0 ** (np.arange(1, OCTAVES) - TYPICAL_OCTAVE))
WIDTHS = np.diff(EDGES)


class Margins:
    """Making one is collective, and gives each row the label of its cheapest candidate."""

    def __init__(
        self,
        parts: Sequence[T],
        rows_of: Callable[[T], Candidates],
        prices: Array,
        runtime: Runtime,
    ) -> None:
        k, threads = len(prices), min(runtime.pool.threads, max(len(parts), 1), MOST_THREADS)
        counts = np.zeros((threads, k + 1, 2, OCTAVES), np.int32)
        self.prices, padded = prices, np.append(prices, 0.0)

        def scan(thread: int) -> None:
            for part in parts[thread::threads]:
                choose_cheapest(rows_of(part), padded, counts[thread])

        runtime.pool.map(scan, range(threads))
        runtime.comm.allreduce(total := sum(counts[1:], counts[0])[:k])
        self._running = total.cumsum(axis=2, dtype=np.int64)
        self.sizes, self.joining = self._running[:, :, -1].T.copy()

    def errors(self, limits: SizeLimits) -> Array:
        """How many rows each cluster has too many or too few, at these prices."""
        return np.abs(self.sizes - limits.quotas(self.sizes, self.prices))

    def octaves(self, sides: Array | int, wanted: Array) -> tuple[Array, Array, Array]:
        """Where each cluster's margins reach so many or end, and how many lie below and within."""
        clusters = np.arange(len(wanted))
        running = self._running[clusters, sides]
        found = (running >= np.minimum(wanted, running[:, -2])[:, None]).argmax(axis=1)
        return found, running[clusters, found - 1] * (found > 0), running[clusters, found]

    def margin(self, sides: Array | int, wanted: Array, share: float) -> Array:
        """Below which each cluster has this share of the `wanted` rows, or of all that it has."""
        wanted = share * np.minimum(wanted, self._running[np.arange(len(wanted)), sides, -2])
        found, below, within = self.octaves(sides, wanted)
        return EDGES[found] + WIDTHS[found] * (wanted - below) / np.maximum(within - below, 1)

    def next_prices(self, sizes: Array, lower: float, upper: float, penalty: float = 0) -> Array:
        """A price is positive only to hold an upper limit, and negative only for a lower one.

        With a `penalty`, a price changes by at most that much for each row out of place.
        """

        def stepped(excess: Array) -> Array:
            step = self.margin(np.where(excess > 0, LEAVING, JOINING), np.abs(excess), DAMPING)
            if penalty:
                step = 1 / (
                    1 / np.where(step, step, np.inf) + 1 / (penalty * np.abs(excess) + 1e-30)
                )
            return self.prices + np.sign(excess) * step

        high, low = stepped(sizes - upper), stepped(sizes - lower)
        return np.where(high > 0, high, np.minimum(low, 0))
