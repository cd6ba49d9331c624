"""How much nearer rows are to their own cluster than to the next one (Rousseeuw 1987)."""

from collections.abc import Callable

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.distance import padded
from streamkm.kernels.cpu.pair_sums import add_distances

VALUES_AT_ONCE = 1 << 19


def silhouettes(rows_at: Callable[[Array], Array], labels: Array, scored: Array) -> Array:
    """From −1 to 1, for the rows at the indices `scored`, with all rows as their clusters.

    A row that is alone in its cluster scores 0, as do all if there is one cluster.
    """
    _, clusters, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    own, each = clusters[scored], np.arange(len(scored))
    totals = np.zeros((len(scored), len(sizes)))
    scored_rows = padded(rows_at(scored))
    step = max(VALUES_AT_ONCE // scored_rows.shape[1], 1)
    for first in range(0, len(labels), step):
        part = np.arange(first, min(first + step, len(labels)))
        add_distances(padded(rows_at(part)), clusters[part], scored_rows, totals)

    within = totals[each, own] / np.maximum(sizes[own] - 1, 1)
    totals[each, own] = np.inf
    between = (totals / sizes).min(axis=1)
    larger = np.maximum(within, between)
    defined = (sizes[own] > 1) & (larger > 0) & (len(sizes) > 1)
    return np.divide(between - within, larger, out=np.zeros(len(scored)), where=defined)
