"""The result of an assignment, over all ranks."""

from functools import cached_property

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.exact_sums import rounded_value
from streamkm.engines.interface import ClusterSums
from streamkm.runtime.comm import Comm


class ClusterTotals:
    """The sums of rows stay on their ranks, and are added up only for clusters that have changed.

    Making one is collective. It lasts until the next assignment.
    """

    def __init__(self, own: ClusterSums, comm: Comm, is_measured: bool, stale: Array) -> None:
        self._own, self._comm = own, comm
        self.is_measured = is_measured  # Whether each row's distance was taken.
        weights = own.limbs[:, :, -1].ravel() if own.weighted else own.counts[:0]
        figures = np.concatenate([own.of_last_pass, own.counts, weights])
        comm.allreduce(figures)
        first, k = own.accumulators.size, len(own.counts)
        self._accumulators = figures[:first].reshape(2, -1)
        self.counts = figures[first + k : first + 2 * k]
        weights = figures[first + 2 * k :].reshape(k, -1)
        self.is_empty: Array = (
            np.count_nonzero(weights, axis=1) == 0 if own.weighted else self.counts == 0
        )
        # The clusters whose centers may not be their means. An update clears these marks.
        self.stale = np.logical_or(stale, figures[first : first + k], out=stale)

    @property
    def loss(self) -> float:
        """The weighted sum of squared distances, if the assignment measured them."""
        return rounded_value(self._accumulators[0])

    @cached_property
    def gain(self) -> float:
        """How much lower the loss is than if each row had kept its label."""
        return rounded_value(self._accumulators[1])

    def sums_of(self, clusters: Array) -> ClusterSums:
        """Collective. The result is the caller's to change."""
        sums = self._own.total_of(clusters, self._comm)
        sums.counts[:] = self.counts[clusters]
        return sums
