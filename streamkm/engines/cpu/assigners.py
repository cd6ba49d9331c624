"""Lloyd's assignments on the CPU: exact ones with bounds, or those that probe a few groups."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.exact_sums import FixedPoint
from streamkm.engines.cpu.caches import BoundsCache, tile_length
from streamkm.engines.cpu.center_groups import distinct_centers, group_alike
from streamkm.engines.cpu.direct_centers import direct_centers
from streamkm.engines.cpu.packed_centers import PackedCenters, as_exact
from streamkm.engines.cpu.screening import Screening
from streamkm.engines.cpu.thread_sums import ThreadSums
from streamkm.engines.interface import Assigner, Block, ClusterSums
from streamkm.kernels.cpu.direct import DirectCenters
from streamkm.runtime.passes import Pass
from streamkm.runtime.scratch import ScratchArray

TYPICALLY_SCREENED = 0.33  # The share of pairs that the bounds leave, over a whole run.
VALUES_AT_ONCE = 1 << 18
NOTHING = np.empty(0)

# Sets a block's labels, and returns whether it has also filled in the squared distances.
Relabel: TypeAlias = Callable[[Block, Array, Array], bool]


class CpuAssigner(Assigner):
    def __init__(
        self, screening: Screening, weights: ScratchArray | None, fixed_point: FixedPoint
    ) -> None:
        super().__init__(screening.rows, weights, fixed_point)
        self._screening = screening

    def start_over(self, k: int) -> None:
        self._sums = ThreadSums(partial(self.new_sums, k), self.rows.runtime.pool.threads)

    def sums(self) -> ClusterSums:
        return self._sums.merged()

    def assign(self, measure: bool, resumable: Pass, given: ScratchArray | None = None) -> None:
        exact = as_exact(self.centers)
        label = self._labeller(exact, resumable) if given is None else self._copier(given)
        workspace = self._screening.workspace

        def assign_block(block: Block) -> None:
            labels, before = self.labels[block.rows], np.empty(len(block.stored) + 8, np.int32)
            before[:-8] = labels
            weights = NOTHING if self.weights is None else self.weights[block.rows]
            squared = self.squared[block.rows] if measure else NOTHING
            if not label(block, labels, squared) and measure:
                workspace.measure(block, exact, labels, squared)
            workspace.accumulate(block, weights, exact, before, labels, squared, self._sums)

        self.rows.map(assign_block, resumable=resumable)

    def _copier(self, given: ScratchArray) -> Relabel:
        def copy(block: Block, labels: Array, _: Array) -> bool:
            labels[:] = given[block.rows]
            return False

        return copy

    @abstractmethod
    def _labeller(self, exact: Array, resumable: Pass) -> Relabel:
        """For this pass."""


class ProbingAssigner(CpuAssigner):
    def _labeller(self, exact: Array, resumable: Pass) -> Relabel:
        nearest = self._screening.top_k(exact, 1, self.probing)

        def label(block: Block, labels: Array, squared: Array) -> bool:
            found, distances = nearest(block, None)
            labels[:], squared[:] = found[:, 0], distances[: len(squared), 0]
            return True

        return label


class BoundedAssigner(CpuAssigner):
    def start_over(self, k: int) -> None:
        super().start_over(k)
        self._bounds, self._leads = BoundsCache(self.rows), ScratchArray(np.empty(0, np.float32))
        self._bounded: Array | None = None  # The centers that the bounds or the leads hold for.
        self._was_direct = False
        self._visits: list[int] = []  # In the last pass, unless its bounds were fresh.

    def _copier(self, given: ScratchArray) -> Relabel:
        self._bounded = None
        return super()._copier(given)

    def _labeller(self, exact: Array, resumable: Pass) -> Relabel:
        # A pass that resumes leaves out some rows, whose bounds then hold for nothing.
        drift = None if resumable.is_resumed else self._drift(exact)
        self._bounded = None if resumable.is_resumed else exact
        quantizer, was_direct = self._screening.codes.quantizer, self._was_direct
        direct = direct_centers(
            quantizer, exact, self.rows.width, "repeated", drift if was_direct else None
        )
        self._was_direct = direct is not None
        return (
            self._by_leads(direct)
            if direct
            else self._by_bounds(exact, None if was_direct else drift)
        )

    def _by_leads(self, direct: DirectCenters) -> Relabel:
        if len(self._leads) < self.rows.count:
            self._leads = self.rows.runtime.scratch.zeros(self.rows.count, np.float32)

        def label(block: Block, labels: Array, _: Array) -> bool:
            self._screening.workspace.label_directly(direct, block, labels, self._leads[block.rows])
            return False

        return label

    def _by_bounds(self, exact: Array, drift: Array | None) -> Relabel:
        members = distinct_centers(self.centers)
        # Bounds are dropped if they ruled nothing out, or if they belong to other centers.
        fresh = (
            drift is None
            or sum(self._visits) > 0.97 * self.rows.count * len(self._packed.groups.drift)
            or not np.array_equal(members, self._members)
        )
        drift = np.zeros(len(exact), np.float32) if drift is None else drift
        if fresh:
            self._regroup(drift, members)
        self._visits = []
        packed, workspace = self._packed, self._screening.workspace
        packed.place(exact)
        packed.note_drift(drift)

        def label(block: Block, labels: Array, _: Array) -> bool:
            visits = workspace.label(block, packed, labels, self._bounds[block.number], fresh)
            self._visits.append(0 if fresh else visits)
            return False

        return label

    def _regroup(self, drift: Array, members: Array) -> None:
        self._screening.choose_codes(self.centers, TYPICALLY_SCREENED)
        quantizer = self._screening.codes.quantizer
        self._bounds.allocate(len(members), tile_length(quantizer))
        self._screening.codes.allocate()
        size = self._bounds.group_size
        order = group_alike(self.centers, members, drift[members], size)
        vars(self).pop("_packed", None)  # Its memory is free for the next.
        self._members, self._packed = members, PackedCenters(quantizer, len(drift), order, size)

    def _drift(self, exact: Array) -> Array | None:
        """How far each center has moved since the last assignment, rounded up."""
        if self._bounded is None:
            return None
        squares, step = np.empty(len(exact)), VALUES_AT_ONCE // exact.shape[1] + 1
        quantizer = self._screening.codes.quantizer
        with np.errstate(over="ignore"):
            for first in range(0, len(exact), step):
                moves = exact[first : first + step] - self._bounded[first : first + step]
                squares[first : first + step] = np.vecdot(moves, moves)
            return (np.sqrt(squares) * quantizer.unit * (1 + quantizer.slack)).astype(np.float32)
