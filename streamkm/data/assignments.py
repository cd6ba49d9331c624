"""Assignments of all ranks' rows, which resume where an earlier attempt was stopped."""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.data.blocks import BlockReader
from streamkm.engines.interface import Assigner, ClusterSums
from streamkm.runtime.passes import Totals
from streamkm.runtime.scratch import ScratchArray


class Assignments:
    """An assigner keeps its sums by moving rows, so a pass saves its labels and their change."""

    def __init__(self, blocks: BlockReader, assigner: Assigner) -> None:
        self._blocks, self._assigner = blocks, assigner
        self.labels, self.squared = assigner.labels, assigner.squared
        self.centers: Array | None = None  # Of the last assignment.
        self._kept: ClusterSums | None = None

    def assign(self, centers: Array, measure: bool, keep: bool) -> ClusterSums:
        assigner, name = self._assigner, ("assignment", centers, measure, self.centers)
        assigner.begin(centers, afresh=self.centers is None)
        self.centers, self._kept = centers, None
        before = assigner.sums().buffer.copy() if self._blocks.passes.may_save else 0

        def change() -> Totals:
            return {"sums": assigner.sums().buffer - before}

        with self._blocks.resumable(name, self._per_row(measure), change) as current:
            assigner.assign(measure, current)
        for totals in current.inherited():
            assigner.add(totals["sums"])
        current.save_result(lambda: {"sums": assigner.sums().buffer})
        sums = self._reduced(measure)
        self._kept = sums if keep else None
        return sums

    def recall(self, centers: Array) -> ClusterSums | None:
        """The assignment to these centers, if it was kept, or saved by an earlier attempt."""
        blocks, kept, self._kept = self._blocks, self._kept, None
        if kept and self.centers is not None and np.array_equal(self.centers, centers):
            return kept
        if blocks.passes.may_save:  # A later attempt will come here with no labels either.
            self.centers = None
        for measured in (True, False):
            name = ("assignment", centers, measured)
            results = blocks.passes.recall(name, blocks.numbers, self._per_row(measured))
            if results is not None:
                self._assigner.begin(centers, afresh=True)
                for totals in results:
                    self._assigner.add(totals["sums"])
                self.centers = centers
                return self._reduced(measured)
        return None

    def _per_row(self, measured: bool) -> list[ScratchArray]:
        return [self.labels, self.squared][: 1 + measured]

    def _reduced(self, measured: bool) -> ClusterSums:
        sums = self._assigner.sums()
        self._blocks.runtime.comm.allreduce(sums.buffer)
        sums.is_measured = measured
        return sums
