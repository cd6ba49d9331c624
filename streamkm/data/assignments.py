"""Assignments of all ranks' rows, which resume where an earlier attempt was stopped."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.data.blocks import BlockReader
from streamkm.data.cluster_totals import ClusterTotals
from streamkm.data.probing import CenterGrouping
from streamkm.engines.interface import Assigner
from streamkm.runtime.passes import Pass, Totals
from streamkm.runtime.scratch import ScratchArray


class Assignments:
    """An assigner keeps its sums by moving rows, so a pass saves its labels and their change."""

    def __init__(self, blocks: BlockReader, assigner: Assigner) -> None:
        self._blocks, self._assigner = blocks, assigner
        self.labels, self.squared = assigner.labels, assigner.squared
        self.centers: Array | None = None  # Of the last assignment.
        self._is_kept = False

    def assign(
        self, centers: Array, grouping: CenterGrouping | None, measure: bool, keep: bool
    ) -> ClusterTotals:
        name = ("assignment", centers, measure, self.centers)
        self._begin(centers, grouping)
        self._is_kept = keep
        return self._pass(name, measure, partial(self._assigner.assign, measure))

    def adopt(self, centers: Array, labels: ScratchArray, cause: Array) -> ClusterTotals:
        """An assignment with these labels, which depend only on the centers and on `cause`."""
        name = ("assignment", cause, centers, self.centers)
        self._begin(centers, None)
        self._is_kept = False
        return self._pass(name, True, partial(self._assigner.assign, True, given=labels))

    def recall(self, centers: Array) -> ClusterTotals | None:
        """The assignment to these centers, if it was kept, or saved by an earlier attempt."""
        blocks, is_kept, self._is_kept = self._blocks, self._is_kept, False
        if is_kept and self.centers is not None and np.array_equal(self.centers, centers):
            return self.last_totals
        self.centers = None  # A later attempt would come here with no labels, so this one does.
        for measured in (True, False):
            name = ("assignment", centers, measured)
            results = blocks.passes.recall(name, blocks.numbers, self._per_row(measured))
            if results is not None:
                self._begin(centers, None)
                self._add(results)
                return self._totals(measured)
        return None

    def _pass(
        self, name: Sequence[Any], measure: bool, work: Callable[[Pass], None]
    ) -> ClusterTotals:
        change = self._assigner.change() if self._blocks.passes.may_save else tuple
        with self._blocks.resumable(name, self._per_row(measure), change) as current:
            work(current)
        self._add(current.inherited())
        current.save_result(self._assigner.totals)
        return self._totals(measure)

    def _totals(self, measured: bool) -> ClusterTotals:
        sums, comm = self._assigner.sums(), self._blocks.runtime.comm
        self.last_totals = ClusterTotals(sums, comm, measured, self._stale)
        return self.last_totals

    def _begin(self, centers: Array, grouping: CenterGrouping | None) -> None:
        if afresh := self.centers is None or len(self.centers) != len(centers):
            self._stale = np.ones(len(centers), bool)
        self._assigner.begin(centers, grouping.probing(centers) if grouping else None, afresh)
        self.centers = centers

    def _add(self, records: Iterable[Totals]) -> None:
        for totals in records:
            self._assigner.add_totals(totals)

    def _per_row(self, measured: bool) -> list[ScratchArray]:
        return [self.labels, self.squared][: 1 + measured]
