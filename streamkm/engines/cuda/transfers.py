"""What of a rank's rows stays on the GPU, and how the rest gets there, in slabs of many blocks."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import torch

from streamkm.core.byte_sizes import MIB
from streamkm.engines.cuda.device_arrays import pitch_for
from streamkm.engines.cuda.gpu import Gpu, torch_type
from streamkm.engines.cuda.locked_blocks import LockedBlocks
from streamkm.engines.interface import Block, RowSource

STREAMS = 3  # Slabs that are worked on at once, while one more arrives.
WORK_PER_ROW = 64  # Bytes of code statistics, labels, distances and lists.
KEPT_PER_ROW = 16  # Its weight and its length.
LARGEST_SLAB = 512 * MIB


class DevicePlan(NamedTuple):
    slabs: list[slice]
    kept: set[int]  # The first rows of the slabs that stay.
    keeps_codes: bool
    keeps_labels: bool  # Of all slabs.


def longest_block(rows: RowSource) -> int:
    return max((block_rows.stop - block_rows.start for block_rows in rows.slices), default=0)


def working_bytes_per_row(rows: RowSource) -> int:
    """For each row that is being worked on."""
    return rows.width * rows.dtype.itemsize + 2 * pitch_for(rows.width) + WORK_PER_ROW


def make_plan(rows: RowSource, room: int) -> DevicePlan:
    """`room` is beyond a block for each slab in progress."""
    each, working = working_bytes_per_row(rows), STREAMS + 1
    extra = min(room // (8 * working), LARGEST_SLAB) // each
    slabs = [*_joined(rows.slices, slice(0, rows.count), longest_block(rows) + extra)]
    if rows.count * each <= (room := room - working * extra * each):
        return DevicePlan(slabs, {slab.start for slab in slabs}, True, True)
    keeps_labels = 4 * rows.count <= room
    fitting = (room - 4 * rows.count * keeps_labels) // (
        rows.width * rows.dtype.itemsize + KEPT_PER_ROW
    )
    kept, taken = set(), 0
    for slab in slabs:  # They are spread out, so that the bus never waits for the work on them.
        if taken + slab.stop - slab.start <= fitting * slab.stop // rows.count:
            kept.add(slab.start)
            taken += slab.stop - slab.start
    return DevicePlan(slabs, kept, False, keeps_labels)


def _joined(blocks: Sequence[slice], rows: slice, most: int) -> Iterator[slice]:
    """These rows, cut between blocks into parts of at most `most`, which is a block or more."""
    start = rows.start
    while start < rows.stop:
        last = bisect_right(blocks, start + most, key=attrgetter("stop")) - 1
        yield slice(start, start := min(blocks[last].stop, rows.stop))


class Transfers:
    """The GPU reads only pages that are locked in memory.

    Blocks that stay in memory are locked where they are. The threads copy others into one locked
    buffer, while the GPU reads a second.
    """

    def __init__(self, gpu: Gpu, rows: RowSource) -> None:
        self._gpu, self._rows, self._locked = gpu, rows, LockedBlocks(gpu)
        self._length = min(longest_block(rows) * rows.runtime.pool.threads, rows.count)
        size, kind = self._length * rows.width, torch_type(rows.dtype)
        self._buffers = [gpu.pinned(size, kind).view(-1, rows.width) for _ in range(2)]

    def fetch(self, slab: slice, is_recurring: bool) -> torch.Tensor:
        rows, count = self._rows, slab.stop - slab.start
        ends = (
            bisect_left(rows.slices, row, key=attrgetter("start"))
            for row in (slab.start, slab.stop)
        )
        numbers = range(*ends)
        if is_recurring and slab.stop <= rows.kept and not self._locked.of(numbers):
            rows.map(self._locked.add, slab)
            rows.runtime.progress.advance(-count)
        with self._gpu.stream() as stream:
            stored = self._gpu.empty(count, rows.width, dtype=self._buffers[0].dtype)
            if is_recurring and (blocks := self._locked.of(numbers)):
                targets = stored.view(-1).view(torch.uint8).split([*map(len, blocks)])
                for target, block in zip(targets, blocks, strict=True):
                    target.copy_(block, non_blocking=True)
                rows.runtime.progress.advance(count)
                return stored
            for load in _joined(rows.slices, slab, self._length):
                staged = self._stage(load)
                stream.synchronize()  # The other buffer is free again.
                stored[load.start - slab.start :][: len(staged)].copy_(staged, non_blocking=True)
        return stored

    def _stage(self, load: slice) -> torch.Tensor:
        self._buffers.reverse()
        staged = self._buffers[0].numpy()

        def copy(block: Block) -> None:
            staged[block.rows.start - load.start : block.rows.stop - load.start] = block.stored

        self._rows.map(copy, load)
        return self._buffers[0][: load.stop - load.start]
