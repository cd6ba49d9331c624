"""Sums over pairs of rows: for the orthogonal start, and for silhouettes."""

import math

import numpy as np

from streamkm.base.arrays import Array
from streamkm.kernels.compiler import kernel
from streamkm.kernels.rows import Hand, Rows, dot, read_row, read_standardized, squared_distance


@kernel
def add_alignments(rows: Rows, centers: Array, scores: Array, hand: Hand) -> None:
    """See `Engine.align`."""
    width, values = rows.width, hand.values
    for center in range(len(centers)):
        center_length = math.sqrt(dot(centers[center], centers, center, width))
        for first in range(0, rows.length, len(values)):
            count = min(len(values), rows.length - first)
            for i in range(count):
                read_standardized(rows, first + i, values[i])
            for i in range(count):
                hand.squares[i] = dot(values[i], values, i, width)
            for i in range(count):
                length = math.sqrt(hand.squares[i])
                both = length * center_length
                cosine = abs(dot(values[i], centers, center, width)) / both if both > 0 else 0.0
                if cosine > 1 - 1e-6:
                    read_row(rows, first + i, values[i])
                    if squared_distance(values[i], centers, center, width) == 0:
                        cosine = np.inf
                scores[first + i] += cosine if 0 < length < np.inf else np.inf


@kernel
def add_distances(rows: Array, clusters: Array, probes: Array, totals: Array) -> None:
    """For each of the `probes`, add up its distances to each cluster's rows, in their order."""
    for row in range(len(rows)):
        for i in range(len(probes)):
            squared = squared_distance(rows[row], probes, i, rows.shape[1])
            totals[i, clusters[row]] += math.sqrt(squared)
