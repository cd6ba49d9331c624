"""Which centers share a bound. Any grouping gives the right answer."""

import numpy as np

from streamkm.core.arrays import Array

MOST_VALUES, LEAST_COLUMNS = 1 << 20, 16  # Of many wide centers, only some columns are looked at.


def group_alike(centers: Array, members: Array, drift: Array, size: int) -> Array:
    """An order of the `members` in which each run of `size` lies close together, and drifts alike.

    A group's bound is lowered by its largest drift, so one fast center weakens it for all.
    """
    if len(members) <= size:
        return members
    step = max(min(centers.size // MOST_VALUES, centers.shape[1] // LEAST_COLUMNS), 1)
    centers = centers[members, ::step]
    places = _scaled(centers - centers.mean(axis=0))
    pace = np.argsort(np.argsort(drift)) / len(drift) if drift.any() else drift
    points = np.column_stack([places, 2 * np.sqrt(np.square(places).sum() / len(places)) * pace])
    points, order, waiting = points.astype(np.float32), [], [np.arange(len(centers))]
    while waiting:
        part = waiting.pop()
        if len(part) <= size:
            order.append(part)
            continue
        ranked = part[np.argsort(_principal_scores(points[part]))]
        half = -(-len(part) // size) // 2 * size
        waiting += [ranked[half:], ranked[:half]]
    return members[np.concatenate(order)]


def distinct_centers(centers: Array) -> Array:
    """The centers but for later copies of one, which never win, and would leave rows undecided."""
    signatures = np.einsum("ij,j", centers, signature_factors(centers.shape[1]))
    return np.flatnonzero(first_copies(centers, signatures) == np.arange(len(centers)))


def signature_factors(width: int) -> Array:
    """Rows that differ hardly ever have the same product with these."""
    return np.sqrt(np.arange(2, width + 2))


def first_copies(rows: Array, signatures: Array) -> Array:
    """For each row, the first that equals it. In rare cases it is the row itself instead."""
    own = np.arange(len(rows))
    if np.diff(np.sort(signatures)).all():
        return own
    _, firsts, kinds = np.unique(signatures, return_index=True, return_inverse=True)
    copies = firsts[kinds] != own
    copies[copies] = (rows[copies] == rows[firsts[kinds[copies]]]).all(axis=1)
    return np.where(copies, firsts[kinds], own)


def _principal_scores(points: Array) -> Array:
    """Roughly, each point's place along the direction of most spread."""
    points = points - points.mean(axis=0)
    scores = np.einsum("ij,j", points, points[0] - points[-1])
    for _ in range(3):
        scores = np.einsum("ij,j", points, np.einsum("ij,i", points, _scaled(scores)))
    return scores


def _scaled(values: Array) -> Array:
    return values / (np.abs(values).max() or 1)
