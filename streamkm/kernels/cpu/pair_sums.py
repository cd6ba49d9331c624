"""Sums over pairs of rows: for the orthogonal initializer, and for silhouettes."""

import math

import numpy as np

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import kernel
from streamkm.kernels.cpu.raw_rows import (
    RawRows,
    RowBuffer,
    dot,
    read_row,
    read_standardized,
    squared_distance,
)


@kernel
def add_cosines(rows: RawRows, centers: Array, scores: Array, buffer: RowBuffer) -> None:
    """See `Engine.add_cosines`."""
    width, values = rows.width, buffer.values
    for center in range(len(centers)):
        center_length = math.sqrt(dot(centers[center], centers, center, width))
        for first in range(0, rows.length, len(values)):
            count = min(len(values), rows.length - first)
            for i in range(count):
                read_standardized(rows, first + i, values[i])
            for i in range(count):
                buffer.squares[i] = dot(values[i], values, i, width)
            for i in range(count):
                length = math.sqrt(buffer.squares[i])
                both = length * center_length
                cosine = abs(dot(values[i], centers, center, width)) / both if both > 0 else 0.0
                if cosine > 1 - 1e-6:
                    read_row(rows, first + i, values[i])
                    if squared_distance(values[i], centers, center, width) == 0:
                        cosine = np.inf
                scores[first + i] += cosine if 0 < length < np.inf else np.inf


@kernel
def all_distances(rows: Array, others: Array, distances: Array) -> None:
    for first in range(0, len(others), 16):  # So many stay in the cache.
        for row in range(len(rows)):
            for i in range(first, min(first + 16, len(others))):
                distances[row, i] = math.sqrt(squared_distance(rows[row], others, i, rows.shape[1]))


@kernel
def add_by_cluster(values: Array, clusters: Array, totals: Array) -> None:
    for row in range(len(values)):
        for i in range(values.shape[1]):
            totals[clusters[row], i] += values[row, i]
