"""Wide sparse rows as narrow dense ones, with nearly the same distances: a count sketch.

Charikar, Chen and Farach-Colton, "Finding frequent items in data streams", 2002.
"""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.core.sparse_rows import SparseRows

WIDEST_UNSKETCHED, SKETCH_WIDTH = 2048, 1024


def sketch_width(width: int) -> int:
    return width if width <= WIDEST_UNSKETCHED else SKETCH_WIDTH


class Sketch:
    """Columns are dealt out by their `importance`, so the most important never share a place."""

    def __init__(self, importance: Array) -> None:
        self.width, count = sketch_width(len(importance)), len(importance)
        self._places = np.empty(count, np.int32)
        self._places[np.argsort(-importance, kind="stable")] = np.arange(count) % self.width
        self._signs = np.where(CounterRng("sketch").uniform(count) < 0.5, -1.0, 1.0)

    def of(self, rows: SparseRows) -> Array:
        cells = rows.numbers * self.width + self._places[rows.columns]
        sums = np.bincount(cells, rows.values * self._signs[rows.columns], len(rows) * self.width)
        return sums.astype(np.float64, copy=False).reshape(-1, self.width)
