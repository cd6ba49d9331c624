"""What of a rank's rows stays on the GPU, and how the rest gets there, a slab at a time."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch

from streamkm.base.arrays import Array
from streamkm.base.engine import Block, RowSource
from streamkm.base.sizes import GIB
from streamkm.engines.cuda.batch import pitch_for
from streamkm.engines.cuda.gpu import Gpu, torch_type

WORK_PER_ROW = 112  # Bytes of figures, labels, distances and lists.
SCREENING_PER_ROW = 48  # Of figures, and of what it takes to list the rows that may move.
LARGEST_SLAB = GIB // 2


class Slab(NamedTuple):
    """Whole blocks end to end: all their rows, or those at the ascending indices `chosen`."""

    rows: slice
    chosen: Array | None = None

    @property
    def picked(self) -> slice | Array:
        return self.rows if self.chosen is None else self.chosen

    @property
    def size(self) -> int:
        return self.place(self.rows.stop)

    def place(self, row: int) -> int:
        """How many of the slab's rows come before this one."""
        return row - self.rows.start if self.chosen is None else int(self.chosen.searchsorted(row))

    def part(self, rows: slice) -> "Slab":
        if self.chosen is None:
            return Slab(rows)
        return Slab(rows, self.chosen[self.place(rows.start) : self.place(rows.stop)])

    def cut(self, spans: Sequence[slice], size: int) -> Iterator["Slab"]:
        """Parts that each have at most `size` rows, or a single block."""
        first, last = (
            bisect_left(spans, row, key=attrgetter("start"))
            for row in (self.rows.start, self.rows.stop)
        )
        start, passed = self.rows.start, 0
        for span in spans[first:last]:
            if self.place(span.stop) - passed > size and span.start > start:
                yield self.part(slice(start, span.start))
                start, passed = span.start, self.place(span.start)
        if start < self.rows.stop:
            yield self.part(slice(start, self.rows.stop))


class Plan(NamedTuple):
    resident: bool  # True if the rows stay, as one slab.
    slab_rows: int
    coded: int  # How many leading rows keep their codes.


def longest_block(rows: RowSource) -> int:
    return max((span.stop - span.start for span in rows.spans), default=0)


def bytes_in_hand(rows: RowSource) -> int:
    """For each row that is being worked on."""
    return rows.width * rows.dtype.itemsize + 2 * pitch_for(rows.width) + WORK_PER_ROW


def make_plan(rows: RowSource, room: int) -> Plan:
    """A slab has a fixed cost, so two large ones come first: one on its way, and one at work."""
    whole = bytes_in_hand(rows)
    if rows.count * whole <= room:
        return Plan(True, rows.count, rows.count)
    slab_rows = min(room // 4, LARGEST_SLAB) // whole
    room -= 2 * whole * slab_rows
    fitting = room // (2 * pitch_for(rows.width) + SCREENING_PER_ROW)
    coded = max((span.stop for span in rows.spans if span.stop <= fitting), default=0)
    return Plan(False, slab_rows, coded)


class Ferry:
    """The threads fill one pinned buffer with blocks while the GPU reads the other."""

    def __init__(self, gpu: Gpu, rows: RowSource) -> None:
        self._gpu, self._rows = gpu, rows
        self._length = min(longest_block(rows) * rows.runtime.workers.threads, rows.count)
        size, kind = self._length * rows.width, torch_type(rows.dtype)
        self._buffers = [gpu.pinned(size, kind).view(-1, rows.width) for _ in range(2)]

    def fetch(self, slab: Slab) -> torch.Tensor:
        """The slab's stored rows on the GPU."""
        with self._gpu.lane() as stream:
            stored = self._gpu.empty(slab.size, self._rows.width, dtype=self._buffers[0].dtype)
            for load in slab.cut(self._rows.spans, self._length):
                self._buffers.reverse()
                staged, first = self._buffers[0][: load.size], slab.place(load.rows.start)
                self._stage(load, staged.numpy())
                stream.synchronize()  # The other buffer is free again.
                stored[first : first + load.size].copy_(staged, non_blocking=True)
        return stored

    def _stage(self, load: Slab, staged: Array) -> None:
        def copy(block: Block) -> None:
            into = staged[load.place(block.rows.start) : load.place(block.rows.stop)]
            if (chosen := load.part(block.rows).chosen) is None:
                into[:] = block.stored
            else:  # In its default mode, `take` would go by way of a buffer.
                np.take(block.stored, chosen - block.rows.start, 0, into, "clip")

        self._rows.map(copy, load.rows)
