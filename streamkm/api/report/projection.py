"""Rows and centers on a plane."""

from dataclasses import dataclass

import numpy as np

from streamkm.api.run import Run
from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng

SPARE_DIRECTIONS, ROUNDS = 8, 6


@dataclass(frozen=True)
class Projection:
    points: Array  # (sampled rows, 2); there are none if the input could not be read.
    labels: Array  # Of the points.
    centers: Array  # (k, 2)
    axes: tuple[str, str]
    principal: bool  # False if the plane shows the input's own columns.


def project(run: Run, centers: Array, rows: Array, labels: Array) -> Projection:
    """The plane is fitted to the normalized `rows`, or to the centers if there are no rows."""
    k, width = centers.shape
    if width > 2:
        fitted = rows if len(rows) else centers
        origin = fitted.mean(axis=0)
        directions, shares = _principal_plane(fitted - origin)
        first, second = (f"Component {at + 1}: {shares[at]:.0%} of the variance" for at in (0, 1))
        points, centers = ((values - origin) @ directions for values in (rows, centers))
        return Projection(points, labels, centers, (first, second), principal=True)

    points, centers = map(run.normalization.undo, (rows, centers))
    names = run.attributes.column_names or ["Column 1", "Column 2"]
    if width == 2:
        return Projection(points, labels, centers, (names[0], names[1]), principal=False)
    heights = labels + 0.6 * (CounterRng("jitter").uniform(len(labels)) - 0.5)
    points, centers = np.column_stack([points, heights]), np.column_stack([centers, np.arange(k)])
    return Projection(points, labels, centers, (names[0], "Cluster"), principal=False)


def _principal_plane(centered: Array) -> tuple[Array, Array]:
    """The two directions (d, 2) of most variance, and their shares of it.

    Subspace iteration (Halko, Martinsson and Tropp 2011) needs no d × d matrix.
    """
    width, tried = centered.shape[1], min(2 + SPARE_DIRECTIONS, centered.shape[1])
    centered /= max(centered.max(), -centered.min()) or 1.0
    basis = CounterRng("plane").uniform(width * tried).reshape(width, tried) - 0.5
    for _ in range(ROUNDS):
        basis = np.linalg.qr(centered.T @ (centered @ basis)).Q
    within = centered @ basis
    variances, turns = np.linalg.eigh(within.T @ within)
    total = np.vdot(centered, centered) or 1.0
    return basis @ turns[:, :-3:-1], np.abs(variances[:-3:-1]) / total
