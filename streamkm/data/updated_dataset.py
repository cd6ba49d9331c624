"""New rows, together with the centers that stand for the rows of an earlier fit."""

from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.distance import squared_distances
from streamkm.data.cluster_totals import ClusterTotals
from streamkm.data.dataset import Dataset
from streamkm.engines.interface import ClusterSums


class UpdatedDataset(Dataset):
    """Each old center is a row of its mass that never leaves its cluster, so numbers are kept."""

    def __init__(self, old_centers: Array, old_masses: Array, *dataset: Any) -> None:
        super().__init__(*dataset)
        self._old_centers, self._old_masses = old_centers, old_masses

    def assign(self, centers: Array, measure: bool, keep: bool = False) -> ClusterTotals:
        return self._with_old(super().assign(centers, measure, keep))

    def recall(self, centers: Array) -> ClusterTotals | None:
        totals = super().recall(centers)
        return totals and self._with_old(totals)

    def means(
        self, sums: ClusterSums, clusters: Array, centers: Array
    ) -> tuple[Array, Array, Array]:
        new_means, new_masses, _ = super().means(sums, clusters, centers)
        old, masses = self._old_centers[clusters], self._old_masses[clusters] + new_masses
        shares = np.divide(new_masses, masses, np.ones(len(masses)), where=masses > 0)[:, None]
        means = np.where(shares == 1, new_means, old + shares * (new_means - old))
        return means, masses, squared_distances(means, centers)

    def _with_old(self, totals: ClusterTotals) -> ClusterTotals:
        totals.is_empty &= self._old_masses == 0
        return totals
