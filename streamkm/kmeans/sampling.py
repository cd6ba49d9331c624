"""Samples that stand in for all rows. Their sizes depend on the data alone, never on resources."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Block
from streamkm.base.errors import weightless
from streamkm.base.random import Dice
from streamkm.data.dataset import Dataset

D = TypeVar("D", bound=Dataset)


def evenly(count: int, size: int, dice: Dice, within: range | None = None) -> Array:
    """One random row from each of `size` equal stretches of `count` rows, ascending.

    Sorted data is thus covered as well as shuffled data. `within` picks some of the rows.
    """
    within = range(count) if within is None else within
    first = max(within.start * size // count - 1, 0)
    last = min(within.stop * size // count + 1, size)
    edges = (np.arange(first, last + 1) * (count / size)).round().astype(np.int64)
    indices = edges[:-1] + (dice.uniform(last - first, first) * np.diff(edges)).astype(np.int64)
    return indices[(indices >= within.start) & (indices < within.stop)]


def by_priority(
    data: Dataset, size: int, dice: Dice, importance: Callable[[slice], Array]
) -> tuple[Array, float]:
    """Up to `size` rows, drawn by importance, and the importance from which a row is certain.

    This is priority sampling (Duffield, Lund and Thorup 2007). A row of less importance stands
    for that figure divided by its own.
    """

    def priority(rows: slice) -> Array:
        luck = 1 - dice.uniform(rows.stop - rows.start, data.first + rows.start)
        priorities = importance(rows) / luck
        return np.where(priorities > 0, priorities, -np.inf)

    indices, priorities = data.largest(size + 1, priority)
    if not len(indices):
        raise weightless()
    return indices[:size], float(priorities[size]) if len(indices) > size else 0.0


def usable_weights(data: Dataset) -> Callable[[slice], Array]:
    """Each row's weight, or zero if it is incomplete."""
    if not data.incomplete:
        return data.weights_of
    complete = data.new_per_row(np.bool_)

    def mark(block: Block) -> None:
        complete[block.rows] = np.isfinite(block.stored).all(axis=1)

    data.begin("finding complete rows")
    data.map(mark)
    return lambda rows: data.weights_of(rows) * complete[rows]


def random_rows(data: Dataset, count: int, dice: Dice) -> Array:
    """The indices of different rows, drawn by weight. They repeat only if too few have any."""
    if data.is_plain:
        return np.resize(dice.distinct(data.count, min(count, data.count)), count)
    return np.resize(by_priority(data, count, dice, usable_weights(data))[0], count)


def fair_sample(data: D, size: int, dice: Dice) -> D:
    """About what drawing `size` rows by weight gives; all usable rows if there are no more."""
    if data.is_plain:
        return data if size >= data.count else data.subset(evenly(data.count, size, dice))
    indices, certain = by_priority(data, size, dice, usable_weights(data))
    indices = np.sort(indices)
    weights = np.maximum(data.weights_at(indices), certain) if data.weighted else None
    return data.subset(indices, weights)


def far_reaching_sample(data: D, size: int, landmarks: Array, typical: float, dice: Dice) -> D:
    """A weighted sample that favours rows far from the landmarks, so small distant groups survive.

    Half of a row's chance comes from its distance (Bachem, Lucic and Krause, "Scalable k-Means
    Clustering via Lightweight Coresets", 2018). This costs one pass.
    """
    data.begin("sampling")
    squared, typical = data.distances_to(landmarks), typical or 1e-200

    def importance(rows: slice) -> Array:
        return data.weights_of(rows) * (squared[rows] + typical)

    indices, certain = by_priority(data, size, dice, importance)
    indices = np.sort(indices)
    stands_for = certain / (data.values_at(indices, squared) + typical)
    return data.subset(indices, np.maximum(data.weights_at(indices), stands_for))
