"""Nearest centers and sums for sparse rows, with work in proportion to their entries."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.distance import lengths
from streamkm.core.exact_sums import FixedPoint, new_accumulator
from streamkm.core.normalization import Normalization
from streamkm.core.sparse_rows import SparseRows, are_complete
from streamkm.engines.interface import Assigner, Block, Engine, Labeller, Probing, TopK
from streamkm.engines.sparse.indexed_centers import IndexedCenters
from streamkm.engines.sparse.sparse_sums import SparseSums, SumGroup
from streamkm.kernels.cpu.accumulate import add_all_exactly
from streamkm.kernels.sparse.distance import add_products, entries_of
from streamkm.runtime.passes import Pass, Totals
from streamkm.runtime.scratch import ScratchArray

MOST_GROUPS, ROWS_A_GROUP, VALUES_A_GROUP = 16, 1 << 13, 1 << 18  # Less is not worth its calls.


@np.errstate(invalid="ignore")  # Incomplete rows stay incomplete.
def normalized(stored: SparseRows, normalization: Normalization) -> SparseRows:
    """The bits that `Normalization.apply` gives, if it keeps zeros."""
    rows = stored.astype(np.float64, copy=False)
    if normalization.padded_columns.size:
        rows = rows.with_values(rows.values * normalization.padded_columns[1][rows.columns])
    if normalization.unit_length:
        length = np.sqrt(_products(rows, rows.values))
        rows = rows.with_values(rows.values * rows.spread(1.0 / np.where(length > 0, length, 1.0)))
    return rows


def _products(rows: SparseRows, factors: Array) -> Array:
    own = entries_of(rows.with_values(factors)).values
    add_products(entries_of(rows), own, np.empty(8), sums := np.empty(len(rows)))
    return sums


class SparseEngine(Engine):
    def top_k(
        self, centers: Array, m: int, probing: Probing | None = None, prices: Array | None = None
    ) -> TopK:
        indexed = IndexedCenters(centers, self.rows.runtime.pool, prices)
        return lambda block, limits: indexed.nearest(self.rows_of(block), m, True, limits)

    def labeller(
        self, centers: Array, probing: Probing | None, prices: Array | None = None
    ) -> Labeller:
        indexed = IndexedCenters(centers, self.rows.runtime.pool, prices)
        return lambda block: indexed.nearest(self.rows_of(block), 1, False)[0][:, 0]

    def add_cosines(self, block: Block, centers: Array, scores: Array) -> None:
        rows = normalized(block.stored, replace(self.normalization, unit_length=False))
        rows = rows.with_values(np.where(rows.spread(are_complete(rows)), rows.values, 0))
        own, values = np.sqrt(_products(rows, rows.values)), self.rows_of(block).values
        counts = _products(rows.with_values(ones := np.ones(len(values))), ones * (values != 0))
        for center in centers:
            both, factors = own * lengths(center), center[rows.columns]
            cosines = np.abs(_products(rows, factors)) / np.where(both > 0, both, np.inf)
            is_equal = _products(rows.with_values(ones), ones * (values != factors)) == 0
            is_equal &= counts == np.count_nonzero(center)
            scores += np.where((own == 0) | is_equal, np.inf, cosines)

    def assigner(
        self, weights: ScratchArray | None, fixed_point: FixedPoint, probes: bool
    ) -> Assigner:
        return SparseAssigner(self, weights, fixed_point)

    def rows_of(self, block: Block) -> SparseRows:
        return normalized(block.stored, self.normalization)


class SparseAssigner(Assigner):
    """It keeps no bounds: sparse rows are nearly as far from all centers, so none would hold."""

    def __init__(
        self, engine: SparseEngine, weights: ScratchArray | None, fixed_point: FixedPoint
    ) -> None:
        super().__init__(engine.rows, weights, fixed_point)
        self._engine = engine

    def start_over(self, k: int) -> None:
        count, width = sum(self.rows.runtime.comm.allgather(self.rows.count)), self.rows.width
        groups = min(max(count // ROWS_A_GROUP, k * width // VALUES_A_GROUP) + 1, MOST_GROUPS)
        self._sums = SparseSums(k, width, self.fixed_point, self.weights is not None, groups)

    def sums(self) -> SparseSums:
        return self._sums

    def assign(self, measure: bool, resumable: Pass, given: ScratchArray | None = None) -> None:
        pool, sums = self.rows.runtime.pool, self._sums
        indexed = IndexedCenters(self.centers, pool)

        def assign_block(block: Block) -> None:
            rows, labels = self._engine.rows_of(block), self.labels[block.rows]
            found = indexed.nearest(rows, 1, False)[0][:, 0] if given is None else given[block.rows]
            weights = np.ones(len(rows)) if self.weights is None else self.weights[block.rows]
            moved, totals = np.flatnonzero(found != labels), new_accumulator(2)
            if len(left := moved[labels[moved] >= 0]):
                before, after = (indexed.measure(rows, left, one[left]) for one in (labels, found))
                add_all_exactly(totals[1], weights[left] * (before - after))
                sums.move(rows, left, labels[left], weights[left], sign=-1)
            sums.move(rows, moved, found[moved], weights[moved], sign=1)
            labels[:] = found
            if measure:
                self.squared[block.rows] = indexed.measure(rows, np.arange(len(rows)), labels)
                add_all_exactly(totals[0], weights * self.squared[block.rows])
            with sums.lock:
                sums.accumulators += totals

        self.rows.map(assign_block, resumable=resumable)
        pool.map(SumGroup.sums, sums.groups)

    def totals(self) -> Totals:
        for group in self._sums.groups:
            yield from entries_of(group.sums())
        yield from super().totals()

    def change(self) -> Callable[[], Totals]:
        before, of_buffer = [group.sums() for group in self._sums.groups], super().change()

        def change() -> Totals:
            for group, old in zip(self._sums.groups, before, strict=True):
                yield from entries_of(group.since(old))
            yield from of_buffer()

        return change

    def add_totals(self, totals: Totals) -> None:
        arrays = iter(totals)
        for group in self._sums.groups:
            starts, columns, limbs = islice(arrays, 3)
            group.add_sums(SparseRows(starts, columns.view(np.int32), limbs, self.rows.width))
            group.sums()
        super().add_totals(arrays)
