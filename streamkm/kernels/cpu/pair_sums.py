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
def add_distances(rows: Array, clusters: Array, scored: Array, totals: Array) -> None:
    """For each of the `scored`, add up its distances to each cluster's rows, in their order."""
    for row in range(len(rows)):
        for i in range(len(scored)):
            squared = squared_distance(rows[row], scored, i, rows.shape[1])
            totals[i, clusters[row]] += math.sqrt(squared)
