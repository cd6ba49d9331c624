"""Greedy k-means++ (Arthur and Vassilvitskii 2007)."""

import math

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.data.local_dataset import LocalDataset


def plus_plus_size(k: int) -> int:
    return max(64 * k, 1 << 15)


def plus_plus(sample: LocalDataset, k: int, rng: CounterRng) -> Array:
    """Each next center is the best of a few rows, drawn by their share of the loss."""
    trials = 2 + int(math.log(k))
    uniforms = rng.uniform(k * trials).reshape(k, trials)
    weights = sample.all_weights()
    centers = [sample.rows_at(_draw(weights, uniforms[0, :1]))[0]]
    closest = sample.nearest(centers[0][None], 1)[1][:, 0]
    for draws in uniforms[1:]:
        candidates = sample.rows_at(_draw(weights * closest, draws))
        labels, squared = sample.nearest(candidates, trials, limits=closest)
        pairs = np.flatnonzero(labels.ravel() >= 0)
        rows, labels, squared = pairs // trials, labels.ravel()[pairs], squared.ravel()[pairs]
        best = np.bincount(labels, weights[rows] * (closest[rows] - squared), trials).argmax()
        closest[rows[labels == best]] = squared[labels == best]
        centers.append(candidates[best])
    return np.array(centers)


def _draw(chances: Array, uniforms: Array) -> Array:
    running = np.cumsum(chances)
    return np.minimum(np.searchsorted(running, uniforms * running[-1], "right"), len(chances) - 1)
