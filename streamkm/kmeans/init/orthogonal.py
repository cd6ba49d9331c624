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
    other = _most_orthogonal(data, np.zeros((1, data.width)), 0, data.new_per_row())
    return center if other is None else other


def orthogonal(data: Dataset, centers: Array, k: int, rng: CounterRng) -> Iterator[Array]:
    """The centers after each pass, going on from those given, until there are k."""
    data.begin("choosing orthogonal centers", k - len(centers))
    scores, scored = data.new_per_row(), 0
    while len(centers) < k:
        found = _most_orthogonal(data, centers, scored, scores)
        if found is None:  # Only zero rows and repeats are left, so any will do.
            found = data.rows_at(random_rows(data, k - len(centers), rng))
        centers, scored = np.concatenate([centers, found]), len(centers)
        yield centers


def _most_orthogonal(
    data: Dataset, centers: Array, scored: int, scores: ScratchArray
) -> Array | None:
    """Add the alignments with the centers from `scored` on, and return the row with the least."""
    engine = data.engine

    def add_cosines(block: Block) -> None:
        engine.add_cosines(block, centers[scored:], own := scores[block.rows])
        if data.weighted:
            own[data.weights_of(block.rows) == 0] = np.inf

    data.fill(("orthogonal", centers), scores, add_cosines)
    best, _ = data.largest(1, lambda rows: -scores[rows])
    return data.rows_at(best) if len(best) else None
