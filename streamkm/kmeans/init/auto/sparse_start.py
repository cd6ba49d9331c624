"""Centers for wide sparse rows: from the search on their sketch, or else from single columns.

Many clusters of short texts are a term each, which splitting clusters in halves seldom finds.
"""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.sketch import ranks_of
from streamkm.data.dataset import Dataset
from streamkm.data.sketched_rows import importance_of, unit_rows
from streamkm.engines.interface import Block
from streamkm.kmeans.update import update

LEAST_VALUE = 0.2  # In a unit row, for its column to be the row's term.


def sparse_centers(sample: Dataset, found: Array, k: int, may_replace: bool) -> Array:
    """The means by the labels that the search has `found`, unless terms give a lower loss."""
    sample.begin("comparing starts", passes=None)
    centers = _means(sample, found, k)
    if may_replace:
        loss = sample.assign(centers, measure=True).loss
        of_terms = _means(sample, _by_terms(sample, k), k)
        centers = of_terms if sample.assign(of_terms, measure=True).loss < loss else centers
    sample.forget_assignment()
    return centers


def _means(sample: Dataset, labels: Array, k: int) -> Array:
    origins = np.zeros((k, sample.width))
    sample.forget_assignment()
    return update(sample, origins, sample.adopt(origins, labels)).centers


def _by_terms(sample: Dataset, k: int) -> Array:
    """Each row's largest among the k − 1 most important columns. The last cluster has the rest."""
    ranks = ranks_of(importance_of(sample))

    def label(block: Block) -> Array:
        rows = unit_rows(sample, block)
        sizes, own = np.abs(rows.values), ranks[rows.columns]
        at = np.flatnonzero((own < k - 1) & (sizes >= LEAST_VALUE))
        at, labels = at[np.argsort(sizes[at], kind="stable")], np.full(len(rows), k - 1, np.int32)
        labels[rows.numbers[at]] = own[at]  # The last of a row's stays.
        return labels

    return np.concatenate([np.empty(0, np.int32), *sample.map(label)])
