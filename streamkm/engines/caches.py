"""What the vector engine remembers of each block between passes, sized to the memory at hand."""

from itertools import accumulate

import numpy as np

from streamkm.base.arrays import Array, round_up
from streamkm.base.engine import Block, RowSource
from streamkm.base.scratch import ScratchArray
from streamkm.base.sizes import KIB, MIB
from streamkm.kernels.codes import OVERRUN, PANEL, Codes, Frame, figures_for

TILE_BYTES = 256 * KIB  # Of codes: half of a small L2 cache.
LARGEST_TILE = 4 * MIB
LARGEST_GROUP = 2048  # A key gives up 11 bits to its place in the group.


def tile_length(frame: Frame) -> int:
    least = min(max(LARGEST_TILE // (2 * frame.pitch), 1), 128)
    return round_up(min(max(TILE_BYTES // (2 * frame.pitch), least), 1024), 8)


class BoundsCache:
    """Small groups of centers are skipped more often, but each costs a bound for every row."""

    def __init__(self, rows: RowSource) -> None:
        self._rows, self._allocated_for = rows, (0, 0)

    def allocate(self, k: int, tile: int) -> None:
        if self._allocated_for == (k, tile):
            return
        self._allocated_for = (k, tile)
        rows = self._rows
        self._all = ScratchArray(np.empty(0))  # The old bounds' memory is free for the new.
        groups = rows.runtime.memory.bounds_per_row(rows.count, rows.width, k)
        self.group_size = min(round_up(-(-k // groups), PANEL), LARGEST_GROUP)
        self._shapes = []
        for span in rows.spans:
            tiles = -((span.start - span.stop) // tile)
            length = round_up(-((span.start - span.stop) // tiles), 8)
            self._shapes.append((tiles, 1 + -(-k // self.group_size), length))
        self._starts = [0, *accumulate(a * b * c for a, b, c in self._shapes)]
        self._all = rows.runtime.scratch.zeros(self._starts[-1], np.float32)

    def __getitem__(self, block: int) -> Array:
        start, stop = self._starts[block : block + 2]
        return self._all[start:stop].reshape(self._shapes[block])


class CodesCache:
    """Codes are quick to make again, so they get only the memory that the rows leave."""

    def __init__(self, rows: RowSource, frame: Frame) -> None:
        self._rows, self._pitch, self.frame = rows, frame.pitch, frame
        self._figures = figures_for(frame)
        self._kept: list[Codes] = []
        self._filled: set[int] = set()

    def allocate(self) -> None:
        rows, pitch = self._rows, self._pitch
        room = rows.runtime.memory.for_codes()
        spans = [span for span in rows.spans if span.stop * (2 * pitch + 4 * self._figures) <= room]
        if spans and rows.revisited and not self._kept:
            gap = 2 * OVERRUN  # A whole cache line.
            values = rows.runtime.scratch.zeros(spans[-1].stop * pitch + gap * len(spans), np.int16)
            figures = rows.runtime.scratch.zeros((spans[-1].stop, self._figures), np.float32)
            self._kept = [
                Codes(values[span.start * pitch + gap * number :], figures[span])
                for number, span in enumerate(spans)
            ]

    def place(self, block: Block) -> tuple[Codes | None, bool]:
        """Where the block's codes are kept, if anywhere, and whether they have been made."""
        if block.number >= len(self._kept):
            return None, False
        encoded = block.number in self._filled
        self._filled.add(block.number)
        return self._kept[block.number], encoded
