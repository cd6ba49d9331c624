"""Rows that the sample has missed, and that lie so far out that they may deserve a center."""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.data.dataset import Dataset
from streamkm.kmeans.init.sampling import Sample

FAR = 32  # Times the mean loss of a row.
WORTH_A_CENTER = 0.1  # Of the mean loss of a cluster.


def with_far_rows(data: Dataset, sample: Sample, centers: Array) -> Sample | None:
    """The sample with the far rows added; None if there are too few to matter.

    This costs no pass, since Lloyd's loop would begin with the same assignment.
    """
    sums = data.assign(centers, measure=True, keep=True)
    loss, sizes, limit = sums.loss, sums.counts, FAR * sums.loss / data.count

    def losses(rows: slice) -> Array:
        values = data.squared[rows] * data.weights_of(rows) if data.weighted else data.squared[rows]
        return np.where(values > limit, values, -np.inf)

    far, far_losses = data.largest(len(sample.indices) // 4, losses)
    if np.cumsum(np.append(far_losses, 0))[-1] <= WORTH_A_CENTER * loss / len(centers):
        return None
    indices = np.union1d(sample.indices, far)
    is_far, weights = np.isin(indices, far), data.weights_at(indices)
    if sample.weights is not None:
        weights[~is_far] = sample.weights[~np.isin(sample.indices, far)]
    else:  # Each cluster's sampled rows stand for its other rows, whose number is now known.
        labels = data.values_at(indices, data.labels)
        near = sizes - np.bincount(labels[is_far], minlength=len(sizes))
        sampled = np.bincount(labels[~is_far], minlength=len(sizes))
        weights[~is_far] = (near / np.maximum(sampled, 1))[labels[~is_far]]
    return Sample(indices, weights)
