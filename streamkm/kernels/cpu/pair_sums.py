"""Sums over pairs of rows: for the orthogonal initializer, duplicates and silhouettes."""

import math

import numpy as np

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import kernel
from streamkm.kernels.cpu.raw_rows import RawRows, dot, read_columns, read_row, squared_distance
from streamkm.kernels.cpu.row_batches import (
    add_row_lanes,
    batch_from,
    length_factors,
    prefetch_batch,
    rows_ahead,
    squared_distances,
)
from streamkm.kernels.simd import as_bits, gather, load, maximum, scatter, splat, sqrt, where


@kernel
def add_cosines(rows: RawRows, centers: Array, scores: Array) -> None:
    """See `Engine.add_cosines`."""
    for center in range(len(centers)):
        center_length = math.sqrt(dot(centers[center], centers, center, rows.width))
        for first in range(0, rows.length, 8):
            batch = batch_from(first, rows.length)
            squares = splat(0.0, 64)
            products = splat(0.0, 64)
            prefetch_batch(rows, batch_from(first + rows_ahead(rows), rows.length))
            for j in range(0, rows.width, 8):
                values = read_columns(rows, batch, j)
                squares += values * values
                products += values * load(centers[center], j, 8)
            lengths, dots = sqrt(add_row_lanes(squares)), add_row_lanes(products)
            both = lengths * center_length
            cosines = where(both <= 0, 0.0, maximum(dots * -1.0, dots) / both)
            if as_bits(cosines < 1 - 1e-6) != 255:
                factors, own = length_factors(rows, batch), splat(center, 8)
                is_equal = squared_distances(rows, batch, factors, centers, own) == 0
                cosines = where(is_equal, np.inf, cosines)
            cosines = where(lengths == 0, np.inf, where(lengths < np.inf, cosines, np.inf))
            scatter(scores, batch, 0, gather(scores, batch) + cosines)


@kernel
def normalize(rows: RawRows, values: Array, factors: Array, signatures: Array) -> None:
    """Fill `values` (rows, padded d), and their products with `factors`: NaN for a row of zeros."""
    for row in range(rows.length):
        read_row(rows, row, values[row])
        is_zero = dot(values[row], values, row, rows.width) == 0
        signatures[row] = np.nan if is_zero else dot(factors, values, row, rows.width)


@kernel
def nearest_earlier(values: Array, firsts: Array, nearest: Array, squared: Array) -> None:
    """Among the rows from `firsts[row]` on. `squared` starts as infinity, or NaN to be left out."""
    for row in range(len(values)):
        for other in range(firsts[row], row):
            distance = squared_distance(values[row], values, other, values.shape[1])
            if distance < squared[row] and not np.isnan(squared[other]):
                nearest[row], squared[row] = other, distance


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
