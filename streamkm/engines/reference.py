"""The answer by definition: every row against every center, in plain NumPy."""

import threading
from dataclasses import replace

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Assigner, Block, Engine, Ranker, Tally
from streamkm.base.geometry import add_columns, lengths, squared_distances
from streamkm.base.scratch import ScratchArray
from streamkm.base.sums import Grid, ledger_of


class ReferenceEngine(Engine):
    def ranker(self, centers: Array, m: int) -> Ranker:
        def rank(block: Block, limits: Array | None) -> tuple[Array, Array]:
            rows = self.normalization.apply(block.stored)
            table = np.stack([squared_distances(rows, center) for center in centers], axis=1)
            labels = np.argsort(table, axis=1, kind="stable")[:, :m].astype(np.int32)
            squared = np.take_along_axis(table, labels, axis=1)
            found = squared < (np.inf if limits is None else limits[:, None])
            return np.where(found, labels, -1), np.where(found, squared, np.nan)

        return rank

    def align(self, block: Block, centers: Array, scores: Array) -> None:
        # A cosine does not depend on the length, so that step is left out of it.
        normalized = self.normalization.apply(block.stored)
        rows = replace(self.normalization, unit_length=False).apply(block.stored)
        rows[~np.isfinite(rows).all(axis=1)] = 0
        for center in centers:
            both = lengths(rows) * lengths(center)
            cosines = np.abs(add_columns(rows * center)) / np.where(both > 0, both, np.inf)
            passed_over = (lengths(rows) == 0) | (normalized == center).all(axis=1)
            scores += np.where(passed_over, np.inf, cosines)

    def assigner(self, weights: ScratchArray | None, grid: Grid) -> Assigner:
        return ReferenceAssigner(self, weights, grid)


class ReferenceAssigner(Assigner):
    def __init__(self, engine: Engine, weights: ScratchArray | None, grid: Grid) -> None:
        super().__init__(engine.rows, weights, grid)
        self._engine = engine

    def assign(self, centers: Array, measure: bool) -> Tally:
        nearest, total = self._engine.ranker(centers, 1), self.new_tally(len(centers))
        adding = threading.Lock()

        def assign_block(block: Block) -> None:
            before = np.minimum(self.labels[block.rows], len(centers) - 1)
            labels, squared = (column[:, 0] for column in nearest(block, None))
            self.labels[block.rows], self.squared[block.rows] = labels, squared

            kept = labels >= 0
            before, labels, squared = before[kept], labels[kept], squared[kept]
            rows = self._engine.normalization.apply(block.stored[kept])
            weights = 1.0 if self.weights is None else self.weights[block.rows][kept]
            gains = squared_distances(rows, centers[before]) - squared
            with adding:
                total.ledgers += ledger_of(weights * squared), ledger_of(weights * gains)
                total.add(labels, rows, weights)

        self.rows.map(assign_block)
        return total
