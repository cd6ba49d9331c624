"""Rows that the sample has missed, and that lie so far out that they may deserve a center."""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.data.dataset import Dataset
from streamkm.kmeans.init.sampling import Sample

WITH_FAR_ROWS = "with far rows"
FAR = 32  # Times the mean loss of a row.
WORTH_A_CENTER = 0.1  # Of the mean loss of a cluster.


def with_far_rows(data: Dataset, sample: Sample, size: int, centers: Array) -> Sample | None:
    """The sample of `size` with the far rows added; None if there are too few to matter.

    This costs no pass, since Lloyd's loop would begin with the same assignment.
    """
    sums = data.assign(centers, measure=True, keep=True)
    loss, sizes, limit = sums.loss, sums.counts, FAR * sums.loss / data.count

    def losses(rows: slice) -> Array:
        values = data.squared[rows] * data.weights_of(rows) if data.weighted else data.squared[rows]
        return np.where(values > limit, values, -np.inf)

    far, far_losses = data.largest(max(size // 4, 1), losses)
    if np.cumsum(np.append(far_losses, 0))[-1] <= WORTH_A_CENTER * loss / len(centers):
        return None
    far = data.own(np.sort(far))
    indices = np.union1d(sample.own, far)
    is_far = np.isin(indices, far)
    weights = np.ones(len(indices)) if data.weights is None else data.weights[indices]
    if sample.weights is not None:
        weights[~is_far] = sample.weights[~np.isin(sample.own, far)]
    else:  # Each cluster's sampled rows stand for its other rows, whose number is now known.
        labels = data.labels[indices]
        near = sizes - data.added(np.bincount(labels[is_far], minlength=len(sizes)))
        sampled = data.added(np.bincount(labels[~is_far], minlength=len(sizes)))
        weights[~is_far] = (near / np.maximum(sampled, 1))[labels[~is_far]]
    return Sample(WITH_FAR_ROWS, indices, weights)
