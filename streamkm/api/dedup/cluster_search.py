"""Comparing the rows of each cluster with each other. Each rank takes some whole clusters.

A row's place counts the rows by cluster, and within a cluster in the input's order.
"""

import math
from collections.abc import Iterator
from itertools import chain, groupby, pairwise, starmap
from operator import call
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamkm.api.run import Run
from streamkm.api.run_input import RunInput
from streamkm.core.arrays import Array
from streamkm.engines.cpu.earlier_rows import EarlierRows, compare_all_pairs
from streamkm.jobs.cluster_sort import ClusterSort
from streamkm.runtime.thread_pool import ThreadPool
from streamkm.storage.columns.arrow_values import as_arrow, column_of, values_of

SMALL_CLUSTER = 4096  # Rows. One thread takes all of such a cluster.
WORTH_CODES = 6_000_000  # Rows² × columns. Fewer are compared before codes could be set up.
LINEAR_COST = 2000  # Reading and sorting a row takes as long as comparing it with so many.
LONGEST_CHUNK = 1 << 15


class _Members(NamedTuple):
    """Some consecutive rows of one cluster, or all those of some tiny clusters."""

    labels: Array
    numbers: Array
    values: pa.ChunkedArray | None  # None if they are still in the input.


class ClusterSearch:
    """Fills `nearest` and `squared`, by place from this rank's first; see `EarlierRows`."""

    def __init__(self, run: Run, found: RunInput) -> None:
        self._run, self._input, self._runtime = run, found, found.job.runtime
        comm, scratch, sizes = self._runtime.comm, self._runtime.scratch, run.sizes
        costs = np.append(0, np.cumsum(sizes * (sizes + float(LINEAR_COST))))
        self._edges = np.searchsorted(costs, np.linspace(0, costs[-1], comm.size + 1))
        self.clusters = range(*self._edges[comm.rank : comm.rank + 2])
        ends = np.append(0, sizes.cumsum())
        self._places = range(ends[self.clusters.start], ends[self.clusters.stop])
        self.starts = ends - self._places.start
        self.nearest = scratch.zeros(len(self._places), np.int64)
        self.squared = scratch.zeros(len(self._places), np.float64)
        self._dtype, self._width = found.fitted_type, found.table.shape[1]
        self._chunk = min(self._runtime.memory.batch_bytes // (8 * self._width) + 1, LONGEST_CHUNK)
        self._small = min(SMALL_CLUSTER, self._chunk)
        self._tiny = min(math.isqrt(WORTH_CODES // (self._width + 40)), self._small)
        self._alone = ThreadPool(1)
        # Of one array in memory, only the rows' numbers need sorting.
        self._is_at_hand = found.table.resident and not any(found.table.segment_starts)

    def search(self) -> None:
        """Collective."""
        job, runtime = self._input.job, self._runtime
        per_row = [self.nearest, self.squared]
        with job.passes.resumable(["duplicates"], self._places, per_row) as self._pass:
            filled = (at for at in self.clusters if self._run.sizes[at])
            own = [at for at in filled if self._pass.pending(self._places_of(at))]
            is_wanted = np.zeros(len(self._run.sizes) + 1, np.int64)  # The last is for −1.
            is_wanted[own] = 1
            keys = pa.table([as_arrow(self._label_sample(own))], ["label"])
            runtime.comm.allreduce(is_wanted)
            sorter = ClusterSort(runtime, job.target.folder or Path(gettempdir()), "label", None)
            count = int(self._run.sizes[own].sum())
            row_bytes = 12 + self._width * self._dtype.itemsize * (not self._is_at_hand)
            size = row_bytes * count // max(len(keys), 1)
            batches = sorter.sort(self._rows(is_wanted > 0, count), [keys], len(keys), size)
            groups = chain.from_iterable(map(self._groups, runtime.pool.stream(call, batches)))
            large = runtime.pool.stream(self._search_small, groups)
            self._search_large(chain.from_iterable(large))

    def _label_sample(self, own: list[int]) -> Array:
        ends = self._run.sizes[own].cumsum()
        places = np.linspace(0, ends[-1:].sum(), min(ends[-1:].sum(), 1 << 14), endpoint=False)
        return np.array(own, np.int32)[np.searchsorted(ends, places, "right")]

    def _rows(self, is_wanted: Array, count: int) -> Iterator[pa.Table]:
        """Those of this rank's clusters, in the input's order. All ranks share the reading."""
        runtime, comm, table = self._runtime, self._runtime.comm, self._input.table
        owner_of = self._edges.searchsorted(np.arange(len(is_wanted)), "right") - 1
        owner_of[~is_wanted] = -1

        def read(rows: range) -> list[pa.Table]:
            labels = self._run.output.read("labels", rows.start, rows.stop)
            owners = owner_of.take(labels)
            runtime.progress.advance(len(rows))
            if not (ranks := np.flatnonzero(np.bincount(owners + 1)[1:])).size:
                return [None] * comm.size
            columns = {"label": as_arrow(labels), "row": as_arrow(np.arange(rows.start, rows.stop))}
            if not self._is_at_hand:
                stored = self._input.as_fitted(table.read(rows.start, rows.stop))
                values = np.ascontiguousarray(stored, self._dtype)
                kind, content = pa.binary(values[0].nbytes), [None, pa.py_buffer(values)]
                columns["values"] = pa.Array.from_buffers(kind, len(rows), content)
            whole = pa.table(columns)
            masks = {rank: owners == rank for rank in ranks.tolist()}
            parts = {r: whole if m.all() else whole.filter(as_arrow(m)) for r, m in masks.items()}
            return [*map(parts.get, range(comm.size))]

        runtime.progress.begin("sorting by cluster", self._run.count // comm.size)
        length = runtime.memory.block_rows(self._width * self._dtype.itemsize, 1)
        segments = [*table.segments(range(self._run.count), length)]
        step = max(comm.allgather(runtime.pool.threads))
        for first in range(0, len(segments), step * comm.size):
            own = runtime.pool.map(read, segments[first + step * comm.rank :][:step])
            outgoing = [[parts[rank] for parts in own] for rank in range(comm.size)]
            yield from filter(None, chain.from_iterable(comm.alltoall(outgoing)))
        runtime.progress.begin("comparing rows", count)

    def _groups(self, table: pa.Table) -> Iterator[list[_Members]]:
        """A sorted table's rows, in groups that are each worth a thread."""
        labels, numbers = column_of(table, "label", np.int32), column_of(table, "row", np.int64)
        values = table["values"] if "values" in table.schema.names else None
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        clusters, counts = labels[starts], np.diff(starts, append=len(labels))
        is_tiny = (counts == self._run.sizes[clusters]) & (counts <= self._tiny)
        follows = (np.diff(self.starts[clusters]) == counts[:-1]) & ~np.diff(
            starts // self._small
        ).astype(bool)
        cuts = [0, *starts[1:][~(is_tiny[1:] & is_tiny[:-1] & follows)].tolist(), len(labels)]
        for _, group in groupby(
            starmap(slice, pairwise(cuts)), lambda own: own.start // self._small
        ):
            yield [_Members(labels[own], numbers[own], values and values[own]) for own in group]

    def _search_small(self, group: list[_Members]) -> list[_Members]:
        """Returns the rows of the other clusters."""
        large, normalization = [], self._run.normalization
        for members in group:
            labels, numbers, _ = members
            size, start = self._run.sizes[labels[0]], int(self.starts[labels[0]])
            if not size <= min(len(numbers), self._small):
                large.append(members)
                continue
            stored = self._stored(members)
            if size <= self._tiny:
                found = compare_all_pairs(stored, normalization, numbers, labels)
            else:
                found = EarlierRows(stored, normalization, self._alone).finish(numbers)
            self._store(slice(start, start + len(numbers)), found)
        return large

    def _search_large(self, parts: Iterator[_Members]) -> None:
        """A chunk at a time, on all threads. Earlier chunks are in a file if they have to be."""
        runtime, cluster, step = self._runtime, -1, self._chunk
        for part in parts:
            if part.labels[0] != cluster:
                cluster = int(part.labels[0])
                place, held = int(self.starts[cluster]), 0
                size = int(self._run.sizes[cluster])
                kept = runtime.scratch.zeros((size, self._width), self._dtype)
                kept_numbers = runtime.scratch.zeros(size, np.int64)
            for start in range(0, len(part.numbers), step):
                own = slice(start, start + step)
                numbers, stored = part.numbers[own], self._stored(part, own)
                if self._pass.pending(places := slice(place, place + len(numbers))):
                    earlier = EarlierRows(stored, self._run.normalization, runtime.pool)
                    for at in range(0, held, step):
                        chunk = slice(at, min(at + step, held))
                        earlier.search(kept[chunk], kept_numbers[chunk])
                    self._store(places, earlier.finish(numbers))
                new = np.flatnonzero(self.squared[places] > 0)
                added = slice(held, held + len(new))
                kept[added], kept_numbers[added] = stored[new], numbers[new]
                place, held = places.stop, added.stop

    def _stored(self, members: _Members, own: slice = slice(None)) -> Array:
        if members.values is None:
            ascending = np.sort(numbers := members.numbers[own])
            rows = self._input.as_fitted(self._input.table.take(ascending))
            return rows if (ascending == numbers).all() else rows[ascending.searchsorted(numbers)]
        chunks = members.values[own].chunks
        values = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
        return values_of(values, np.dtype((self._dtype, (self._width,))))

    def _store(self, places: slice, found: tuple[Array, Array]) -> None:
        for part in self._pass.pending(places):
            with self._pass.working(part):
                own = slice(part.start - places.start, part.stop - places.start)
                self.nearest[part], self.squared[part] = (values[own] for values in found)
        self._runtime.progress.advance(places.stop - places.start)

    def _places_of(self, cluster: int) -> slice:
        return slice(int(self.starts[cluster]), int(self.starts[cluster + 1]))
