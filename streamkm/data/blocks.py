"""One rank's rows as a stream of blocks, of which it keeps as many as the budget allows."""

import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from streamkm.core.arrays import TYPICAL_ROWS, TYPICAL_VALUES, Array
from streamkm.core.normalization import Normalization
from streamkm.core.sparse_rows import Rows, SparseRows, joined
from streamkm.data.picked_rows import PickedRows
from streamkm.data.read_ahead import reading_ahead
from streamkm.engines.interface import Block
from streamkm.runtime.context import Runtime
from streamkm.runtime.passes import UNSAVED, Pass, Passes, Totals
from streamkm.runtime.progress import Progress
from streamkm.runtime.scratch import ScratchArray
from streamkm.storage.arrays.array_table import ArrayTable
from streamkm.storage.arrays.stored_array import MemoryArray
from streamkm.storage.table import Table

T = TypeVar("T")

LEAST_PRODUCTS = 1 << 23  # Less work than this is not worth handing to another thread.


def block_length(table: Table, runtime: Runtime, count: int, k: int, top: int) -> int:
    """Rows a block: enough to hide Python's overhead, few enough to fit and to share evenly."""
    threads = runtime.pool.threads
    worthwhile = LEAST_PRODUCTS // ((k + 32) * ((int(table.row_entries) or table.shape[1]) + 16))
    even = -(-count // (4 * threads)) if threads > 1 else count
    return min(runtime.memory.block_rows(table.row_bytes, top), max(even, worthwhile, 256))


class BlockReader:
    """A `RowSource` over the rows `owned` of a table."""

    def __init__(
        self,
        table: Table,
        owned: range,
        runtime: Runtime,
        k: int,
        *,
        top: int = 1,
        keep_bytes: int = 0,
        revisited: bool = True,
        is_sample: bool = False,
        passes: Passes | None = None,
    ) -> None:
        """As many leading segments as fit in `keep_bytes` stay in memory between passes."""
        self.table, self.owned, self.runtime = table, owned, runtime
        self.count, self.width, self.dtype = len(owned), table.shape[1], table.dtype
        self.revisited, self.is_sample, self.is_sparse = revisited, is_sample, table.is_sparse
        self.passes = passes or Passes()

        length = block_length(table, runtime, self.count, k, top)
        self._segments = list(table.segments(owned, length))
        self._firsts, slices = [0], []
        for segment in map(self._local, range(len(self._segments))):
            # A segment that is decoded whole may make several blocks.
            starts = range(segment.start, segment.stop, length)
            slices += [slice(start, min(start + length, segment.stop)) for start in starts]
            self._firsts.append(len(slices))
        self.slices: Sequence[slice] = slices

        # An array of another type or order is copied as it is read, so keeping it costs memory.
        ends = (owned.start, min(owned.start + 2, owned.stop))
        self._in_memory = (
            table.resident
            and not table.is_sparse
            and np.may_share_memory(table.read(*ends), table.read(*ends))
        )
        kept_rows = (
            self.count if self._in_memory else min(keep_bytes // table.row_bytes, self.count)
        )
        runtime.memory.take(size := 0 if self._in_memory else kept_rows * table.row_bytes)
        weakref.finalize(self, runtime.memory.take, -size)
        self._keep = bisect_right(self._segments, owned.start + kept_rows, key=attrgetter("stop"))
        self._kept: dict[int, Rows] = {}
        self._room = kept_rows * (table.row_bytes + 16)  # Sparse rows may be longer than usual.
        self._backwards = False
        self._taken_early: tuple[Array, ScratchArray] | None = None

    @classmethod
    def over(
        cls, table: Table, runtime: Runtime, k: int, passes: Passes | None = None
    ) -> "BlockReader":
        """A sample that this rank has taken. Sparse blocks are kept while they fit."""
        own, room = range(table.shape[0]), runtime.memory.free // 3 * table.is_sparse
        return cls(table, own, runtime, k, keep_bytes=room, is_sample=True, passes=passes)

    @cached_property
    def numbers(self) -> range:
        """Of this rank's rows, among those of all ranks. Collective."""
        return _among_ranks(self.count, self.runtime)

    def resumable(
        self,
        name: Sequence[Any],
        per_row: Sequence[ScratchArray] = (),
        totals: Callable[[], Totals] = tuple,
    ) -> AbstractContextManager[Pass]:
        """See `Passes.resumable`."""
        return self.passes.resumable(name, self.numbers, per_row, totals)

    def map(
        self, work: Callable[[Block], T], rows: slice | None = None, resumable: Pass = UNSAVED
    ) -> list[T]:
        start, stop, _ = (rows or slice(None)).indices(self.count)
        self._taken_early = None
        first = bisect_right(self._segments, self.owned.start + start, key=attrgetter("stop"))
        last = bisect_left(self._segments, self.owned.start + stop, key=attrgetter("start"))
        # Going back and forth finds the end of the last pass still in the system's cache.
        step = -1 if self._backwards else 1
        turns = rows is None and self._keep < len(self._segments) and not self.table.decoded
        self._backwards = turns and not self._backwards
        order: Sequence[int] = range(first, last)[::step]
        if resumable.is_resumed:
            order = [number for number in order if resumable.pending(self._local(number))]
            self.runtime.progress.skip(self.count - sum(len(self._segments[n]) for n in order))
        # Decoding is work for the cores, so only plain reads are worth starting early.
        waits = not (self.table.decoded or self._in_memory) and len(order) > 1
        early = [number for number in order if number not in self._kept] if waits else []

        def visit(number: int) -> list[T]:
            stored = read(number)
            if number < self._keep and number not in self._kept and stored.nbytes <= self._room:
                self._room -= stored.nbytes
                self._kept[number] = stored
            results, base = [], self._local(number).start
            for block in range(self._firsts[number], self._firsts[number + 1]):
                wanted = slice(
                    max(self.slices[block].start, start), min(self.slices[block].stop, stop)
                )
                for part in resumable.pending(wanted) if wanted.start < wanted.stop else ():
                    with resumable.working(part):
                        values = stored[part.start - base : part.stop - base]
                        results.append(work(Block(block, part, values)))
            self.runtime.progress.advance(len(self._segments[number]))
            return results

        with reading_ahead(self._read, early, self.runtime.pool.threads + 2) as read:
            results = self.runtime.pool.map(visit, order)[::step]
        return [result for segment in results for result in segment]

    def typical_rows(self, normalization: Normalization) -> Array:
        """A few complete rows, normalized, or else a row of zeros."""
        if self.is_sparse:  # Its engine has no use for them.
            return np.zeros((1, self.width))
        numbers = {len(self._segments) * quarter // 4 for quarter in range(4) if self._segments}
        wanted = min(max(TYPICAL_VALUES // self.width, 1), TYPICAL_ROWS)
        picks = [
            rows[:: -(-len(rows) * len(numbers) // wanted)].copy()
            for rows in map(self._read, numbers)
        ]
        rows = normalization.apply(np.concatenate([*picks, np.empty((0, self.width))]))
        complete = rows[np.isfinite(rows).all(axis=1)]
        return complete if len(complete) else np.zeros((1, self.width))

    def map_and_take(self, work: Callable[[Block], object], indices: Array, current: Pass) -> None:
        """A pass that spares a `subset` of these indices its own, if that comes before the next."""
        taken = self.runtime.scratch.zeros((len(indices), self.width), self.dtype)

        def visit(block: Block) -> None:
            work(block)
            part = slice(*np.searchsorted(indices, [block.rows.start, block.rows.stop]))
            taken[part] = block.stored[indices[part] - block.rows.start]

        self.map(visit, resumable=current)
        self._taken_early = indices, taken

    @property
    def keeps_all(self) -> bool:
        return self._keep == len(self._segments)

    def subset(
        self, indices: Array | ScratchArray, name: Sequence[Any], k: int, passes: Passes | None
    ) -> "BlockReader":
        """The rows at ascending indices, counted from this rank's first row. Collective."""
        table: Table
        if self.is_sparse:  # Their size is unknown, so they are fetched only when they are needed.
            table = PickedRows(self.table, self.rows_at, indices, self._edges_among(indices))
        else:
            table = sample_table(self._take(indices, name))
        return BlockReader.over(table, self.runtime, k, passes)

    def rows_at(self, indices: Array) -> Rows:
        """The stored rows at a few ascending indices, counted from this rank's first row."""
        if not self.is_sparse:
            return self._take(indices)[:]
        edges = self._edges_among(indices)
        parts = [
            self._take_from(number, indices[edges[number] : edges[number + 1]])
            for number in np.flatnonzero(np.diff(edges)).tolist()
        ]
        return joined(parts or [SparseRows.of(np.empty((0, self.width), self.dtype))])

    def _take(self, indices: Array | ScratchArray, name: Sequence[Any] = ()) -> ScratchArray:
        """With a `name`, this is a pass that can resume, and collective."""
        if self._taken_early and np.array_equal(self._taken_early[0], indices[:]):
            taken, is_filled, self._taken_early = self._taken_early[1], True, None
        else:
            shape = (len(indices), self.width)
            taken, is_filled = self.runtime.scratch.zeros(shape, self.dtype), False
        edges = self._edges_among(indices)

        def copy(number: int) -> None:
            for part in current.pending(slice(edges[number], edges[number + 1])):
                with current.working(part):
                    if not is_filled:
                        taken[part] = self._take_from(number, indices[part])
                progress.advance(part.stop - part.start)

        passes, progress = (self.passes, self.runtime.progress) if name else (Passes(), Progress())
        progress.begin("sampling", len(indices))
        owned = _among_ranks(len(indices), self.runtime) if passes.may_save else range(0)
        with passes.resumable(name, owned, [taken]) as current:
            self.runtime.pool.map(copy, np.flatnonzero(np.diff(edges)).tolist())
        return taken

    def whole(self) -> ScratchArray:
        """All of this rank's stored rows, as one array."""
        if self._in_memory:
            return ScratchArray(self.table.read(self.owned.start, self.owned.stop))
        return self._take(np.arange(self.count))

    def _edges_among(self, indices: Array | ScratchArray) -> list[int]:
        starts = [*(segment.start - self.owned.start for segment in self._segments), self.count]
        return np.searchsorted(indices[:], starts).tolist()

    def _local(self, number: int) -> slice:
        segment = self._segments[number]
        return slice(segment.start - self.owned.start, segment.stop - self.owned.start)

    def _take_from(self, number: int, indices: Array) -> Rows:
        if number in self._kept:
            return self._kept[number][indices - self._local(number).start]
        return self.table.take(indices + self.owned.start)

    def _read(self, number: int) -> Rows:
        segment, kept = self._segments[number], self._kept.get(number)
        return self.table.read(segment.start, segment.stop) if kept is None else kept


def sample_table(stored: ScratchArray) -> Table:
    table = ArrayTable(MemoryArray(stored), "the sample", dict, {})
    table.resident = not stored.in_file
    return table


def _among_ranks(count: int, runtime: Runtime) -> range:
    first = sum(runtime.comm.allgather(count)[: runtime.comm.rank])
    return range(first, first + count)
