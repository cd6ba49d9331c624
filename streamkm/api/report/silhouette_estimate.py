"""The silhouette, from a sample in which every cluster is present.

A plain sample of a few thousand rows would leave most of 10,000 clusters with one row or none.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamkm.api.report.sampled_rows import SampledRows
from streamkm.api.run import Run
from streamkm.core.arrays import Array
from streamkm.kmeans.silhouette import Silhouettes
from streamkm.runtime.thread_pool import ThreadPool

SCORED_ROWS = 3000  # Shared out by size.
FEW_CLUSTERS, SCORED_EACH = 100, 30  # Up to so many clusters, each gets enough for its own figure.
NEIGHBOURS = 3


@dataclass(frozen=True)
class SilhouetteEstimate:
    scored: Array  # The picks that were scored, ordered by cluster.
    labels: Array
    scores: Array
    weights: Array  # In proportion to the rows that each stands for.
    by_cluster: Array | None  # (k,) mean scores, if the clusters are few.

    @property
    def mean(self) -> float:
        return float(np.average(self.scores, weights=self.weights))


def estimate_silhouette(
    run: Run, centers: Array, sample: SampledRows, radii: Array, pool: ThreadPool
) -> SilhouetteEstimate:
    k, picks = len(run.sizes), sample.picks
    total = int(run.sizes.sum())
    shares = np.diff(np.cumsum(run.sizes) * min(SCORED_ROWS, total) // total, prepend=0)
    counts = np.maximum(shares, SCORED_EACH if k <= FEW_CLUSTERS else 0)
    counts = np.minimum(counts, np.bincount(picks.labels, minlength=k))
    places = np.arange(len(picks.labels)) - np.searchsorted(picks.labels, picks.labels)
    scored = np.flatnonzero(places < counts[picks.labels])
    labels, scores = picks.labels[scored], []

    neighbours = np.concatenate([*_neighbours(run, centers, sample, radii, scored)])
    for cluster in np.unique(labels).tolist():
        others = np.setdiff1d(neighbours[labels == cluster], [cluster]).tolist()
        members = np.r_[tuple(map(picks.of, [cluster, *others]))]
        own = np.arange(counts[cluster])
        silhouettes = Silhouettes(partial(_rows_at, sample, members), len(members), own, pool)
        scores.append(silhouettes.of(picks.labels[members]))
    values = np.concatenate(scores)
    means = np.bincount(labels, values, k) / np.where(counts, counts, np.nan)
    weights = (run.sizes if k <= FEW_CLUSTERS else shares)[labels] / counts[labels]
    return SilhouetteEstimate(scored, labels, values, weights, means if k <= FEW_CLUSTERS else None)


def _rows_at(sample: SampledRows, members: Array, places: Array) -> Array:
    return sample.rows(members[places])


def _neighbours(
    run: Run, centers: Array, sample: SampledRows, radii: Array, scored: Array
) -> list[Array]:
    """For each scored row, the clusters whose rows are likely to be nearest to it on average.

    A row's mean squared distance to a cluster's rows is that to their center plus their radius².
    """
    used = np.flatnonzero(run.sizes)
    centers = centers[used]
    centers -= (origin := np.median(centers, axis=0))
    constant = np.einsum("ij,ij->i", centers, centers) + np.square(radii[used])
    last = min(NEIGHBOURS, len(used) - 1)  # One more, for the row's own cluster.
    found = []
    step = max((1 << 19) // max(centers.shape), 16)  # Each step reads all the centers.
    for part in np.array_split(scored, -(-len(scored) // step)):
        squared = constant - 2 * (sample.rows(part) - origin) @ centers.T
        found.append(used[np.argpartition(squared, last, axis=1)[:, : last + 1]])
    return found
