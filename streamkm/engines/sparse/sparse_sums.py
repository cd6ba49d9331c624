"""Exact sums of sparse rows, which hold only the columns that a cluster has."""

import threading
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamkm.core.arrays import Array, as_slice, stable_order
from streamkm.core.exact_sums import FixedPoint
from streamkm.core.sparse_rows import SparseRows, joined, starts_of
from streamkm.engines.interface import ClusterSums
from streamkm.kernels.sparse.distance import Entries, entries_of
from streamkm.kernels.sparse.sums import add_up, split_into_limbs, take_sparse_means
from streamkm.runtime.comm import Comm

LEAST_PENDING = 1 << 14  # Entries.


class SumGroup:
    """The sums of a range of clusters, as rows of limbs. Any thread may add."""

    def __init__(self, clusters: range, width: int, limbs: int) -> None:
        self.clusters, self._lock = np.array(clusters), threading.Lock()
        starts, columns = np.zeros(len(clusters) + 1, np.int64), np.empty(0, np.int32)
        self._sums = SparseRows(starts, columns, np.empty((0, limbs), np.int64), width)
        self._pending: list[tuple[Array, SparseRows]] = []

    def add(self, labels: Array, rows: SparseRows) -> None:
        with self._lock:
            self._pending.append((labels, rows))
            entries = sum(len(rows.columns) for _, rows in self._pending)
            if entries > len(self._sums.columns) + LEAST_PENDING:
                self.sums()

    def add_sums(self, sums: SparseRows) -> None:
        """One row for each cluster."""
        if len(self._sums.columns):
            self._pending.append((self.clusters, sums))
        else:
            self._sums = sums

    def sums(self) -> SparseRows:
        """They are never changed in place."""
        if self._pending:
            self._sums, self._pending = self._with(self._pending), []
        return self._sums

    def since(self, before: SparseRows) -> SparseRows:
        return self._with([*self._pending, (self.clusters, before.with_values(-before.values))])

    def _with(self, more: list[tuple[Array, SparseRows]]) -> SparseRows:
        labels, parts = zip((self.clusters, self._sums), *more, strict=True)
        owners, rows = np.concatenate(labels), joined(parts)
        order = stable_order(owners)
        ends = np.append(0, owners[order].searchsorted(self.clusters, "right"))
        new = Entries(np.zeros_like(ends), np.empty_like(rows.columns), np.empty_like(rows.values))
        add_up(entries_of(rows), order, ends, np.empty(rows.width, np.int32), new)
        used = slice(new.starts[-1])
        return SparseRows(new.starts, new.columns[used].copy(), new.values[used].copy(), rows.width)


class SparseSums(ClusterSums):
    """The buffer has the counts, the weights and the loss, and `groups` of clusters the rest.

    Each group has its own lock and is added up alone, so that little memory is needed twice.
    """

    def __init__(
        self, k: int, width: int, fixed_point: FixedPoint, weighted: bool, groups: int
    ) -> None:
        super().__init__(k, 0, fixed_point, weighted)
        self.width, self._edges = width, [*range(0, k, -(-k // groups)), k]
        limbs = len(fixed_point.exponents)
        self.groups = [SumGroup(range(*ends), width, limbs) for ends in pairwise(self._edges)]
        self.lock = threading.Lock()  # Of the buffer.

    def add(self, labels: Array, rows: Array, weights: Array | float, sign: int = 1) -> None:
        weights = np.broadcast_to(weights, len(rows))
        self.move(SparseRows.of(rows), np.arange(len(rows)), labels, weights, sign)
        for group in self.groups:
            group.sums()

    def move(
        self, rows: SparseRows, which: Array, labels: Array, weights: Array, sign: int
    ) -> None:
        """Add the listed rows to their clusters, or with `sign` −1 take them out."""
        order = stable_order(labels)[np.count_nonzero(labels < 0) :]
        which, labels, weights = which[order], labels[order], weights[order]
        rounders, entries = self.fixed_point.rounders, entries_of(rows)
        lengths = rows.starts[which + 1] - rows.starts[which]
        for group, part in self._parts(labels):
            count = (starts := starts_of(lengths[part]))[-1]
            split = starts, np.empty(count, np.int32), np.empty((count, len(rounders)), np.int64)
            split_into_limbs(entries, which[part], weights[part], rounders, sign, Entries(*split))
            group.add(labels[part], SparseRows(*split, rows.width))
        with self.lock:
            super().add(labels, np.empty((len(labels), 0)), weights, sign)

    def total_of(self, clusters: Array, comm: Comm) -> ClusterSums:
        total = SparseSums(len(clusters), self.width, self.fixed_point, self.weighted, groups=1)
        own = []
        for group, part in self._parts(clusters):
            own.append(group.sums()[as_slice(clusters[part] - group.clusters[0])])
        for rows, weights in comm.allgather((joined(own), self.limbs[clusters])):
            total.groups[0].add_sums(rows)
            total.limbs += weights
        total.groups[0].sums()
        return total

    def means(self, part: slice, centers: Array, means: Array) -> Array:
        (group,), figures = self.groups, np.empty((2, len(means) + 8))
        limbs = np.zeros((*self.limbs[part].shape[:2], 8 + self.weighted), np.int64)
        limbs[:, :, 8:] = self.limbs[part]
        sums = entries_of(group.sums()[part]), limbs, self.counts[part], self.fixed_point.units
        take_sparse_means(*sums, np.require(centers, requirements=["C", "W"]), means, figures)
        return figures[:, : len(means)]

    def _parts(self, labels: Array) -> Iterator[tuple[SumGroup, slice]]:
        """Of ascending labels."""
        ends = labels.searchsorted(self._edges).tolist()
        for group, start, stop in zip(self.groups, ends, ends[1:], strict=False):
            if start < stop:
                yield group, slice(start, stop)
