"""A coded sample divided into clusters, and the sweeps that improve it on all threads and ranks."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from streamkm.core.arrays import Array, aligned
from streamkm.core.byte_sizes import MIB
from streamkm.core.distance import to_unit_length
from streamkm.data.coded_sample import CodedSample
from streamkm.kernels.search.arrays import (
    CENTER_STATS,
    CHANGES,
    EXTRA_COLUMNS,
    LANES,
    MASS,
    Clusters,
    SampleRows,
    SearchBuffers,
    Sweep,
)
from streamkm.kernels.search.moves import add_rows
from streamkm.kernels.search.neighbours import list_new_clusters
from streamkm.kernels.search.sweep import MOVE, PROPOSE, UPDATE, run_steps, summarize
from streamkm.kernels.threads import COUNTERS

CENTERS_AT_ONCE = 128
SUMS_AT_ONCE = 1 << 19  # In one reduction.
LABELS_AT_ONCE = 1 << 16
MOST_COPIES = 8  # Of the arrays for each cluster that threads fill apart.
WORTH_A_COPY = 16 * MIB  # Larger sums are added up again if they are needed, which is seldom.
WORTH_A_THREAD = 2e6  # Products, or about 50 µs. Less is done before a thread has woken.


class Snapshot(NamedTuple):
    labels: Array  # Of this rank's rows.
    neighbours: Array
    own_sums: Array | None = None  # If at hand; they follow from the labels.


class Partition:
    """Every method is collective, and its result is the same for any ranks, threads and memory."""

    choose_moves: Callable[[int], None] | None = None  # For a batch, from its listed choices.

    def __init__(self, sample: CodedSample, capacity: int, list_length: int, batches: int) -> None:
        self.sample, self.capacity, self._batches = sample, capacity, batches
        self._comm, self._pool, form = sample.runtime.comm, sample.runtime.pool, sample.form
        words = form.pitch + 1 if form.is_int8 else form.width
        own_sums = aligned((2, capacity, form.width + EXTRA_COLUMNS), np.float64)
        at_once = min(SUMS_AT_ONCE // own_sums.shape[2] + 1, capacity)
        self._clusters = clusters = Clusters(
            own_sums=own_sums,
            sums=own_sums if self._comm.size == 1 else np.zeros_like(own_sums[:, :at_once]),
            sizes=np.zeros(capacity),
            seen=np.zeros((2, capacity)),
            codes=aligned((3 * capacity + 8, words), np.int32),
            stats=np.zeros((3 * capacity, CENTER_STATS), np.float32),
            explained=np.zeros(capacity),
            gains=np.zeros(capacity),
            prices=np.zeros(capacity, np.float32),
            dropped=np.zeros(capacity, bool),
            neighbours=np.full((2, capacity, list_length), capacity - 1, np.int32),
            voted=np.zeros(capacity, np.int32),
            votes=np.zeros((capacity, list_length), np.int32),
        )
        self._buffers = [
            SearchBuffers(
                aligned((form.pitch + LANES, LANES), np.int32),
                np.zeros(CENTERS_AT_ONCE, np.int32),
                aligned((CENTERS_AT_ONCE, LANES), np.float32),
                aligned((3, form.width), np.float64),
                np.zeros(capacity * (batches + 2), np.int32),
                np.zeros((2, 8 * list_length), np.int32),
            )
            for _ in range(self._pool.threads)
        ]
        self.gains = clusters.gains
        self.explained = clusters.explained
        self.prices = clusters.prices
        self.neighbours, self.dropped = clusters.neighbours[0], clusters.dropped
        self.sizes, self._all = clusters.sizes, np.arange(capacity, dtype=np.int32)
        self._last = Sweep(0, batches, self.live(), self.live(), self._all, True)
        self._counters = aligned((COUNTERS,), np.int64)

    def live(self) -> Array:
        return self.sizes.nonzero()[0].astype(np.int32)

    def centers(self, k: int) -> Array:
        """The means of the clusters that have rows, among the normalized rows, repeated up to k."""
        sample, clusters = self.sample, np.resize(self.live(), k)
        centers = aligned((k, sample.rows.width), np.float64)
        step = SUMS_AT_ONCE // sample.form.width + 1
        for first in range(0, k, step):
            self._comm.allreduce(sums := self._clusters.own_sums[0, clusters[first : first + step]])
            means = sums[:, : sample.rows.width] / sums[:, sample.form.width + MASS, None]
            means = means / sample.unit + sample.origin
            centers[first : first + step] = (
                to_unit_length(means) if sample.form.spherical else means
            )
        return centers

    def loss(self) -> float:
        """Of the whole sample, in the units of its rows and weights, to about four digits."""
        sample = self.sample
        coded = math.fsum([sample.total_loss, -sample.noise, *(-self.explained).tolist()])
        return max(coded, 0) * sample.mean_weight / sample.unit**2

    def snapshot(self) -> Snapshot:
        sums, copy_of = self._clusters.own_sums, self.sample.runtime.scratch.copy_of
        kept = sums.copy() if sums.nbytes <= WORTH_A_COPY else None
        return Snapshot(copy_of(self.sample.labels)[:], copy_of(self.neighbours)[:], kept)

    def start(self) -> None:
        """With one cluster of all the rows that take part."""
        self.sample.labels[:], self.neighbours[:] = 2 * (self.capacity - 1), self.capacity - 1
        for part in self.sample.parts():
            part.labels[part.active] = 0
        self.restore(Snapshot(self.sample.labels, self.neighbours))

    def restore(self, snapshot: Snapshot) -> None:
        own_sums = self._clusters.own_sums
        self.sample.labels[:], self.neighbours[:] = snapshot.labels, snapshot.neighbours
        own_sums[:] = 0 if snapshot.own_sums is None else snapshot.own_sums
        for part in self.sample.parts() if snapshot.own_sums is None else ():
            labelled = np.flatnonzero(part.labels < 2 * (self.capacity - 1))
            self._add_rows(part, labelled, side=0)
            self._add_rows(part, np.flatnonzero(part.labels & 1), side=1)
        self._update(slice(None))

    def sweep(self, salt: int, updates_halves: bool) -> int:
        """Offer a move to each row that takes part. Returns how many changed their cluster."""
        sample = self.sample
        changes = np.add.reduce(self._clusters.seen[0])
        end = 3 * self._batches + 1
        live = self.live()
        own, listed = self._comm.share(len(live)), min(len(live), self.neighbours.shape[1])
        self._last = Sweep(
            salt, self._batches, live, live[own.start : own.stop], self._all, updates_halves
        )
        work = sample.share * len(sample.labels) * (sample.form.pitch + 16) * (listed + 16)
        if sample.is_whole and not self.choose_moves:
            self._run(sample.parts(), 0, end + 1, work)
        else:
            self._run(sample.parts(), 0, 0, work=0)
            for first in range(0, end - 1, 3):
                if self.choose_moves:
                    self._run(sample.parts(), first + PROPOSE, first + PROPOSE, work)
                    self.choose_moves(first // 3)
                start = MOVE if self.choose_moves else PROPOSE
                self._run(sample.parts(), first + start, first + MOVE, work)
                self._update_changed(first + UPDATE, work)
            self._comm.allreduce(self._clusters.votes[: live[-1] + 1])
            self._run([sample.no_rows], end, end + 1, work)
            self.neighbours[live] = sample.rows.all_parts(self.neighbours[self._last.renewed])
        return int(np.add.reduce(self._clusters.seen[0]) - changes) // 2

    def summary(self, unit: float) -> tuple[Array, Array]:
        """From the last sweep: the cost of dropping each cluster, and a seed for each half."""
        threads = self._threads_for(50 * self.sample.share * len(self.sample.labels))
        found = np.zeros((min(threads, MOST_COPIES), 3 * self.capacity), np.int64)
        for part in self.sample.parts():
            self._pool.map(partial(summarize, part, self._last, unit, found), range(len(found)))
        costs, seeds = found[:, : self.capacity].sum(axis=0), found[:, self.capacity :].max(axis=0)
        self._comm.allreduce(costs)
        self._comm.allreduce(seeds, maximum=True)
        return costs * unit, seeds

    def split(self, parents: Array, seeds: Array) -> None:
        """Make each parent's second half a cluster. Both start their own halves from `seeds`."""
        live, own_sums = self.live(), self._clusters.own_sums
        children = (self.sizes == 0).nonzero()[0][: len(parents)]
        renamed, twins = (np.arange(n * self.capacity, dtype=np.int32) for n in (2, 1))
        renamed[2 * parents + 1], twins[parents] = 2 * children, children
        self._rename(renamed)
        self.prices[children] = self.prices[parents]
        for first in range(0, len(parents), step := SUMS_AT_ONCE // own_sums.shape[2] + 1):
            part = parents[first : first + step]
            own_sums[0, children[first : first + step]] = own_sums[1, part]
            own_sums[0, part] -= own_sums[1, part]
        own_sums[1, parents] = 0
        both = np.concatenate([parents, children])
        self._seed(both, np.concatenate([seeds[2 * parents], seeds[2 * parents + 1]]))
        list_new_clusters(self._clusters, live, twins, self._buffers[0].counts)

    def reseed(self, clusters: Array, seeds: Array) -> None:
        """Start these clusters' halves anew."""
        renamed = np.arange(2 * self.capacity, dtype=np.int32)
        renamed[2 * clusters + 1] -= 1
        self._rename(renamed)
        self._clusters.own_sums[1, clusters] = 0
        self._seed(clusters, seeds.reshape(-1, 2)[clusters].max(axis=1))

    def close(self, clusters: Array) -> None:
        """In the next sweeps, rows must leave these clusters, and none may join them."""
        changed = np.concatenate([self._clusters.dropped.nonzero()[0], clusters])
        self._clusters.dropped[:] = False
        self._clusters.dropped[clusters] = True
        self._update(changed)

    def _seed(self, clusters: Array, seeds: Array) -> None:
        """Put one row into each cluster's second half, unless it has left the cluster."""
        for part in self.sample.parts():
            rows = (seeds & 0xFFFFFFFF) - part.first
            is_here = (seeds >> 32 > 0) & (rows >= 0) & (rows < len(part.labels))
            rows = rows[is_here][part.labels[rows[is_here]] == 2 * clusters[is_here]]
            part.labels[rows] |= 1
            self._add_rows(part, rows, side=1)
        self._update(clusters)

    def _rename(self, renamed: Array) -> None:
        labels = self.sample.labels
        parts = [labels[at : at + LABELS_AT_ONCE] for at in range(0, len(labels), LABELS_AT_ONCE)]
        self._pool.map(lambda part: renamed.take(part, out=part, mode="clip"), parts)

    def _threads_for(self, work: float) -> int:
        return max(min(int(work // WORTH_A_THREAD), self._pool.threads), 1)

    def _add_rows(self, part: SampleRows, rows: Array, side: int) -> None:
        threads = self._threads_for(16 * len(rows) * self.sample.form.width)
        given = part, self.sample.form, rows, self._clusters.own_sums[side], threads
        self._pool.map(partial(add_rows, *given), range(threads))

    def _update(self, clusters: Array | slice) -> None:
        self._clusters.seen[:, clusters] = np.nan
        self._last = self._last._replace(updates_halves=True)
        self._update_changed(3 * self._batches, work=32 * self._clusters.codes.size)

    def _update_changed(self, step: int, work: float) -> None:
        """Between ranks, only the sums that have changed are added up, a few at a time."""
        if self._comm.size == 1:
            self._run([self.sample.no_rows], step, step, work)
            return
        own_sums, sums, seen = self._clusters.own_sums, self._clusters.sums, self._clusters.seen
        sides = 1 + (self._last.updates_halves and step == 3 * self._batches)
        changes = own_sums[:sides, :, self.sample.form.width + CHANGES].cumsum(axis=0)
        self._comm.allreduce(changes)
        changed = self._all[(changes != seen[:sides]).any(axis=0)]
        for first in range(0, len(changed), sums.shape[1]):
            part = changed[first : first + sums.shape[1]]
            for side in range(sides):
                np.take(own_sums[side], part, 0, total := sums[side, : len(part)], "clip")
                self._comm.allreduce(total)
            self._last = self._last._replace(updated=part)
            self._run([self.sample.no_rows], step, step, work)

    def _run(self, parts: Iterable[SampleRows], first: int, last: int, work: float) -> None:
        buffers = self._buffers[: self._threads_for(work)]
        for rows in parts:
            self._counters.fill(0)
            given = rows, self._clusters, self.sample.form, self._last, first, last, len(buffers)
            self._pool.map(partial(run_steps, *given, self._counters), buffers)
