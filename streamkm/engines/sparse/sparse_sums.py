"""Exact sums of sparse rows, which hold only the columns that a cluster has."""

import threading
from collections.abc import Iterator

import numpy as np

from streamkm.core.arrays import Array, stable_order
from streamkm.core.exact_sums import FixedPoint
from streamkm.core.sparse_rows import SparseRows, joined
from streamkm.engines.interface import ClusterSums
from streamkm.kernels.sparse.distance import Entries, entries_of
from streamkm.kernels.sparse.sums import add_up
from streamkm.runtime.comm import Comm

GROUPS = 16  # Of clusters. One is added up at a time, so that little memory is needed twice.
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
    """The buffer has the counts, the weights and the loss, and `groups` the rest."""

    def __init__(self, k: int, width: int, fixed_point: FixedPoint, weighted: bool) -> None:
        super().__init__(k, 0, fixed_point, weighted)
        self.width, self._edges = width, [*range(0, k, -(-k // GROUPS)), k]
        self.groups = [
            SumGroup(range(start, stop), width, len(fixed_point.exponents))
            for start, stop in zip(self._edges, self._edges[1:], strict=False)
        ]
        self.lock = threading.Lock()  # Of the buffer.

    def move(
        self, rows: SparseRows, which: Array, labels: Array, weights: Array, sign: int
    ) -> None:
        """Add the listed rows to their clusters, or with `sign` −1 take them out."""
        order = stable_order(labels)[np.count_nonzero(labels < 0) :]
        which, labels, weights = which[order], labels[order], weights[order]
        for group, part in self._parts(labels):
            own = rows[which[part]]
            terms = own.values * own.spread(weights[part]) if self.weighted else own.values
            limbs = self.fixed_point.split(terms[:, None])[:, :, 0]
            group.add(labels[part], own.with_values(limbs if sign > 0 else -limbs))
        with self.lock:
            self.add(labels, np.empty((len(labels), 0)), weights, sign)

    def total_of(self, clusters: Array, comm: Comm) -> ClusterSums:
        total = ClusterSums(len(clusters), self.width, self.fixed_point, self.weighted)
        parts = (g.sums()[clusters[part] - g.clusters[0]] for g, part in self._parts(clusters))
        for rows, weights in comm.allgather((joined([*parts]), self.limbs[clusters])):
            total.limbs[rows.numbers, :, rows.columns] += rows.values
            total.limbs[:, :, total.limbs.shape[2] - self.weighted :] += weights
        return total

    def _parts(self, labels: Array) -> Iterator[tuple[SumGroup, slice]]:
        """Of ascending labels."""
        ends = labels.searchsorted(self._edges).tolist()
        for group, start, stop in zip(self.groups, ends, ends[1:], strict=False):
            if start < stop:
                yield group, slice(start, stop)
