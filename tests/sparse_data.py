"""Sparse matrices to cluster."""

import numpy as np
import scipy.sparse


def documents(n, d, topics=8, length=12, seed=0):
    """Each row has half its terms from its topic's few, and half from all."""
    rng = np.random.default_rng(seed)
    own = (rng.integers(topics, size=(n, 1)) * 5 + rng.integers(5, size=(n, length // 2))) % d
    columns = np.hstack([own, rng.integers(d, size=own.shape)]).ravel()
    entries = rng.uniform(0.5, 2, len(columns)), (np.arange(len(columns)) // length, columns)
    return scipy.sparse.csr_array(entries, shape=(n, d))
