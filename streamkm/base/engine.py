"""The interfaces between one rank's rows and the code that finds their nearest centers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from streamkm.base.arrays import Array, round_up
from streamkm.base.geometry import padded
from streamkm.base.memory_plan import MemoryPlan
from streamkm.base.normalization import Normalization
from streamkm.base.sums import LEDGER_SIZE, Grid, total

T = TypeVar("T")


class Block(NamedTuple):
    number: int
    rows: slice  # Among this rank's rows.
    stored: Array  # Not yet normalized.


class Scratch(Protocol):
    """Room for whatever grows with the number of rows."""

    def array(self, size: int, dtype: Any) -> Array:
        """Zeros, in memory if they fit and in a mapped file if not."""

    def release(self, *parts: Array) -> None:
        """Done with these for now: if they are in a file, they may leave memory."""


class RowSource(Protocol):
    """This rank's rows."""

    count: int
    width: int
    dtype: np.dtype[Any]  # As stored.
    is_sample: bool
    spans: Sequence[slice]  # Of the blocks.
    threads: int
    memory: MemoryPlan
    revisited: bool  # False if there will be one pass, so that nothing is worth keeping.
    normalization: Normalization
    weighted: bool
    weights: Array  # (count,) float64; empty unless `weighted`
    scratch: Scratch

    def map(self, work: Callable[[Block], T], rows: slice | None = None) -> list[T]:
        """One pass: `work` on every block, or on those in `rows`, from several threads at once."""

    def skip(self, rows: slice) -> None:
        """Count these rows as done in this pass, without reading them."""


class Tally:
    """What an assignment adds up, in one buffer of integers, so that tallies add exactly."""

    def __init__(
        self, k: int, width: int, grid: Grid, weighted: bool, buffer: Array | None = None
    ) -> None:
        self.grid, self.weighted = grid, weighted
        shape = (k, len(grid.exponents), round_up(width, 8) + weighted)
        ends = (2 * LEDGER_SIZE, 2 * LEDGER_SIZE + k)
        size = ends[1] + k * shape[1] * shape[2]
        self.buffer = np.zeros(size, np.int64) if buffer is None else buffer
        self.ledgers = self.buffer[: ends[0]].reshape(2, LEDGER_SIZE)
        self.counts = self.buffer[ends[0] : ends[1]]
        # Each cluster's weighted rows, padded; then their weights, if they have any.
        self.sums = self.buffer[ends[1] :].reshape(shape)

    def add(self, labels: Array, rows: Array, weights: Array | float, sign: int = 1) -> None:
        """Enter rows in their clusters' sums, or with `sign` −1 take them out."""
        column = np.broadcast_to(weights, len(rows))[:, None]
        terms = padded(rows * column)
        if self.weighted:
            terms = np.hstack([terms, column])
        np.add.at(self.sums, labels, sign * self.grid.split(terms))
        np.add.at(self.counts, labels, sign)

    @property
    def loss(self) -> float:
        """The weighted sum of squared distances, if the assignment measured them."""
        return total(self.ledgers[0])

    @property
    def gain(self) -> float:
        """How much lower the loss is than if each row had kept its label."""
        return total(self.ledgers[1])


# From a block, and optionally a squared distance for each row that centers must be below, to
# labels and squared distances (rows, m), nearest first. Empty places have −1 and NaN.
Ranker: TypeAlias = Callable[[Block, Array | None], tuple[Array, Array]]


class Engine(ABC):
    """Distances are those of `base.geometry`, and ties go to the lower index.

    A row with NaN or infinity gets the label −1, the distance NaN, and no part in any sum.
    """

    def __init__(self, rows: RowSource, grid: Grid, probe: Array) -> None:
        """`probe` holds a few typical rows. It can affect the speed, but never the answer."""
        self.rows, self.grid = rows, grid

    @cached_property
    def labels(self) -> Array:
        """From the last assignment, if it measured. Padding follows, since kernels read ahead."""
        return self.rows.scratch.array(self.rows.count + 8, np.int32)[:-8]

    @cached_property
    def squared(self) -> Array:
        """Distances, from the last assignment, if it measured."""
        return self.rows.scratch.array(self.rows.count, np.float64)

    def new_tally(self, k: int, buffer: Array | None = None) -> Tally:
        return Tally(k, self.rows.width, self.grid, self.rows.weighted, buffer)

    @abstractmethod
    def assign(self, centers: Array, measure: bool) -> Tally:
        """Label every row. The gain is defined if the last assignment had as many centers.

        The tally is the caller's to change, until the next assignment.
        """

    @abstractmethod
    def ranker(self, centers: Array, m: int) -> Ranker:
        """What finds the m nearest centers, for use in `rows.map`."""

    @abstractmethod
    def align(self, block: Block, centers: Array, scores: Array) -> None:
        """Add each row's |cosine| with each center in turn to its score.

        A row that is zero, incomplete or equal to the center scores infinity.
        """


EngineFactory: TypeAlias = Callable[[RowSource, Grid, Array], Engine]
