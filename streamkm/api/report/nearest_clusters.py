"""Each cluster's nearest others, by their centers."""

from collections.abc import Sequence

import numpy as np

from streamkm.core.arrays import Array

NEAREST = 3


class NearestClusters:
    def __init__(self, sizes: Array, centers: Array) -> None:
        self._used = np.flatnonzero(sizes)
        self._centers = centers[self._used]
        self._centers -= np.median(self._centers, axis=0)
        self._norms = np.einsum("ij,ij->i", self._centers, self._centers)

    def of(self, clusters: Sequence[int]) -> dict[int, list[tuple[int, float]]]:
        """With their distances. Empty clusters have none, and are none."""
        own = np.flatnonzero(np.isin(self._used, clusters))
        count = min(NEAREST, len(self._used) - 1)
        squared = self._norms - 2 * self._centers[own] @ self._centers.T
        squared[np.arange(len(own)), own] = np.inf
        found = {}
        for at, others in zip(own, np.argpartition(squared, count, axis=1)[:, :count], strict=True):
            distances = np.linalg.norm(self._centers[others] - self._centers[at], axis=1)
            pairs = sorted(zip(distances.tolist(), self._used[others].tolist(), strict=True))
            found[int(self._used[at])] = [(cluster, distance) for distance, cluster in pairs]
        return found
