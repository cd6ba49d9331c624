"""The interfaces between one rank's rows and the code that finds their nearest centers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from streamkm.base.arrays import Array, round_up
from streamkm.base.geometry import padded
from streamkm.base.normalization import Normalization
from streamkm.base.runtime import Runtime
from streamkm.base.scratch import ScratchArray
from streamkm.base.sums import LEDGER_SIZE, Grid, total

T = TypeVar("T")


class Block(NamedTuple):
    number: int
    rows: slice  # Among this rank's rows.
    stored: Array  # Not yet normalized.


class RowSource(Protocol):
    """This rank's rows."""

    count: int
    width: int
    dtype: np.dtype[Any]  # As stored.
    is_sample: bool
    spans: Sequence[slice]  # Of the blocks.
    revisited: bool  # False if there will be one pass, so that nothing is worth keeping.
    runtime: Runtime

    def map(self, work: Callable[[Block], T], rows: slice | None = None) -> list[T]:
        """One pass: `work` on every block, or on those in `rows`, from several threads at once."""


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
    """Finds nearest centers. Distances are those of `base.geometry`; ties go to the lower index.

    A row with NaN or infinity gets the label −1, the distance NaN, and no part in any sum.
    """

    def __init__(self, rows: RowSource, normalization: Normalization, probe: Array) -> None:
        """`probe` can affect the speed, but never the answer."""
        self.rows, self.normalization = rows, normalization

    @abstractmethod
    def ranker(self, centers: Array, m: int) -> Ranker:
        """What finds the m nearest centers, for use in `rows.map`."""

    @abstractmethod
    def align(self, block: Block, centers: Array, scores: Array) -> None:
        """Add each row's |cosine| with each center in turn to its score.

        A row that is zero, incomplete or equal to the center scores infinity.
        """

    @abstractmethod
    def assigner(self, weights: ScratchArray | None, grid: Grid) -> "Assigner":
        """What assigns these rows again and again, as Lloyd's iterations do."""


class Assigner(ABC):
    """Labels all of a rank's rows, and sums each cluster's. It may remember the last assignment."""

    def __init__(self, rows: RowSource, weights: ScratchArray | None, grid: Grid) -> None:
        self.rows, self.weights, self.grid = rows, weights, grid
        # The labels and squared distances of the last assignment, if it measured.
        self.labels = rows.runtime.scratch.zeros(rows.count, np.int32)
        self.squared = rows.runtime.scratch.zeros(rows.count, np.float64)

    def new_tally(self, k: int, buffer: Array | None = None) -> Tally:
        return Tally(k, self.rows.width, self.grid, self.weights is not None, buffer)

    @abstractmethod
    def assign(self, centers: Array, measure: bool) -> Tally:
        """Label every row. The gain is defined if the last assignment had as many centers.

        The result is the caller's to change, until the next assignment.
        """


EngineFactory: TypeAlias = Callable[[RowSource, Normalization, Array], Engine]
