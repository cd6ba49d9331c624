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
from streamkm.base.sizes import KIB, MIB
from streamkm.base.table import Table
from streamkm.data.read_ahead import reading_ahead
from streamkm.storage.objects import open_object

T = TypeVar("T")

BLOCK_BYTES = 8 * MIB
BLOCK_ROWS = 1 << 17
WORK_PER_ROW = 64  # Bytes of temporary arrays, at most, for each row of a block in hand.
LEAST_PRODUCTS = 1 << 23  # Less work than this is not worth handing to another thread.
PROBE_ROWS = 64


def block_length(table: Table, runtime: Runtime, count: int, k: int, top: int) -> int:
    """Rows a block: enough to hide Python's overhead, few enough to fit and to share evenly."""
    threads = runtime.workers.threads
    size = min(BLOCK_BYTES, max(runtime.memory // (12 * threads), 64 * KIB))
    fitting = min(size // (table.row_bytes + WORK_PER_ROW * top), BLOCK_ROWS)
    worthwhile = LEAST_PRODUCTS // ((k + 32) * (table.shape[1] + 16))
    even = -(-count // (4 * threads)) if threads > 1 else count
    return max(min(fitting, max(even, worthwhile, 256)), 1)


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
        self._runtime = runtime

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
        self.cache_bytes = 0 if self._in_memory else self.count * table.row_bytes
        self._depth = self.threads + 2
        largest = max(map(len, self._pieces), default=0)
        self._in_hand = largest * (
            (self.threads + self._depth) * table.row_bytes + self.threads * WORK_PER_ROW
        )
        self._kept: dict[int, Array] = {}
        self._keep, self._backwards = 0, False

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
        keep = self._pieces_to_keep()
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

    def forget(self) -> None:
        """The last pass is over, so the memory of the kept rows is free for other uses."""
        self._kept.clear()

    def probe(self) -> Array:
        """A few complete rows, normalized, or else a row of zeros."""
        numbers = {len(self._pieces) * quarter // 4 for quarter in range(4) if self._pieces}
        picks = [
            rows[:: -(-len(rows) * len(numbers) // PROBE_ROWS)] for rows in map(self._read, numbers)
        ]
        rows = self.normalization.apply(np.concatenate([*picks, np.empty((0, self.width))]))
        complete = rows[np.isfinite(rows).all(axis=1)]
        return complete if len(complete) else np.zeros((1, self.width))

    def take(self, indices: Array) -> Array:
        """The stored rows at ascending indices, counted from this rank's first row."""
        taken = self.scratch.array(len(indices) * self.width, self.table.dtype)
        taken, indices = taken.reshape(-1, self.width), indices + self.owned.start
        edges = np.searchsorted(
            indices, [*(piece.start for piece in self._pieces), self.owned.stop]
        )
        self._pieces_to_keep()

        def copy(number: int) -> None:
            part = slice(edges[number], edges[number + 1])
            if number in self._kept:
                taken[part] = self._kept[number][indices[part] - self._pieces[number].start]
            else:
                taken[part] = self.table.take(indices[part])
            self.scratch.release(taken[part])

        self._runtime.workers.map(copy, np.flatnonzero(np.diff(edges)).tolist())
        return taken

    def whole(self) -> Array:
        """All of this rank's stored rows, as one array."""
        if self._in_memory:
            return self.table.read(self.owned.start, self.owned.stop)
        return self.take(np.arange(self.count))

    def _pieces_to_keep(self) -> int:
        """How many leading pieces fit in the memory that is free now. Drops any others."""
        room = self.scratch.free - self._in_hand
        keep = len(self._pieces) if self.revisited else 0
        if keep and self.cache_bytes > room and not self._in_memory:
            last = self.owned.start + room // self.table.row_bytes
            keep = bisect_right(self._pieces, last, key=attrgetter("stop"))
        for number in range(keep, self._keep):
            self._kept.pop(number, None)
        self._keep = keep
        return keep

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
