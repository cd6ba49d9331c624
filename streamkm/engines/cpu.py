"""The vector engine: bounds, then a screen in integers, then the definition for what is left."""

from queue import SimpleQueue

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Block, Engine, Ranker, RowSource, Tally
from streamkm.base.geometry import padded
from streamkm.base.sizes import MIB
from streamkm.base.sums import Grid
from streamkm.engines.caches import BoundsCache, CodesCache, tile_length
from streamkm.engines.desk import Desk
from streamkm.engines.frames import coarse_pays, make_frame
from streamkm.engines.grouping import contenders, group_alike
from streamkm.engines.targets import Targets
from streamkm.kernels.codes import Frame

TALLY_BYTES = 16 * MIB  # For a rank's threads together; one tally is kept in any case.
TYPICALLY_SCREENED = 0.33  # The share of pairs that the bounds leave, over a whole run.
NOTHING = np.empty(0)


class CpuEngine(Engine):
    def __init__(self, rows: RowSource, grid: Grid, probe: Array) -> None:
        super().__init__(rows, grid, probe)
        self._probe = probe
        self._use_codes(coarse=False)
        self._bounds = BoundsCache(rows)
        self._centers = np.empty((0, rows.width))
        self._bounds_failed = False

    def assign(self, centers: Array, measure: bool) -> Tally:
        labels, squared = self.labels, self.squared if measure else NOTHING
        first = len(centers) != len(self._centers)
        if first:
            self._start_over(centers)
        drift, members = self._drift(centers), contenders(centers)
        # Bounds that rule nothing out are no loss, and those of other centers are no use.
        fresh = first or self._bounds_failed or not np.array_equal(members, self._members)
        if fresh:
            self._rearrange(centers, drift, members)
        targets, desk = self._targets, self._desk
        targets.place(centers)
        targets.note_drift(drift)
        idle: SimpleQueue[Tally] = SimpleQueue()
        for part in self._tallies:
            part.ledgers[:] = 0
            idle.put(part)

        def assign_block(block: Block) -> int:
            own, bounds = labels[block.rows], self._bounds[block.number]
            before = np.empty(len(own) + 8, np.int32)
            before[:-8] = -1 if first else own
            visits = desk.label(block, targets, own, bounds, fresh)
            part = idle.get()
            try:
                desk.book(block, targets.panels.exact, before, own, squared[block.rows], part)
            finally:
                idle.put(part)
            self.rows.scratch.release(own, bounds, squared[block.rows])
            return visits

        visits = sum(self.rows.map(assign_block))
        self._bounds_failed = not fresh and visits > 0.97 * len(labels) * len(targets.groups.drift)
        self._centers, self._total.buffer[:] = centers, self._tallies[0].buffer
        for part in self._tallies[1:]:
            self._total.buffer += part.buffer
        return self._total

    def ranker(self, centers: Array, m: int) -> Ranker:
        if not self.rows.revisited and m == 1:
            self._choose_codes(centers, screened=1.0)
        self._codes.allocate()
        k, desk = len(centers), self._desk
        targets = Targets(self._frame, k, np.arange(k), size=k)
        targets.place(centers)

        def ranked(block: Block, limits: Array | None) -> tuple[Array, Array]:
            labels = np.full((len(block.stored), m), -1, np.int32)
            squared = np.empty(labels.shape)
            squared[:] = np.inf if limits is None else limits[:, None]
            desk.rank(block, targets, labels, squared)
            return labels, squared

        return ranked

    def align(self, block: Block, centers: Array, scores: Array) -> None:
        self._desk.align(block, padded(centers), scores)

    @property
    def _frame(self) -> Frame:
        return self._codes.frame

    def _use_codes(self, coarse: bool) -> None:
        self._codes = CodesCache(self.rows, make_frame(self._probe, coarse))
        self._desk = Desk(self.rows, self._codes)

    def _choose_codes(self, centers: Array, screened: float) -> None:
        coarse = coarse_pays(self._frame, self._probe, centers, screened)
        if coarse != self._frame.coarse:
            self._use_codes(coarse)

    def _start_over(self, centers: Array) -> None:
        self._centers, self._total = centers, self.new_tally(len(centers))
        # Threads share large tallies: with so many centers, they spend little time on them.
        copies = min(TALLY_BYTES // self._total.buffer.nbytes, self.rows.threads)
        self._tallies = [self.new_tally(len(centers)) for _ in range(max(copies, 1))]

    def _rearrange(self, centers: Array, drift: Array, members: Array) -> None:
        self._choose_codes(centers, TYPICALLY_SCREENED)
        self._bounds.allocate(len(members), tile_length(self._frame))
        self._codes.allocate()
        size = self._bounds.group_size
        order = members[group_alike(centers[members], drift[members], size)]
        self._members, self._targets = members, Targets(self._frame, len(centers), order, size)

    def _drift(self, centers: Array) -> Array:
        """How far each center has moved since the last assignment, rounded up."""
        moves = centers - self._centers
        with np.errstate(over="ignore"):
            distances = np.sqrt(np.vecdot(moves, moves)) * self._frame.unit
            return (distances * (1 + self._frame.slack)).astype(np.float32)
