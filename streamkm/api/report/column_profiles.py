"""The columns in which each cluster differs most from the whole, in the input's units."""

from typing import NamedTuple

import numpy as np

from streamkm.api.report.sampled_rows import SampledRows
from streamkm.api.run import Run
from streamkm.core.arrays import Array

WIDEST_UNNAMED = 16  # Wider rows without names are embeddings, whose columns mean nothing alone.
NOTABLE, NOTED = 0.25, 4  # Deviations, and columns for each cluster.
MAPPED_COLUMNS, MAPPED_CLUSTERS = 12, 40


class Difference(NamedTuple):
    name: str
    mean: float
    overall: float
    deviations: float  # From the overall mean.


class ColumnProfiles:
    def __init__(self, run: Run, means: Array, variances: Array) -> None:
        """(k, d) each cluster's means, and (d,) the mean variance within the clusters."""
        numbered = [f"Column {at + 1}" for at in range(means.shape[1])]
        self._names, self._means = run.attributes.column_names or numbered, means
        shares = run.sizes / run.sizes.sum()
        self._overall = np.einsum("i,ij", shares, means)
        between = np.einsum("i,ij", shares, np.square(means - self._overall))
        total = between + variances
        is_varied = total > np.square(1e-12 * self._overall)
        self._deviations = np.where(is_varied, np.sqrt(total), np.inf)
        explained = between / np.square(self._deviations)
        self._mapped = np.argsort(-explained, kind="stable")[:MAPPED_COLUMNS].tolist()
        largest = np.argsort(-run.sizes, kind="stable")[:MAPPED_CLUSTERS]
        self.mapped_clusters = sorted(largest[run.sizes[largest] > 0].tolist())

    def notable(self, cluster: int) -> list[Difference]:
        sizes = np.abs(self._means[cluster] - self._overall) / self._deviations
        best = np.argsort(-sizes, kind="stable")[:NOTED]
        return self._differences(cluster, best[sizes[best] >= NOTABLE].tolist())

    def mapped(self, cluster: int) -> list[Difference]:
        """In the columns that tell the clusters apart best."""
        return self._differences(cluster, self._mapped)

    def _differences(self, cluster: int, columns: list[int]) -> list[Difference]:
        means, overall = self._means[cluster], self._overall
        return [
            Difference(
                self._names[at],
                means[at],
                overall[at],
                (means[at] - overall[at]) / self._deviations[at],
            )
            for at in columns
        ]


def column_profiles(run: Run, sample: SampledRows | None) -> ColumnProfiles | None:
    """The means are the centers, unless those are of unit-length rows or of other rows."""
    k, width = run.centers.shape
    is_telling = run.attributes.column_names or width <= WIDEST_UNNAMED
    if np.count_nonzero(run.sizes) < 2 or not is_telling or run.attributes.sparse:
        return None
    are_means = run.attributes.job == "cluster" and not run.normalization.unit_length
    if not (sample or are_means):
        return None
    means = run.normalization.undo(run.centers) if are_means else np.zeros((k, width))
    variances = np.zeros(width)
    shares = run.sizes / run.sizes.sum()
    for cluster in np.flatnonzero(run.sizes).tolist() if sample else ():
        assert sample
        rows = sample.stored[:][sample.places[sample.picks.of(cluster)]].astype(np.float64)
        variances += rows.var(axis=0) * shares[cluster]
        if not are_means:
            means[cluster] = rows.mean(axis=0)
    return ColumnProfiles(run, means, variances)
