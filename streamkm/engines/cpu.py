"""The vector engine: bounds, then a 16-bit screen, then the definition for what is left."""

from queue import SimpleQueue

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Block, Engine, Ranker, RowSource, Tally
from streamkm.base.geometry import padded
from streamkm.base.sizes import MIB
from streamkm.base.sums import Grid
from streamkm.engines.arrange import aligned, group_nearby, make_frame, pack, round_up
from streamkm.engines.caches import (
    LARGEST_GROUP,
    BoundsCache,
    CodesCache,
    tile_length,
)
from streamkm.kernels.assign import Groups, Tile, assign
from streamkm.kernels.codes import BATCH, PANEL, Panels
from streamkm.kernels.lists import LIST_PADDING
from streamkm.kernels.rank import rank
from streamkm.kernels.rows import add_alignments, describe
from streamkm.kernels.sums import tally

TALLY_BYTES = 16 * MIB  # For a rank's threads together; one tally is kept in any case.
NOTHING = np.empty(0)


class CpuEngine(Engine):
    def __init__(self, rows: RowSource, grid: Grid, probe: Array) -> None:
        super().__init__(rows, grid, probe)
        self._frame = make_frame(probe)
        self._centers = np.empty((0, rows.width))
        self._codes = CodesCache(rows, self._frame)
        self._bounds = BoundsCache(rows, tile_length(self._frame))

    def assign(self, centers: Array, measure: bool) -> Tally:
        # The order of the allocations is that of their claims on memory.
        labels, squared = self.labels, self.squared if measure else NOTHING
        fresh = len(centers) != len(self._centers)
        if fresh:
            self._start_over(centers)
        panels = pack(self._frame, centers, self._order)
        groups = _groups(self._order, self._bounds.group_size, self._drift(centers))
        idle: SimpleQueue[Tally] = SimpleQueue()
        for part in self._tallies:
            part.ledgers[:] = 0
            idle.put(part)

        def assign_block(block: Block) -> None:
            own, bounds = labels[block.rows], self._bounds[block.number]
            before = np.full(len(own) + 8, -1, np.int32)
            if not fresh:
                before[:-8] = own
            self._label(block, panels, groups, own, bounds, fresh)
            part = idle.get()
            try:
                self._book(block, panels, before, own, squared[block.rows], part)
            finally:
                idle.put(part)
            self.rows.scratch.release(own, bounds, squared[block.rows])

        self.rows.map(assign_block)
        self._centers = centers
        total = self.new_tally(len(centers))
        for part in self._tallies:
            total.buffer += part.buffer
        return total

    def ranker(self, centers: Array, m: int) -> Ranker:
        order = np.arange(len(centers))
        panels = pack(self._frame, centers, order)
        # With nothing to prune by, a group is as much as stays in the cache.
        size = min(round_up(tile_length(self._frame) // 2, PANEL), LARGEST_GROUP)
        groups = _groups(order, size, np.zeros(len(centers), np.float32))

        def nearest(block: Block) -> tuple[Array, Array]:
            count = len(block.stored)
            labels, squared = np.empty(count + 8, np.int32), np.empty(count)
            bounds = np.empty((1, 1 + len(groups.drift), tile_length(self._frame)), np.float32)
            self._label(block, panels, groups, labels, bounds, True)
            self._book(block, panels, labels, labels, squared, None)
            return labels[:count, None], squared[:, None]

        def rank_block(block: Block, limits: Array | None) -> tuple[Array, Array]:
            if m == 1 and limits is None:
                return nearest(block)
            labels = np.full((len(block.stored), m), -1, np.int32)
            squared = np.empty(labels.shape)
            squared[:] = np.inf if limits is None else limits[:, None]
            values = np.empty((BATCH + 1, len(self._frame.origin)))
            codes, encoded = self._codes.place(block, BATCH)
            rows, cutoffs = describe(block.stored, self.rows.normalization), np.empty(BATCH, "f4")
            rank(rows, self._frame, codes, encoded, panels, labels, squared, values, cutoffs)
            squared[labels < 0] = np.nan
            return labels, squared

        self._codes.allocate()
        return rank_block

    def align(self, block: Block, centers: Array, scores: Array) -> None:
        rows, wide = describe(block.stored, self.rows.normalization), padded(centers)
        add_alignments(rows, wide, scores, np.empty(wide.shape[1]))

    def _start_over(self, centers: Array) -> None:
        k = len(centers)
        self._centers = centers
        self._bounds.allocate(k)
        self._codes.allocate()
        self._order = group_nearby(centers, self._bounds.group_size)
        # Threads share large tallies: with so many centers, they spend little time on them.
        self._tallies = [self.new_tally(k)]
        copies = min(TALLY_BYTES // self._tallies[0].buffer.nbytes, self.rows.threads)
        self._tallies += [self.new_tally(k) for _ in range(copies - 1)]

    def _drift(self, centers: Array) -> Array:
        """How far each center has moved, rounded up."""
        moves = centers - self._centers
        distances = np.sqrt(np.einsum("ij,ij->i", moves, moves)) * self._frame.unit
        with np.errstate(over="ignore"):
            return (distances * (1 + self._frame.slack)).astype(np.float32)

    def _label(
        self, block: Block, panels: Panels, groups: Groups, labels: Array, bounds: Array, fresh: bool
    ) -> None:
        length, frame = bounds.shape[2], self._frame
        lists = np.empty((2, length + LIST_PADDING), np.int32)
        floats = np.empty((2, length), np.float32)
        values = aligned((2, len(frame.origin)), np.float64)
        tile = Tile(*lists, *floats, np.empty(len(groups.drift), np.float32), *values)
        rows = describe(block.stored, self.rows.normalization)
        codes, encoded = self._codes.place(block, length)
        assign(rows, frame, codes, encoded, panels, groups, labels, bounds, fresh, tile)

    def _book(
        self,
        block: Block,
        panels: Panels,
        before: Array,
        labels: Array,
        squared: Array,
        part: Tally | None,
    ) -> None:
        part = part or self.new_tally(0)
        tally(
            describe(block.stored, self.rows.normalization),
            self.rows.weights[block.rows],
            panels.exact,
            before,
            labels,
            squared,
            self.grid.rounders,
            part.sums,
            part.counts,
            part.ledgers,
            np.empty(len(before) + LIST_PADDING, np.int32),
            aligned((panels.exact.shape[1],), np.float64),
        )


def _groups(order: Array, size: int, drift: Array) -> Groups:
    slot_of = np.empty(len(order), np.int32)
    slot_of[order] = np.arange(len(order))
    largest = np.maximum.reduceat(drift[order], np.arange(0, len(order), size))
    return Groups(size, (1 << (size - 1).bit_length()) - 1, slot_of, drift, largest)
