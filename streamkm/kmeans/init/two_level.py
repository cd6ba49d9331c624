"""Many centers at little cost: split the rows into about √k regions, then cluster each region."""

import math

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.data.local_dataset import LocalDataset
from streamkm.kmeans.init.plus_plus import plus_plus
from streamkm.kmeans.init.sampling import random_rows, weighted_sample
from streamkm.kmeans.lloyd import StopCriteria, run_to_convergence


def two_level_centers(sample: LocalDataset, k: int, rng: CounterRng) -> Array:
    regions = round(math.sqrt(k))
    few = weighted_sample(sample, 256 * regions, rng.child("few"))
    is_int8 = run_to_convergence(
        few, plus_plus(few, regions, rng.child("regions")), StopCriteria(10, 1e-3)
    )
    labels, squared = (column[:, 0] for column in sample.nearest(is_int8.state.centers, 1))
    weights = sample.all_weights()
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    errors = np.bincount(labels, weights * squared)
    shares = _apportion(k, np.sqrt(errors), np.bincount(labels))

    centers = []
    for region, (rows, share) in enumerate(zip(members, shares, strict=True)):
        if share:
            part = sample.subset(rows, weights[rows] if sample.weighted else None)
            start = part.rows_at(random_rows(part, share, rng.child(region)))
            centers.append(run_to_convergence(part, start, StopCriteria(6, 1e-3)).state.centers)
    return np.concatenate(centers)


def _apportion(k: int, errors: Array, sizes: Array) -> Array:
    """k divided in proportion (D'Hondt), with at least one and at most its size for each region."""
    regions = np.repeat(np.arange(len(sizes)), sizes)
    places = np.arange(len(regions)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    quotients = np.where(places == 0, np.inf, errors[regions] / (places + 1))
    return np.bincount(regions[np.argsort(-quotients, kind="stable")[:k]], minlength=len(sizes))
