"""The answer by definition: every row against every center, in plain NumPy."""

import threading
from dataclasses import replace

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.distance import add_columns, lengths, sparse_squared_distances, squared_distances
from streamkm.core.exact_sums import FixedPoint, accumulator_of
from streamkm.engines.interface import (
    Assigner,
    Block,
    ClusterSums,
    Engine,
    Probing,
    TopK,
    above_floor,
)
from streamkm.runtime.passes import Pass
from streamkm.runtime.scratch import ScratchArray


class ReferenceEngine(Engine):
    def top_k(
        self, centers: Array, m: int, probing: Probing | None = None, prices: Array | None = None
    ) -> TopK:
        def nearest(block: Block, limits: Array | None) -> tuple[Array, Array]:
            rows = self.normalization.apply(block.stored)
            table = self._table(rows, centers)
            if probing:
                groups = np.argsort(self._table(rows, probing.group_centers), kind="stable")
                table[np.argsort(groups)[:, probing.parents] >= probing.probes] = np.inf
            priced = table if prices is None else table + above_floor(prices)
            labels = np.argsort(priced, axis=1, kind="stable")[:, :m].astype(np.int32)
            squared = np.take_along_axis(table, labels, axis=1)
            found = squared < (np.inf if limits is None else limits[:, None])
            return np.where(found, labels, -1), np.where(found, squared, np.nan)

        return nearest

    def add_cosines(self, block: Block, centers: Array, scores: Array) -> None:
        # A cosine does not depend on the length, so that step is left out of it.
        normalized = self.normalization.apply(block.stored)
        rows = replace(self.normalization, unit_length=False).apply(block.stored)
        rows[~np.isfinite(rows).all(axis=1)] = 0
        for center in centers:
            both = lengths(rows) * lengths(center)
            cosines = np.abs(add_columns(rows * center)) / np.where(both > 0, both, np.inf)
            passed_over = (lengths(rows) == 0) | (normalized == center).all(axis=1)
            scores += np.where(passed_over, np.inf, cosines)

    def assigner(
        self, weights: ScratchArray | None, fixed_point: FixedPoint, probes: bool
    ) -> Assigner:
        return ReferenceAssigner(self, weights, fixed_point)

    @np.errstate(invalid="ignore")
    def measure(self, rows: Array, centers: Array) -> Array:
        return (sparse_squared_distances if self.rows.is_sparse else squared_distances)(
            rows, centers
        )

    def _table(self, rows: Array, centers: Array) -> Array:
        return np.stack([self.measure(rows, center) for center in centers], axis=1)


class ReferenceAssigner(Assigner):
    def __init__(
        self, engine: ReferenceEngine, weights: ScratchArray | None, fixed_point: FixedPoint
    ) -> None:
        super().__init__(engine.rows, weights, fixed_point)
        self._engine = engine

    def start_over(self, k: int) -> None:
        self._sums = self.new_sums(k)

    def sums(self) -> ClusterSums:
        return self._sums

    def assign(self, measure: bool, resumable: Pass, given: ScratchArray | None = None) -> None:
        nearest, adding = self._engine.top_k(self.centers, 1, self.probing), threading.Lock()

        def assign_block(block: Block) -> None:
            before = self.labels[block.rows].copy()
            labels = nearest(block, None)[0][:, 0] if given is None else given[block.rows]
            rows = self._engine.normalization.apply(block.stored)
            squared = np.where(labels < 0, np.nan, self._engine.measure(rows, self.centers[labels]))
            self.labels[block.rows], self.squared[block.rows] = labels, squared

            kept = labels >= 0
            before, labels, squared, rows = before[kept], labels[kept], squared[kept], rows[kept]
            old = before >= 0
            weights = np.ones(len(rows)) if self.weights is None else self.weights[block.rows][kept]
            gains = self._engine.measure(rows, self.centers[before]) - squared
            with adding:
                self._sums.accumulators += (
                    accumulator_of(weights * squared),
                    accumulator_of((weights * gains)[old]),
                )
                self._sums.add(before[old], rows[old], weights[old], sign=-1)
                self._sums.add(labels, rows, weights)

        self.rows.map(assign_block, resumable=resumable)
