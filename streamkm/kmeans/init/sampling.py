"""Samples that stand in for all rows. Their sizes depend on the data alone, never on resources."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import no_weight_error
from streamkm.core.rng import CounterRng
from streamkm.core.sparse_rows import are_complete
from streamkm.data.dataset import Dataset
from streamkm.engines.interface import Block


def stratified_indices(
    count: int, size: int, rng: CounterRng, within: range | None = None
) -> Array:
    """One random row from each of `size` equal intervals of `count` rows, ascending.

    Sorted data is thus covered as well as shuffled data. `within` picks some of the rows.
    """
    within = range(count) if within is None else within
    first = max(within.start * size // count - 1, 0)
    last = min(within.stop * size // count + 1, size)
    edges = (np.arange(first, last + 1) * (count / size)).round().astype(np.int64)
    indices = edges[:-1] + (rng.uniform(last - first, first) * np.diff(edges)).astype(np.int64)
    return indices[(indices >= within.start) & (indices < within.stop)]


def priority_sample(
    data: Dataset, size: int, rng: CounterRng, importance: Callable[[slice], Array]
) -> tuple[Array, float]:
    """Up to `size` rows, drawn by importance, and the importance from which a row is certain.

    This is priority sampling (Duffield, Lund and Thorup 2007). A row of less importance stands
    for that figure divided by its own.
    """

    def priority(rows: slice) -> Array:
        uniforms = 1 - rng.uniform(rows.stop - rows.start, data.first + rows.start)
        priorities = importance(rows) / uniforms
        return np.where(priorities > 0, priorities, -np.inf)

    indices, priorities = data.largest(size + 1, priority)
    if not len(indices):
        raise no_weight_error()
    return indices[:size], float(priorities[size]) if len(indices) > size else 0.0


def usable_weights(data: Dataset) -> Callable[[slice], Array]:
    """Each row's weight, or zero if it is incomplete."""
    if not data.incomplete:
        return data.weights_of
    complete = data.new_per_row(np.bool_)

    def mark(block: Block) -> None:
        complete[block.rows] = are_complete(block.stored)

    data.begin("finding complete rows")
    data.fill(["complete"], complete, mark)
    return lambda rows: data.weights_of(rows) * complete[rows]


def random_rows(data: Dataset, count: int, rng: CounterRng) -> Array:
    """The indices of different rows, drawn by weight. They repeat only if too few have any."""
    if data.is_plain:
        return np.resize(rng.distinct(data.count, min(count, data.count)), count)
    return np.resize(priority_sample(data, count, rng, usable_weights(data))[0], count)


class Sample(NamedTuple):
    """This rank's part of a sample."""

    name: str  # Tells it from the job's other samples.
    own: Array  # Ascending, from this rank's first row.
    weights: Array | None

    def take(self, data: Dataset) -> Dataset:
        return data if self is ALL_ROWS else data.subset(*self)


ALL_ROWS = Sample("all", np.empty(0, np.int64), None)


def draw_sample(data: Dataset, size: int, rng: CounterRng) -> Sample:
    """About what drawing `size` rows by weight gives; all usable rows if there are no more."""
    name = f"{size} by {rng.name}"
    if data.is_plain and size >= data.count:
        return ALL_ROWS
    if data.is_plain:
        indices = stratified_indices(data.count, size, rng, data.blocks.numbers)
        return Sample(name, indices - data.first, None)
    indices, certain = priority_sample(data, size, rng, usable_weights(data))
    own = data.own(np.sort(indices))
    return Sample(
        name, own, None if data.weights is None else np.maximum(data.weights[own], certain)
    )
