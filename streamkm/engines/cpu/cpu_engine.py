"""The CPU engine: bounds, then a screen in integers, then exact distances for what is left."""

from queue import SimpleQueue

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import MIB
from streamkm.core.distance import padded
from streamkm.core.exact_sums import FixedPoint
from streamkm.core.normalization import Normalization
from streamkm.engines.cpu.caches import BoundsCache, CodesCache, tile_length
from streamkm.engines.cpu.center_groups import distinct_centers, group_alike
from streamkm.engines.cpu.packed_centers import PackedCenters
from streamkm.engines.cpu.quantizer_choice import int8_pays, make_quantizer
from streamkm.engines.cpu.workspace import Workspace
from streamkm.engines.interface import Assigner, Block, ClusterSums, Engine, RowSource, TopK
from streamkm.runtime.passes import Pass
from streamkm.runtime.scratch import ScratchArray

SUMS_BYTES = 16 * MIB  # For a rank's threads together; one copy is kept in any case.
TYPICALLY_SCREENED = 0.33  # The share of pairs that the bounds leave, over a whole run.
NOTHING = np.empty(0)


class CpuEngine(Engine):
    def __init__(self, rows: RowSource, normalization: Normalization, typical_rows: Array) -> None:
        super().__init__(rows, normalization, typical_rows)
        self._typical_rows = typical_rows
        self._use_codes(is_int8=False)

    def top_k(self, centers: Array, m: int) -> TopK:
        if not self.rows.revisited and m == 1:
            self.choose_codes(centers, screened=1.0)
        self.codes.allocate()
        k, workspace = len(centers), self.workspace
        packed = PackedCenters(self.codes.quantizer, k, np.arange(k), size=k)
        packed.place(centers)

        def ranked(block: Block, limits: Array | None) -> tuple[Array, Array]:
            labels = np.full((len(block.stored), m), -1, np.int32)
            squared = np.empty(labels.shape)
            squared[:] = np.inf if limits is None else limits[:, None]
            workspace.top_k(block, packed, labels, squared)
            return labels, squared

        return ranked

    def add_cosines(self, block: Block, centers: Array, scores: Array) -> None:
        self.workspace.add_cosines(block, padded(centers), scores)

    def assigner(self, weights: ScratchArray | None, fixed_point: FixedPoint) -> Assigner:
        return CpuAssigner(self, weights, fixed_point)

    def choose_codes(self, centers: Array, screened: float) -> None:
        """16 bits or 8, whichever is faster if that share of the pairs is screened."""
        is_int8 = int8_pays(self.codes.quantizer, self._typical_rows, centers, screened)
        if is_int8 != self.codes.quantizer.is_int8:
            self._use_codes(is_int8)

    def _use_codes(self, is_int8: bool) -> None:
        self.codes: CodesCache = CodesCache(self.rows, make_quantizer(self._typical_rows, is_int8))
        self.workspace = Workspace(self.normalization, self.codes)


class CpuAssigner(Assigner):
    def __init__(
        self, engine: CpuEngine, weights: ScratchArray | None, fixed_point: FixedPoint
    ) -> None:
        super().__init__(engine.rows, weights, fixed_point)
        self._engine, self._bounds = engine, BoundsCache(engine.rows)
        self._bounded: Array | None = None  # The centers that the bounds hold for.
        self._bounds_failed = False

    def start_over(self, k: int) -> None:
        self._bounded, self._total = None, self.new_sums(k)
        # Threads share large sums: with so many centers, they spend little time on them.
        copies = min(SUMS_BYTES // self._total.buffer.nbytes, self.rows.runtime.pool.threads)
        self._partial_sums = [self.new_sums(k) for _ in range(max(copies, 1))]

    def clear_accumulators(self) -> None:
        for part in self._partial_sums:
            part.accumulators[:] = 0

    def add(self, buffer: Array) -> None:
        self._partial_sums[0].buffer += buffer

    def sums(self) -> ClusterSums:
        self._total.buffer[:] = self._partial_sums[0].buffer
        for part in self._partial_sums[1:]:
            self._total.buffer += part.buffer
        return self._total

    def assign(self, measure: bool, resumable: Pass) -> None:
        centers = self.centers
        drift, members = self._drift(centers), distinct_centers(centers)
        # Bounds are dropped if they ruled nothing out, or if they belong to other centers.
        fresh = self._bounded is None or self._bounds_failed or resumable.is_resumed
        if fresh := fresh or not np.array_equal(members, self._members):
            self._regroup(centers, drift, members)
        packed, workspace = self._packed, self._engine.workspace
        packed.place(centers)
        packed.note_drift(drift)
        idle: SimpleQueue[ClusterSums] = SimpleQueue()
        for part in self._partial_sums:
            idle.put(part)

        def assign_block(block: Block) -> int:
            labels, before = self.labels[block.rows], np.empty(len(block.stored) + 8, np.int32)
            before[:-8] = labels
            visits = workspace.label(block, packed, labels, self._bounds[block.number], fresh)
            weights = NOTHING if self.weights is None else self.weights[block.rows]
            squared = self.squared[block.rows] if measure else NOTHING
            part = idle.get()
            try:
                workspace.accumulate(
                    block, weights, packed.panels.exact, before, labels, squared, part
                )
            finally:
                idle.put(part)
            return visits

        visits = sum(self.rows.map(assign_block, resumable=resumable))
        pairs = self.rows.count * len(packed.groups.drift)
        self._bounds_failed = not fresh and visits > 0.97 * pairs
        self._bounded = None if resumable.is_resumed else centers

    def _regroup(self, centers: Array, drift: Array, members: Array) -> None:
        self._engine.choose_codes(centers, TYPICALLY_SCREENED)
        quantizer = self._engine.codes.quantizer
        self._bounds.allocate(len(members), tile_length(quantizer))
        self._engine.codes.allocate()
        size = self._bounds.group_size
        order = members[group_alike(centers[members], drift[members], size)]
        self._members, self._packed = (members, PackedCenters(quantizer, len(centers), order, size))

    def _drift(self, centers: Array) -> Array:
        """How far each center has moved since the last assignment, rounded up."""
        if self._bounded is None:
            return np.zeros(len(centers), np.float32)
        moves, quantizer = centers - self._bounded, self._engine.codes.quantizer
        with np.errstate(over="ignore"):
            distances = np.sqrt(np.vecdot(moves, moves)) * quantizer.unit
            return (distances * (1 + quantizer.slack)).astype(np.float32)
