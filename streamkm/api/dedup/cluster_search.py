"""Comparing the rows of each cluster with each other. Each rank takes some whole clusters.

A row's place counts the rows by cluster, and within a cluster in the input's order.
"""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from tempfile import gettempdir
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamkm.api.run import Run
from streamkm.api.run_input import RunInput
from streamkm.core.arrays import Array
from streamkm.engines.cpu.earlier_rows import EarlierRows
from streamkm.jobs.cluster_sort import Batch, ClusterSort
from streamkm.runtime.thread_pool import ThreadPool
from streamkm.storage.columns.arrow_values import as_arrow, column_of

SMALL_CLUSTER = 4096  # Rows. One thread takes all of such a cluster.
LINEAR_COST = 2000  # Reading and sorting a row takes as long as comparing it with so many.
LONGEST_CHUNK = 1 << 15


class _Members(NamedTuple):
    """Some consecutive rows of one cluster."""

    cluster: int
    numbers: Array
    stored: Array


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
        self._alone = ThreadPool(1)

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
            size = self._width * self._dtype.itemsize * count // max(len(keys), 1)
            batches = sorter.sort(self._rows(is_wanted > 0, count), [keys], len(keys), size)
            large = chain.from_iterable(runtime.pool.stream(self._search_small, batches))
            self._search_large(large)

    def _label_sample(self, own: list[int]) -> Array:
        ends = self._run.sizes[own].cumsum()
        places = np.linspace(0, ends[-1:].sum(), min(ends[-1:].sum(), 1 << 14), endpoint=False)
        return np.array(own, np.int32)[np.searchsorted(ends, places, "right")]

    def _rows(self, is_wanted: Array, count: int) -> Iterator[pa.Table]:
        """Those of this rank's clusters, in the input's order. All ranks share the reading."""
        runtime, comm, table = self._runtime, self._runtime.comm, self._input.table

        def read(rows: range) -> list[pa.Table]:
            labels = self._run.output.read("labels", rows.start, rows.stop)
            owners = np.where(is_wanted[labels], self._edges.searchsorted(labels, "right") - 1, -1)
            runtime.progress.advance(len(rows))
            if not (ranks := np.unique(owners[owners >= 0])).size:
                return [None] * comm.size
            stored = self._input.as_fitted(table.read(rows.start, rows.stop))
            values = np.ascontiguousarray(stored, self._dtype)
            kind, content = pa.binary(values[0].nbytes), [None, pa.py_buffer(values)]
            columns = [as_arrow(labels), as_arrow(np.arange(rows.start, rows.stop))]
            columns.append(pa.Array.from_buffers(kind, len(rows), content))
            whole = pa.table(columns, ["label", "row", "values"])
            masks = {rank: owners == rank for rank in ranks.tolist()}
            parts = {r: whole if m.all() else whole.filter(as_arrow(m)) for r, m in masks.items()}
            return [*map(parts.get, range(comm.size))]

        runtime.progress.begin("sorting by cluster", self._run.count // comm.size)
        length = runtime.memory.block_rows(self._width * self._dtype.itemsize, 1)
        segments, step = (
            [*table.segments(range(self._run.count), length)],
            max(comm.allgather(runtime.pool.threads)),
        )
        for first in range(0, len(segments), step * comm.size):
            own = runtime.pool.map(read, segments[first + step * comm.rank :][:step])
            outgoing = [[parts[rank] for parts in own] for rank in range(comm.size)]
            yield from filter(None, chain.from_iterable(comm.alltoall(outgoing)))
        runtime.progress.begin("comparing rows", count)

    def _search_small(self, batch: Batch) -> list[_Members]:
        """Returns the rows of the other clusters."""
        labels = column_of(table := batch(), "label", np.int32)
        numbers, values = column_of(table, "row", np.int64), table["values"].chunks
        values = values[0] if len(values) == 1 else pa.concat_arrays(values)
        stored = np.frombuffer(
            values.buffers()[1], self._dtype, (values.offset + len(values)) * self._width
        )
        stored, large = stored.reshape(-1, self._width)[values.offset :], []
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(labels)) + 1, len(labels)]):
            members = _Members(int(labels[start]), numbers[start:stop], stored[start:stop])
            if stop - start == self._run.sizes[members.cluster] <= min(SMALL_CLUSTER, self._chunk):
                earlier = EarlierRows(members.stored, self._run.normalization, self._alone)
                self._store(self._places_of(members.cluster), earlier.finish(members.numbers))
            else:
                large.append(members)
        return large

    def _search_large(self, parts: Iterator[_Members]) -> None:
        """A chunk at a time, on all threads. Earlier chunks are in a file if they have to be."""
        runtime, cluster, step = self._runtime, -1, self._chunk
        for part in parts:
            if part.cluster != cluster:
                cluster, place, held = part.cluster, int(self.starts[part.cluster]), 0
                size = int(self._run.sizes[cluster])
                kept = runtime.scratch.zeros((size, self._width), self._dtype)
                kept_numbers = runtime.scratch.zeros(size, np.int64)
            for start in range(0, len(part.numbers), step):
                numbers, stored = (values[start : start + step] for values in part[1:])
                if self._pass.pending(places := slice(place, place + len(numbers))):
                    earlier = EarlierRows(stored, self._run.normalization, runtime.pool)
                    for at in range(0, held, step):
                        chunk = slice(at, min(at + step, held))
                        earlier.search(kept[chunk], kept_numbers[chunk])
                    self._store(places, earlier.finish(numbers))
                new = np.flatnonzero(self.squared[places] > 0)
                kept[held : held + len(new)], kept_numbers[held : held + len(new)] = (
                    stored[new],
                    numbers[new],
                )
                place, held = places.stop, held + len(new)

    def _store(self, places: slice, found: tuple[Array, Array]) -> None:
        for part in self._pass.pending(places):
            with self._pass.working(part):
                own = slice(part.start - places.start, part.stop - places.start)
                self.nearest[part], self.squared[part] = (values[own] for values in found)
        self._runtime.progress.advance(places.stop - places.start)

    def _places_of(self, cluster: int) -> slice:
        return slice(int(self.starts[cluster]), int(self.starts[cluster + 1]))
