"""How much nearer rows are to their own cluster than to the next one (Rousseeuw 1987)."""

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.geometry import padded
from streamkm.kernels.pairs import add_distances


def silhouettes(rows: Array, labels: Array, probes: Array) -> Array:
    """From −1 to 1, for the rows at the indices `probes`, with all `rows` as their clusters.

    A row that is alone in its cluster scores 0, as do all if there is one cluster.
    """
    _, clusters, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    own, each = clusters[probes], np.arange(len(probes))
    totals = np.zeros((len(probes), len(sizes)))
    add_distances(padded(rows), clusters, probes, totals)

    within = totals[each, own] / np.maximum(sizes[own] - 1, 1)
    totals[each, own] = np.inf
    between = (totals / sizes).min(axis=1)
    larger = np.maximum(within, between)
    defined = (sizes[own] > 1) & (larger > 0) & (len(sizes) > 1)
    return np.divide(between - within, larger, out=np.zeros(len(probes)), where=defined)
