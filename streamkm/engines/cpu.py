"""The vector engine: bounds, then a screen in integers, then the definition for what is left."""

from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Block, Engine, Ranker, RowSource, Tally
from streamkm.base.geometry import padded
from streamkm.base.sizes import MIB
from streamkm.base.sums import Grid
from streamkm.engines.caches import BoundsCache, CodesCache, group_size, tile_length
from streamkm.engines.frames import coarse_pays, make_frame
from streamkm.engines.grouping import contenders, group_alike, make_groups
from streamkm.engines.layout import aligned, encoding_space, pack
from streamkm.kernels.assign import Groups, Tile, assign
from streamkm.kernels.codes import BATCH, Frame, Panels
from streamkm.kernels.lists import LIST_PADDING
from streamkm.kernels.rank import rank
from streamkm.kernels.rows import add_alignments, describe
from streamkm.kernels.sums import tally

TALLY_BYTES = 16 * MIB  # For a rank's threads together; one tally is kept in any case.
TYPICALLY_SCREENED = 0.25  # The share of pairs that the bounds leave, over a whole run.
NOTHING = np.empty(0)


class _Targets(NamedTuple):
    panels: Panels
    groups: Groups


class CpuEngine(Engine):
    def __init__(self, rows: RowSource, grid: Grid, probe: Array) -> None:
        super().__init__(rows, grid, probe)
        self._probe = probe
        self._codes = CodesCache(rows, make_frame(probe, coarse=False))
        self._bounds = BoundsCache(rows)
        self._centers = np.empty((0, rows.width))
        self._bounds_failed = False

    def assign(self, centers: Array, measure: bool) -> Tally:
        # The order of the allocations is that of their claims on memory.
        labels, squared = self.labels, self.squared if measure else NOTHING
        first = len(centers) != len(self._centers)
        if first:
            self._start_over(centers)
        drift, members = self._drift(centers), contenders(centers)
        # Bounds that rule nothing out are no loss, and those of other centers are no use.
        fresh = first or self._bounds_failed or not np.array_equal(members, np.sort(self._order))
        if fresh:
            self._rearrange(centers, drift, members)
        order, size = self._order, self._bounds.group_size
        targets = _Targets(pack(self._frame, centers, order), make_groups(order, size, drift))
        idle: SimpleQueue[Tally] = SimpleQueue()
        for part in self._tallies:
            part.ledgers[:] = 0
            idle.put(part)

        def assign_block(block: Block) -> int:
            own, bounds = labels[block.rows], self._bounds[block.number]
            before = np.empty(len(own) + 8, np.int32)
            before[:-8] = -1 if first else own
            visits = self._label(block, targets, own, bounds, fresh)
            part = idle.get()
            try:
                self._book(block, targets, before, own, squared[block.rows], part)
            finally:
                idle.put(part)
            self.rows.scratch.release(own, bounds, squared[block.rows])
            return visits

        visits = sum(self.rows.map(assign_block))
        self._bounds_failed = not fresh and visits > 0.97 * len(labels) * len(targets.groups.drift)
        self._centers, total = centers, self.new_tally(len(centers))
        for part in self._tallies:
            total.buffer += part.buffer
        return total

    def ranker(self, centers: Array, m: int) -> Ranker:
        if not self.rows.revisited and m == 1:
            self._choose_codes(centers, screened=1.0)
        self._codes.allocate()
        frame, order, length = self._frame, np.arange(len(centers)), tile_length(self._frame)
        size = group_size(len(centers), self.rows.width)
        groups = make_groups(order, size, np.zeros(len(centers), np.float32))
        targets = _Targets(pack(frame, centers, order), groups)

        def nearest(block: Block) -> tuple[Array, Array]:
            count = len(block.stored)
            labels, squared = np.empty(count + 8, np.int32), np.empty(count)
            bounds = np.empty((1, 1 + len(groups.drift), length), np.float32)
            self._label(block, targets, labels, bounds, fresh=True)
            self._book(block, targets, labels, labels, squared, self.new_tally(0))
            return labels[:count, None], squared[:, None]

        def ranked(block: Block, limits: Array | None) -> tuple[Array, Array]:
            if m == 1 and limits is None:
                return nearest(block)
            labels = np.full((len(block.stored), m), -1, np.int32)
            squared = np.empty(labels.shape)
            squared[:] = np.inf if limits is None else limits[:, None]
            rows = describe(block.stored, self.rows.normalization)
            codes, encoded = self._codes.place(block, BATCH)
            values, cutoffs = np.empty((BATCH, len(frame.origin))), np.empty(BATCH, np.float32)
            spaces = values, encoding_space(frame), cutoffs
            rank(rows, frame, codes, encoded, targets.panels, labels, squared, *spaces)
            return labels, squared

        return ranked

    def align(self, block: Block, centers: Array, scores: Array) -> None:
        rows, wide = describe(block.stored, self.rows.normalization), padded(centers)
        add_alignments(rows, wide, scores, np.empty(wide.shape[1]))

    @property
    def _frame(self) -> Frame:
        return self._codes.frame

    def _row_space(self) -> Array:
        return aligned(self._frame.origin.shape, np.float64)

    def _choose_codes(self, centers: Array, screened: float) -> None:
        coarse = coarse_pays(self._frame, self._probe, centers, screened)
        if coarse != self._frame.coarse:
            self._codes = CodesCache(self.rows, make_frame(self._probe, coarse))

    def _start_over(self, centers: Array) -> None:
        self._centers = centers
        # Threads share large tallies: with so many centers, they spend little time on them.
        self._tallies = [self.new_tally(len(centers))]
        copies = min(TALLY_BYTES // self._tallies[0].buffer.nbytes, self.rows.threads)
        self._tallies += [self.new_tally(len(centers)) for _ in range(copies - 1)]

    def _rearrange(self, centers: Array, drift: Array, members: Array) -> None:
        self._choose_codes(centers, TYPICALLY_SCREENED)
        self._bounds.allocate(len(members), tile_length(self._frame))
        self._codes.allocate()
        size = self._bounds.group_size
        self._order = members[group_alike(centers[members], drift[members], size)]

    def _drift(self, centers: Array) -> Array:
        """How far each center has moved since the last assignment, rounded up."""
        moves = centers - self._centers
        with np.errstate(over="ignore"):
            distances = np.sqrt(np.einsum("ij,ij->i", moves, moves)) * self._frame.unit
            return (distances * (1 + self._frame.slack)).astype(np.float32)

    def _label(
        self, block: Block, targets: _Targets, labels: Array, bounds: Array, fresh: bool
    ) -> int:
        groups, length = bounds.shape[1:]
        listed, slots = np.empty((2, length + LIST_PADDING), np.int32)
        keys, nearest, runner_up = np.empty((3, max(length, groups)), np.float32)
        spaces = self._row_space(), encoding_space(self._frame)
        tile = Tile(listed, slots, keys, nearest, runner_up, *spaces)
        rows = describe(block.stored, self.rows.normalization)
        codes, encoded = self._codes.place(block, length)
        return assign(rows, self._frame, codes, encoded, *targets, labels, bounds, fresh, tile)

    def _book(
        self,
        block: Block,
        targets: _Targets,
        before: Array,
        labels: Array,
        squared: Array,
        part: Tally,
    ) -> None:
        tally(
            describe(block.stored, self.rows.normalization),
            self.rows.weights[block.rows],
            targets.panels.exact,
            before,
            labels,
            squared,
            self.grid.rounders,
            part.sums,
            part.counts,
            part.ledgers,
            np.empty(len(before) + LIST_PADDING, np.int32),
            self._row_space(),
        )
