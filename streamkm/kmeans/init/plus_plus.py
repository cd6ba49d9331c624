"""Greedy k-means++ (Arthur and Vassilvitskii 2007)."""

import math
from collections.abc import Iterator

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.data.local_dataset import LocalDataset

STEPS_AT_ONCE = 64


def plus_plus_size(k: int) -> int:
    return max(64 * k, 1 << 15)


def plus_plus(
    sample: LocalDataset, k: int, rng: CounterRng, so_far: Array | None
) -> Iterator[Array]:
    """Each next center is the best of a few rows, drawn by their share of the loss.

    Yields the centers so far now and then, and at last all k.
    """
    trials = 2 + int(math.log(k))
    uniforms = rng.uniform(k * trials).reshape(k, trials)
    weights = sample.all_weights()
    first = sample.rows_at(_draw(weights, uniforms[0, :1])) if so_far is None else so_far
    centers, closest = [*first], sample.nearest(first, 1)[1][:, 0]
    for draws in uniforms[len(first) :]:
        if len(centers) % STEPS_AT_ONCE == 0:
            yield np.array(centers)
        candidates = sample.rows_at(_draw(weights * closest, draws))
        labels, squared = sample.nearest(candidates, trials, limits=closest)
        pairs = np.flatnonzero(labels.ravel() >= 0)
        rows, labels, squared = pairs // trials, labels.ravel()[pairs], squared.ravel()[pairs]
        best = np.bincount(labels, weights[rows] * (closest[rows] - squared), trials).argmax()
        closest[rows[labels == best]] = squared[labels == best]
        centers.append(candidates[best])
    yield np.array(centers)


def _draw(chances: Array, uniforms: Array) -> Array:
    running = np.cumsum(chances)
    return np.minimum(np.searchsorted(running, uniforms * running[-1], "right"), len(chances) - 1)
