"""Spectral clustering as PSC does it, on three rings that plain k-means cannot tell apart.

    python examples/spectral_clustering.py

SciPy finds the leading eigenvectors of a sparse similarity matrix. streamkm is the last stage: it
scales their rows to unit length, and starts from centers that are nearly orthogonal.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree

import streamkm

RINGS, POINTS, NEIGHBOURS = 3, 3000, 15


def similarities(points):
    """A Gaussian kernel between near neighbours, whose width adapts to each point's own."""
    distances, nearest = KDTree(points).query(points, range(2, NEIGHBOURS + 2))
    widths = distances.mean(axis=1)
    values = np.exp(-(distances**2) / (2 * widths[:, None] * widths[nearest]))
    rows = np.repeat(np.arange(len(points)), NEIGHBOURS)
    matrix = sparse.csr_array((values.ravel(), (rows, nearest.ravel())), (len(points),) * 2)
    return matrix.maximum(matrix.T)


def embed(points, k):
    """The eigenvectors of D^-1/2 S D^-1/2 that have the k largest eigenvalues, as columns."""
    similar = similarities(points)
    scale = sparse.diags_array(similar.sum(axis=1) ** -0.5)
    # No eigenvalue is above 1, and those that we want crowd just below it.
    return eigsh((scale @ similar @ scale).tocsc(), k, sigma=1.001, v0=np.ones(len(points)))[1]


def purity(labels, truth):
    """The share of points that are from the commonest ring of their cluster."""
    return sum(np.bincount(truth[labels == label]).max() for label in set(labels)) / len(truth)


random = np.random.default_rng(0)
ring, angle = np.arange(POINTS) % RINGS, random.uniform(0, 2 * np.pi, POINTS)
radius = 1 + ring + random.normal(0, 0.05, POINTS)
points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])

plain = streamkm.cluster(points, RINGS)
spectral = streamkm.cluster(embed(points, RINGS), RINGS, normalize="l2", init="orthogonal")
print(f"Purity of plain k-means: {purity(plain.labels, ring):.2f}")
print(f"Purity of spectral clustering: {purity(spectral.labels, ring):.2f}")
