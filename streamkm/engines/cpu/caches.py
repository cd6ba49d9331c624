"""What the CPU engine remembers of each block between passes, as far as memory allows."""

from itertools import accumulate

import numpy as np

from streamkm.core.arrays import Array, round_up
from streamkm.core.byte_sizes import KIB, MIB
from streamkm.engines.interface import Block, RowSource
from streamkm.kernels.cpu.quantize import PADDING_WORDS, PANEL, Codes, Quantizer, stats_per_code
from streamkm.runtime.scratch import ScratchArray

TILE_BYTES = 256 * KIB  # Of codes: half of a small L2 cache.
LARGEST_TILE = 4 * MIB
LARGEST_GROUP = 2048  # A center's index in its group replaces up to 11 low bits of a float32.


def tile_length(quantizer: Quantizer) -> int:
    least = min(max(LARGEST_TILE // (2 * quantizer.pitch), 1), 128)
    return round_up(min(max(TILE_BYTES // (2 * quantizer.pitch), least), 1024), 8)


def bounds_shape(rows: int, tile: int, groups: int) -> tuple[int, int, int]:
    """Even tiles, each with its rows' upper bounds and then their lower bounds for each group."""
    tiles = -(-rows // tile)
    return tiles, 1 + groups, round_up(-(-rows // tiles), 8)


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
        groups = -(-k // self.group_size)
        self._shapes = [bounds_shape(part.stop - part.start, tile, groups) for part in rows.slices]
        self._starts = [0, *accumulate(a * b * c for a, b, c in self._shapes)]
        self._all = rows.runtime.scratch.zeros(self._starts[-1], np.float32)

    def __getitem__(self, block: int) -> Array:
        start, stop = self._starts[block : block + 2]
        return self._all[start:stop].reshape(self._shapes[block])


class CodesCache:
    """Codes are quick to make again, so they get only the memory that the rows leave."""

    def __init__(self, rows: RowSource, quantizer: Quantizer) -> None:
        self._rows, self._pitch, self.quantizer = rows, quantizer.pitch, quantizer
        self._stats = stats_per_code(quantizer)
        self._kept: list[Codes] = []
        self._filled: set[int] = set()

    def allocate(self) -> None:
        rows, pitch = self._rows, self._pitch
        room = rows.runtime.memory.for_codes()
        slices = [
            block_rows
            for block_rows in rows.slices
            if block_rows.stop * (2 * pitch + 4 * self._stats) <= room
        ]
        if slices and rows.revisited and not self._kept:
            gap = 2 * PADDING_WORDS  # A whole cache line.
            values = rows.runtime.scratch.zeros(
                slices[-1].stop * pitch + gap * len(slices), np.int16
            )
            stats = rows.runtime.scratch.zeros((slices[-1].stop, self._stats), np.float32)
            self._kept = [
                Codes(values[block_rows.start * pitch + gap * number :], stats[block_rows])
                for number, block_rows in enumerate(slices)
            ]

    def place(self, block: Block) -> tuple[Codes | None, bool]:
        """Where the block's codes are kept, if anywhere, and whether they have been made."""
        if block.number >= len(self._kept) or block.rows != self._rows.slices[block.number]:
            return None, False
        encoded = block.number in self._filled
        self._filled.add(block.number)
        return self._kept[block.number], encoded
