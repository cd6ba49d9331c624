"""Many centers at little cost: split the rows into about √k regions, then cluster each region."""

import math

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.random import Dice
from streamkm.data.local_dataset import LocalDataset
from streamkm.kmeans.lloyd import Rule, settle
from streamkm.kmeans.plus_plus import plus_plus
from streamkm.kmeans.sampling import fair_sample, random_rows


def in_two_levels(sample: LocalDataset, k: int, dice: Dice) -> Array:
    regions = round(math.sqrt(k))
    few = fair_sample(sample, 256 * regions, dice / "few")
    coarse = settle(few, plus_plus(few, regions, dice / "regions"), Rule(10, 1e-3))
    labels, squared = (column[:, 0] for column in sample.nearest(coarse.state.centers, 1))
    weights = sample.all_weights()
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    errors = np.bincount(labels, weights * squared)
    shares = _apportion(k, np.sqrt(errors), np.bincount(labels))

    centers = []
    for region, (rows, share) in enumerate(zip(members, shares, strict=True)):
        if share:
            part = sample.subset(rows, weights[rows] if sample.weighted else None)
            start = part.rows_at(random_rows(part, share, dice / region))
            centers.append(settle(part, start, Rule(6, 1e-3)).state.centers)
    return np.concatenate(centers)


def _apportion(k: int, claims: Array, sizes: Array) -> Array:
    """Shares of k by claim (D'Hondt), with at least one and at most its size for each region."""
    regions = np.repeat(np.arange(len(sizes)), sizes)
    places = np.arange(len(regions)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    quotients = np.where(places == 0, np.inf, claims[regions] / (places + 1))
    return np.bincount(regions[np.argsort(-quotients, kind="stable")[:k]], minlength=len(sizes))
