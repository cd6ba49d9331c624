"""Wide sparse rows as narrow dense ones, with much the same clusters: a count sketch.

Charikar, Chen and Farach-Colton, "Finding frequent items in data streams", 2002.
"""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.core.sparse_rows import SparseRows

WIDEST_UNSKETCHED, SKETCH_WIDTH = 2048, 1024
# Columns that share a place would else seem to be clusters, and are mostly noise.
LESSER = 0.25


def sketch_width(width: int) -> int:
    return width if width <= WIDEST_UNSKETCHED else SKETCH_WIDTH


def ranks_of(importance: Array) -> Array:
    """From 0 for the most important."""
    return np.argsort(np.argsort(-importance, kind="stable"))


class Sketch:
    """Columns are dealt out by their `importance`, so the most important never share a place."""

    def __init__(self, importance: Array) -> None:
        self.width, ranks = sketch_width(len(importance)), ranks_of(importance)
        self._places = ranks % self.width
        signs = np.where(CounterRng("sketch").uniform(len(ranks)) < 0.5, -1.0, 1.0)
        self._factors = signs * np.where(ranks < self.width, 1, LESSER)

    def of(self, rows: SparseRows) -> Array:
        cells = rows.numbers * self.width + self._places[rows.columns]
        sums = np.bincount(cells, rows.values * self._factors[rows.columns], len(rows) * self.width)
        return sums.astype(np.float64, copy=False).reshape(-1, self.width)
