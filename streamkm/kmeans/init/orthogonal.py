"""PSC's initializer: each next center is the row most nearly orthogonal to those so far.

Chen, Song, Bai, Lin and Chang, "Parallel Spectral Clustering in Distributed Systems", 2011.
"""

from collections.abc import Iterator

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.data.dataset import Dataset
from streamkm.engines.interface import Block
from streamkm.kmeans.init.sampling import random_rows
from streamkm.runtime.scratch import ScratchArray


def psc_first_row(count: int) -> int:
    """PSC never seeds `rand()`, so with glibc it always draws this row."""
    return count * 1804289383 // 2147483647


def first_center(data: Dataset, row: int) -> Array:
    """The given row, unless it has no direction."""
    center = data.rows_at(np.array([row]))
    if center.any() and np.isfinite(center).all():
        return center
    other = _most_orthogonal(data, np.zeros((1, data.width)), data.new_per_row())
    return center if other is None else other


def orthogonal(data: Dataset, centers: Array, k: int, rng: CounterRng) -> Iterator[Array]:
    """The centers after each pass, going on from those given, until there are k."""
    data.begin("choosing orthogonal centers", k - len(centers))
    scores, unscored = data.new_per_row(), centers
    while len(centers) < k:
        found = _most_orthogonal(data, unscored, scores)
        if found is None:  # Only zero rows and repeats are left, so any will do.
            found = data.rows_at(random_rows(data, k - len(centers), rng))
        centers, unscored = np.concatenate([centers, found]), found
        yield centers


def _most_orthogonal(data: Dataset, centers: Array, scores: ScratchArray) -> Array | None:
    """Add the alignments with `centers` to the scores, and return the row with the least."""
    engine = data.engine

    def add_cosines(block: Block) -> tuple[float, int]:
        own = scores[block.rows]
        engine.add_cosines(block, centers, own)
        if data.weighted:
            own[data.weights_of(block.rows) == 0] = np.inf
        best = int(own.argmin())
        return float(own[best]), data.first + block.rows.start + best

    score, row = data.least(data.map(add_cosines))
    return data.rows_at(np.array([row])) if score < np.inf else None
