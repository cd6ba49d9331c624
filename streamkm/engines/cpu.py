"""The vector engine: bounds, then a screen in integers, then the definition for what is left."""

from queue import SimpleQueue

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Assigner, Block, Engine, Ranker, RowSource, Tally
from streamkm.base.geometry import padded
from streamkm.base.normalization import Normalization
from streamkm.base.scratch import ScratchArray
from streamkm.base.sizes import MIB
from streamkm.base.sums import Grid
from streamkm.engines.caches import BoundsCache, CodesCache, tile_length
from streamkm.engines.desk import Desk
from streamkm.engines.frames import coarse_pays, make_frame
from streamkm.engines.grouping import contenders, group_alike
from streamkm.engines.targets import Targets

TALLY_BYTES = 16 * MIB  # For a rank's threads together; one tally is kept in any case.
TYPICALLY_SCREENED = 0.33  # The share of pairs that the bounds leave, over a whole run.
NOTHING = np.empty(0)


class CpuEngine(Engine):
    def __init__(self, rows: RowSource, normalization: Normalization, probe: Array) -> None:
        super().__init__(rows, normalization, probe)
        self._probe = probe
        self._use_codes(coarse=False)

    def ranker(self, centers: Array, m: int) -> Ranker:
        if not self.rows.revisited and m == 1:
            self.choose_codes(centers, screened=1.0)
        self.codes.allocate()
        k, desk = len(centers), self.desk
        targets = Targets(self.codes.frame, k, np.arange(k), size=k)
        targets.place(centers)

        def ranked(block: Block, limits: Array | None) -> tuple[Array, Array]:
            labels = np.full((len(block.stored), m), -1, np.int32)
            squared = np.empty(labels.shape)
            squared[:] = np.inf if limits is None else limits[:, None]
            desk.rank(block, targets, labels, squared)
            return labels, squared

        return ranked

    def align(self, block: Block, centers: Array, scores: Array) -> None:
        self.desk.align(block, padded(centers), scores)

    def assigner(self, weights: ScratchArray | None, grid: Grid) -> Assigner:
        return CpuAssigner(self, weights, grid)

    def choose_codes(self, centers: Array, screened: float) -> None:
        """16 bits or 8, whichever is faster if that share of the pairs is screened."""
        coarse = coarse_pays(self.codes.frame, self._probe, centers, screened)
        if coarse != self.codes.frame.coarse:
            self._use_codes(coarse)

    def _use_codes(self, coarse: bool) -> None:
        self.codes: CodesCache = CodesCache(self.rows, make_frame(self._probe, coarse))
        self.desk = Desk(self.normalization, self.codes)


class CpuAssigner(Assigner):
    def __init__(self, engine: CpuEngine, weights: ScratchArray | None, grid: Grid) -> None:
        super().__init__(engine.rows, weights, grid)
        self._engine, self._bounds = engine, BoundsCache(engine.rows)
        self._centers = np.empty((0, self.rows.width))
        self._bounds_failed = False

    def assign(self, centers: Array, measure: bool) -> Tally:
        first = len(centers) != len(self._centers)
        if first:
            self._start_over(centers)
        drift, members = self._drift(centers), contenders(centers)
        # Bounds are dropped if they ruled nothing out, or if they belong to other centers.
        fresh = first or self._bounds_failed or not np.array_equal(members, self._members)
        if fresh:
            self._regroup(centers, drift, members)
        targets, desk = self._targets, self._engine.desk
        targets.place(centers)
        targets.note_drift(drift)
        idle: SimpleQueue[Tally] = SimpleQueue()
        for part in self._tallies:
            part.ledgers[:] = 0
            idle.put(part)

        def assign_block(block: Block) -> int:
            labels, before = self.labels[block.rows], np.empty(len(block.stored) + 8, np.int32)
            before[:-8] = -1 if first else labels
            visits = desk.label(block, targets, labels, self._bounds[block.number], fresh)
            weights = NOTHING if self.weights is None else self.weights[block.rows]
            squared = self.squared[block.rows] if measure else NOTHING
            part = idle.get()
            try:
                desk.book(block, weights, targets.panels.exact, before, labels, squared, part)
            finally:
                idle.put(part)
            return visits

        visits, pairs = (
            sum(self.rows.map(assign_block)),
            self.rows.count * len(targets.groups.drift),
        )
        self._bounds_failed = not fresh and visits > 0.97 * pairs
        self._centers, self._total.buffer[:] = centers, self._tallies[0].buffer
        for part in self._tallies[1:]:
            self._total.buffer += part.buffer
        return self._total

    def _start_over(self, centers: Array) -> None:
        self._centers, self._total = centers, self.new_tally(len(centers))
        # Threads share large sums: with so many centers, they spend little time on them.
        copies = min(TALLY_BYTES // self._total.buffer.nbytes, self.rows.runtime.workers.threads)
        self._tallies = [self.new_tally(len(centers)) for _ in range(max(copies, 1))]

    def _regroup(self, centers: Array, drift: Array, members: Array) -> None:
        self._engine.choose_codes(centers, TYPICALLY_SCREENED)
        frame = self._engine.codes.frame
        self._bounds.allocate(len(members), tile_length(frame))
        self._engine.codes.allocate()
        size = self._bounds.group_size
        order = members[group_alike(centers[members], drift[members], size)]
        self._members, self._targets = members, Targets(frame, len(centers), order, size)

    def _drift(self, centers: Array) -> Array:
        """How far each center has moved since the last assignment, rounded up."""
        moves, frame = centers - self._centers, self._engine.codes.frame
        with np.errstate(over="ignore"):
            distances = np.sqrt(np.vecdot(moves, moves)) * frame.unit
            return (distances * (1 + frame.slack)).astype(np.float32)
