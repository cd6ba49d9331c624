"""The silhouette, from a sample in which every cluster is present.

A plain sample of a few thousand rows would leave most of 10,000 clusters with one row or none.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamkm.base.arrays import Array
from streamkm.jobs.report.sample import Sample
from streamkm.jobs.run import Run
from streamkm.kmeans.silhouette import silhouettes

PROBES = 3000  # Shared out by size.
FEW_CLUSTERS, PROBES_EACH = 100, 30  # Up to so many clusters, each gets enough for its own figure.
RIVALS = 3


@dataclass(frozen=True)
class Separation:
    probes: Array  # The picks that were scored, ordered by cluster.
    labels: Array
    scores: Array
    weights: Array  # In proportion to the rows that each stands for.
    by_cluster: Array | None  # (k,) mean scores, if the clusters are few.

    @property
    def mean(self) -> float:
        return float(np.average(self.scores, weights=self.weights))


def measure_separation(
    run: Run, sample: Sample, radii: Array, check: Callable[[], None]
) -> Separation:
    k, picks = len(run.sizes), sample.picks
    total = int(run.sizes.sum())
    shares = np.diff(np.cumsum(run.sizes) * min(PROBES, total) // total, prepend=0)
    counts = np.maximum(shares, PROBES_EACH if k <= FEW_CLUSTERS else 0)
    counts = np.minimum(counts, np.bincount(picks.labels, minlength=k))
    places = np.arange(len(picks.labels)) - np.searchsorted(picks.labels, picks.labels)
    probes = np.flatnonzero(places < counts[picks.labels])
    labels, scores = picks.labels[probes], []

    rivals = np.concatenate([*_rivals(run, sample, radii, probes)])
    for cluster in np.unique(labels).tolist():
        check()
        others = np.setdiff1d(rivals[labels == cluster], [cluster]).tolist()
        members = np.r_[tuple(map(picks.of, [cluster, *others]))]
        own = np.arange(counts[cluster])
        scores.append(silhouettes(partial(_rows_at, sample, members), picks.labels[members], own))
    scored = np.concatenate(scores)
    means = np.bincount(labels, scored, k) / np.where(counts, counts, np.nan)
    weights = (run.sizes if k <= FEW_CLUSTERS else shares)[labels] / counts[labels]
    return Separation(probes, labels, scored, weights, means if k <= FEW_CLUSTERS else None)


def _rows_at(sample: Sample, members: Array, places: Array) -> Array:
    return sample.rows(members[places])


def _rivals(run: Run, sample: Sample, radii: Array, probes: Array) -> list[Array]:
    """For each probe, the clusters whose rows are likely to be nearest to it on average.

    A row's mean squared distance to a cluster's rows is that to their center plus their radius².
    """
    used = np.flatnonzero(run.sizes)
    centers = run.centers[used]
    centers -= (origin := np.median(centers, axis=0))
    constant = np.einsum("ij,ij->i", centers, centers) + np.square(radii[used])
    last = min(RIVALS, len(used) - 1)  # One more than the rivals, for the probe's own cluster.
    found = []
    for part in np.array_split(probes, -(-len(probes) * max(centers.shape) // (1 << 19))):
        spans = constant - 2 * (sample.rows(part) - origin) @ centers.T
        found.append(used[np.argpartition(spans, last, axis=1)[:, : last + 1]])
    return found
