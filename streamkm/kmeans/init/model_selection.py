"""Several initializations or k, compared on one sample. Only the best is fitted on all rows."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.data.dataset import Dataset
from streamkm.data.sketched_rows import stand_in
from streamkm.kmeans.init.sampling import stratified_indices
from streamkm.kmeans.silhouette import Silhouettes

SCORED_ROWS, DISTANCES = (128, 1024), 1 << 21  # The least and the most rows; pairs in all.


def silhouette_shape(count: int, k: int) -> tuple[int, int]:
    """How many rows are scored, and among how many."""
    among = min(max(4096, 16 * k), count)
    return min(max(DISTANCES // among, SCORED_ROWS[0]), SCORED_ROWS[1], among), among


class Candidates:
    """For each k, the initialization with the least loss; among those, the best silhouette."""

    def __init__(self, data: Dataset, sample: Dataset, largest_k: int, rng: CounterRng) -> None:
        self._sample, self._largest_k, self._rng = sample, largest_k, rng
        self._scale = 1 if sample.weighted else (data.count - data.incomplete) / sample.count
        self.scores: dict[int, dict[str, Any]] = {}

    def add(self, k: int, number: int, loss: float, labels: Any) -> bool:
        """With the loss on the sample, and this rank's labels. True if it is the best for its k."""
        loss *= self._scale
        if k in self.scores and self.scores[k]["loss"] <= loss:
            return False
        indices, silhouettes = self._silhouettes
        values = silhouettes.of(self._sample.values_at(indices, labels))
        score = math.fsum(values.tolist()) / len(values)
        self.scores[k] = {"k": k, "start": number, "loss": loss, "silhouette": score}
        return True

    def best_k(self) -> int:
        return max(self.scores, key=lambda k: self.scores[k]["silhouette"])

    def table(self) -> tuple[dict[str, Any], ...]:
        best = self.scores and self.best_k()
        return tuple({**score, "chosen": k == best} for k, score in self.scores.items())

    @cached_property
    def _silhouettes(self) -> tuple[Array, Silhouettes]:
        """The rows that silhouettes are taken among are drawn by weight, and serve for every k."""
        sample, rng = stand_in(self._sample), self._rng.child("silhouettes")
        scored, among = silhouette_shape(sample.count, self._largest_k)
        if sample.weighted:
            running = np.cumsum(sample.weights_at(np.arange(sample.count)))
            marks = (np.arange(among) + rng.uniform(among)) * (running[-1] / among)
            indices = np.searchsorted(running, marks).clip(max=sample.count - 1)
        else:
            indices = stratified_indices(sample.count, among, rng)
        places = np.arange(scored) * among // scored
        pool = sample.blocks.runtime.pool
        return indices, Silhouettes(lambda at: sample.rows_at(indices[at]), among, places, pool)
