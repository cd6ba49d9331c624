"""One rank's rows as a stream of blocks, of which it keeps as many as the budget allows."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TypeVar

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Block, Scratch
from streamkm.base.normalization import Normalization
from streamkm.base.runtime import Runtime
from streamkm.base.table import Table
from streamkm.data.read_ahead import reading_ahead
from streamkm.storage.objects import open_object

T = TypeVar("T")

LEAST_PRODUCTS = 1 << 23  # Less work than this is not worth handing to another thread.
PROBE_ROWS, PROBE_VALUES = 64, 1 << 18


def block_length(table: Table, runtime: Runtime, count: int, k: int, top: int) -> int:
    """Rows a block: enough to hide Python's overhead, few enough to fit and to share evenly."""
    threads = runtime.workers.threads
    worthwhile = LEAST_PRODUCTS // ((k + 32) * (table.shape[1] + 16))
    even = -(-count // (4 * threads)) if threads > 1 else count
    return min(runtime.memory.block_rows(table.row_bytes, top), max(even, worthwhile, 256))


class Blocks:
    """A `RowSource` over the rows `owned` of a table."""

    def __init__(
        self,
        table: Table,
        owned: range,
        runtime: Runtime,
        scratch: Scratch,
        k: int,
        revisited: bool = True,
        top: int = 1,
    ) -> None:
        self.table, self.owned, self.scratch, self.revisited = table, owned, scratch, revisited
        self.count, self.width, self.threads = len(owned), table.shape[1], runtime.workers.threads
        self.dtype, self.is_sample, self.normalization = table.dtype, False, Normalization()
        self.weighted, self.weights = False, np.empty(0)
        self._runtime, self.memory = runtime, runtime.memory

        length = block_length(table, runtime, self.count, k, top)
        self._pieces = list(table.spans(owned, length))
        self._firsts, spans = [0], []
        for piece in map(self._local, range(len(self._pieces))):
            # A piece that is decoded whole may make several blocks.
            starts = range(piece.start, piece.stop, length)
            spans += [slice(start, min(start + length, piece.stop)) for start in starts]
            self._firsts.append(len(spans))
        self.spans: Sequence[slice] = spans

        # An array of another type or order is copied as it is read, so keeping it costs memory.
        ends = (owned.start, min(owned.start + 2, owned.stop))
        self._in_memory = table.resident and np.may_share_memory(
            table.read(*ends), table.read(*ends)
        )
        self._depth = self.threads + 2
        self._kept: dict[int, Array] = {}
        self._keep, self._kept_bytes = len(self._pieces) * self._in_memory, 0
        self._backwards = False

    def keep(self, size: int) -> None:
        """From now on, keep as many leading pieces as fit in `size` bytes."""
        if not self._in_memory:
            rows = min(size // self.table.row_bytes, self.count)
            self._keep = bisect_right(self._pieces, self.owned.start + rows, key=attrgetter("stop"))
            self._kept = {at: stored for at, stored in self._kept.items() if at < self._keep}
            self.memory.take(rows * self.table.row_bytes - self._kept_bytes)
            self._kept_bytes = rows * self.table.row_bytes

    @classmethod
    def over(cls, stored: Array, runtime: Runtime, scratch: Scratch, k: int) -> "Blocks":
        """Rows that this rank has taken from a table."""
        blocks = cls(open_object(stored, runtime.io), range(len(stored)), runtime, scratch, k)
        blocks.is_sample = True
        return blocks

    def map(self, work: Callable[[Block], T], rows: slice | None = None) -> list[T]:
        start, stop, _ = (rows or slice(None)).indices(self.count)
        first = bisect_right(self._pieces, self.owned.start + start, key=attrgetter("stop"))
        last = bisect_left(self._pieces, self.owned.start + stop, key=attrgetter("start"))
        keep = self._keep
        # Going back and forth finds the end of the last pass still in the system's cache.
        step = -1 if self._backwards else 1
        turns = rows is None and keep < len(self._pieces) and not self.table.decoded
        self._backwards = turns and not self._backwards
        order = range(first, last)[::step]
        # Decoding is work for the cores, so only plain reads are worth starting early.
        waits = not (self.table.decoded or self._in_memory) and len(order) > 1
        early = [number for number in order if number not in self._kept] if waits else []

        def visit(number: int) -> list[T]:
            stored = read(number)
            if number < keep:
                self._kept[number] = stored
            blocks = self._blocks(number, stored)
            results = [work(block) for block in blocks if start <= block.rows.start < stop]
            self.scratch.release(stored, self.weights[self._local(number)])
            self._runtime.progress.advance(len(self._pieces[number]))
            return results

        with reading_ahead(self._read, early, self._depth) as read:
            results = self._runtime.workers.map(visit, order)[::step]
        return [result for piece in results for result in piece]

    def skip(self, rows: slice) -> None:
        self._runtime.progress.advance(rows.stop - rows.start)

    def probe(self) -> Array:
        """A few complete rows, normalized, or else a row of zeros."""
        numbers = {len(self._pieces) * quarter // 4 for quarter in range(4) if self._pieces}
        wanted = min(max(PROBE_VALUES // self.width, 1), PROBE_ROWS)
        picks = [
            rows[:: -(-len(rows) * len(numbers) // wanted)].copy()
            for rows in map(self._read, numbers)
        ]
        rows = self.normalization.apply(np.concatenate([*picks, np.empty((0, self.width))]))
        complete = rows[np.isfinite(rows).all(axis=1)]
        return complete if len(complete) else np.zeros((1, self.width))

    def take(self, indices: Array) -> Array:
        """The stored rows at ascending indices, counted from this rank's first row."""
        taken = self.scratch.array(len(indices) * self.width, self.table.dtype)
        taken = taken.reshape(-1, self.width)
        starts = [*(piece.start - self.owned.start for piece in self._pieces), self.count]
        edges = np.searchsorted(indices, starts)

        def copy(number: int) -> None:
            part = slice(edges[number], edges[number + 1])
            if number in self._kept:
                taken[part] = self._kept[number][indices[part] - starts[number]]
            else:
                taken[part] = self.table.take(indices[part] + self.owned.start)
            self.scratch.release(taken[part], indices[part])

        self._runtime.workers.map(copy, np.flatnonzero(np.diff(edges)).tolist())
        return taken

    def whole(self) -> Array:
        """All of this rank's stored rows, as one array."""
        if self._in_memory:
            return self.table.read(self.owned.start, self.owned.stop)
        return self.take(np.arange(self.count))

    def _local(self, number: int) -> slice:
        piece = self._pieces[number]
        return slice(piece.start - self.owned.start, piece.stop - self.owned.start)

    def _read(self, number: int) -> Array:
        piece, kept = self._pieces[number], self._kept.get(number)
        return self.table.read(piece.start, piece.stop) if kept is None else kept

    def _blocks(self, number: int, stored: Array) -> list[Block]:
        numbers = range(self._firsts[number], self._firsts[number + 1])
        base = self.spans[numbers[0]].start
        return [
            Block(n, self.spans[n], stored[self.spans[n].start - base : self.spans[n].stop - base])
            for n in numbers
        ]
