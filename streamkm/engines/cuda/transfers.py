"""What of a rank's rows stays on the GPU, and how the rest gets there, many blocks at a time."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import torch

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import GIB
from streamkm.engines.cuda.device_arrays import pitch_for
from streamkm.engines.cuda.gpu import Gpu, torch_type
from streamkm.engines.interface import Block, RowSource

WORK_PER_ROW = 112  # Bytes of code statistics, labels, distances and lists.
SCREENING_PER_ROW = 48  # Of code statistics, and of the list of the rows that may move.
LARGEST_TRANSFER = GIB // 2


class BlockSelection(NamedTuple):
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
        """How many of the selected rows come before this one."""
        return row - self.rows.start if self.chosen is None else int(self.chosen.searchsorted(row))

    def part(self, rows: slice) -> "BlockSelection":
        if self.chosen is None:
            return BlockSelection(rows)
        return BlockSelection(rows, self.chosen[self.place(rows.start) : self.place(rows.stop)])

    def cut(self, slices: Sequence[slice], size: int) -> Iterator["BlockSelection"]:
        """Parts that each have at most `size` rows, or a single block."""
        first, last = (
            bisect_left(slices, row, key=attrgetter("start"))
            for row in (self.rows.start, self.rows.stop)
        )
        start, passed = self.rows.start, 0
        for block_rows in slices[first:last]:
            if self.place(block_rows.stop) - passed > size and block_rows.start > start:
                yield self.part(slice(start, block_rows.start))
                start, passed = block_rows.start, self.place(block_rows.start)
        if start < self.rows.stop:
            yield self.part(slice(start, self.rows.stop))


class DevicePlan(NamedTuple):
    resident: bool  # True if the rows stay on the GPU.
    transfer_rows: int
    coded: int  # How many leading rows keep their codes.


def longest_block(rows: RowSource) -> int:
    return max((block_rows.stop - block_rows.start for block_rows in rows.slices), default=0)


def working_bytes_per_row(rows: RowSource) -> int:
    """For each row that is being worked on."""
    return rows.width * rows.dtype.itemsize + 2 * pitch_for(rows.width) + WORK_PER_ROW


def make_plan(rows: RowSource, room: int) -> DevicePlan:
    """A transfer has a fixed cost, so two large ones come first: one in flight, one in use."""
    whole = working_bytes_per_row(rows)
    if rows.count * whole <= room:
        return DevicePlan(True, rows.count, rows.count)
    transfer_rows = min(room // 4, LARGEST_TRANSFER) // whole
    room -= 2 * whole * transfer_rows
    fitting = room // (2 * pitch_for(rows.width) + SCREENING_PER_ROW)
    coded = max(
        (block_rows.stop for block_rows in rows.slices if block_rows.stop <= fitting), default=0
    )
    return DevicePlan(False, transfer_rows, coded)


class PinnedStaging:
    """The threads fill one pinned buffer with blocks while the GPU reads the other."""

    def __init__(self, gpu: Gpu, rows: RowSource) -> None:
        self._gpu, self._rows = gpu, rows
        self._length = min(longest_block(rows) * rows.runtime.pool.threads, rows.count)
        size, kind = self._length * rows.width, torch_type(rows.dtype)
        self._buffers = [gpu.pinned(size, kind).view(-1, rows.width) for _ in range(2)]

    def fetch(self, selection: BlockSelection) -> torch.Tensor:
        """The selected rows on the GPU."""
        with self._gpu.stream() as stream:
            stored = self._gpu.empty(selection.size, self._rows.width, dtype=self._buffers[0].dtype)
            for load in selection.cut(self._rows.slices, self._length):
                self._buffers.reverse()
                staged, first = self._buffers[0][: load.size], selection.place(load.rows.start)
                self._stage(load, staged.numpy())
                stream.synchronize()  # The other buffer is free again.
                stored[first : first + load.size].copy_(staged, non_blocking=True)
        return stored

    def _stage(self, load: BlockSelection, staged: Array) -> None:
        def copy(block: Block) -> None:
            into = staged[load.place(block.rows.start) : load.place(block.rows.stop)]
            if (chosen := load.part(block.rows).chosen) is None:
                into[:] = block.stored
            else:  # In its default mode, `take` would go by way of a buffer.
                np.take(block.stored, chosen - block.rows.start, 0, into, "clip")

        self._rows.map(copy, load.rows)
