"""Which of a rank's rows stay on the GPU, and how the others get there, a slab at a time."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import torch

from streamkm.base.arrays import Array
from streamkm.base.engine import Block, RowSource
from streamkm.base.sizes import GIB
from streamkm.engines.cuda.batch import Batch, Codes, pitch_for
from streamkm.engines.cuda.gpu import Gpu, torch_type

WORK_PER_ROW = 112  # Bytes of figures, labels, distances and lists.
STREAMED_SLAB = GIB // 2


@dataclass
class Slab:
    """Whole blocks, end to end. What it keeps on the GPU is filled in by the first pass."""

    rows: slice
    keeps_codes: bool
    keeps_batch: bool
    codes: Codes | None = None
    batch: Batch | None = None
    labels: torch.Tensor | None = None


def bytes_in_hand(rows: RowSource) -> int:
    """For each row that is being worked on."""
    return rows.width * rows.dtype.itemsize + 2 * pitch_for(rows.width) + WORK_PER_ROW


def plan_slabs(rows: RowSource, room: int) -> list[Slab]:
    """Codes save the most traffic for their size, so they have the first claim on `room`."""
    whole, code_bytes = bytes_in_hand(rows), 2 * pitch_for(rows.width) + 16
    if rows.count * whole <= room:
        return [Slab(slice(0, rows.count), True, True)] * bool(rows.count)
    parts = list(_cut(rows, slice(0, rows.count), min(room // 8, STREAMED_SLAB) // whole))
    room -= 2 * whole * max(part.stop - part.start for part in parts)  # One comes, one is at work.
    left = room - rows.count * code_bytes
    batch_bytes = rows.width * rows.dtype.itemsize + 20
    return [
        Slab(part, part.stop * code_bytes <= room, part.stop * batch_bytes <= left)
        for part in parts
    ]


def _cut(rows: RowSource, part: slice, length: int) -> Iterator[slice]:
    """`part` in runs of whole blocks, each of at most `length` rows or a single block."""
    start = part.start
    for span in rows.spans[bisect_left(rows.spans, part.start, key=attrgetter("start")) :]:
        if span.start >= part.stop:
            break
        if span.stop - start > length and span.start > start:
            yield slice(start, span.start)
            start = span.start
    yield slice(start, part.stop)


class Ferry:
    """The threads fill one pinned buffer with blocks while the GPU reads the other."""

    def __init__(self, gpu: Gpu, rows: RowSource) -> None:
        self._gpu, self._rows = gpu, rows
        longest = max((span.stop - span.start for span in rows.spans), default=0)
        self._length = min(longest * rows.threads, rows.count)
        size, kind = self._length * rows.width, torch_type(rows.dtype)
        self._buffers = [gpu.pinned(size, kind).view(-1, rows.width) for _ in range(2)]

    def fetch(self, part: slice, chosen: Array | None) -> torch.Tensor:
        """The stored rows of `part` on the GPU: all, or those at the ascending indices `chosen`."""

        def places(rows: slice) -> tuple[int, int]:
            ends = rows.start - part.start, rows.stop - part.start
            return ends if chosen is None else tuple(np.searchsorted(chosen, ends).tolist())

        def stage(block: Block) -> None:
            (start, stop), values = places(block.rows), block.stored
            if chosen is not None:
                values = values[chosen[start:stop] - (block.rows.start - part.start)]
            staged[start - first : stop - first] = values

        with self._gpu.lane() as stream:
            stored = self._gpu.empty(
                places(part)[1], self._rows.width, dtype=self._buffers[0].dtype
            )
            for load in _cut(self._rows, part, self._length):
                self._buffers.reverse()
                (first, last), staged = places(load), self._buffers[0].numpy()
                self._rows.map(stage, load)
                stream.synchronize()  # The other buffer is free again.
                stored[first:last].copy_(self._buffers[0][: last - first], non_blocking=True)
        return stored
