"""The interfaces between one rank's rows and the code that finds their nearest centers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from streamkm.core.arrays import Array, round_up
from streamkm.core.distance import padded
from streamkm.core.exact_sums import ACCUMULATOR_SIZE, FixedPoint, rounded_value
from streamkm.core.normalization import Normalization
from streamkm.runtime.context import Runtime
from streamkm.runtime.passes import UNSAVED, Pass
from streamkm.runtime.scratch import ScratchArray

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
    slices: Sequence[slice]  # Of the blocks.
    revisited: bool  # False if there will be one pass, so that nothing is worth keeping.
    runtime: Runtime

    def map(
        self, work: Callable[[Block], T], rows: slice | None = None, resumable: Pass = UNSAVED
    ) -> list[T]:
        """One pass: `work` on each block's part of the pending `rows`, from several threads."""


class ClusterSums:
    """Each cluster's sum and count, and the loss, in one buffer of integers that add exactly."""

    def __init__(
        self,
        k: int,
        width: int,
        fixed_point: FixedPoint,
        weighted: bool,
        buffer: Array | None = None,
    ) -> None:
        self.fixed_point, self.weighted = fixed_point, weighted
        self.is_measured = False  # Whether the assignment took each row's distance.
        shape = (k, len(fixed_point.exponents), round_up(width, 8) + weighted)
        ends = (2 * ACCUMULATOR_SIZE, 2 * ACCUMULATOR_SIZE + k)
        size = ends[1] + k * shape[1] * shape[2]
        self.buffer = np.zeros(size, np.int64) if buffer is None else buffer
        self.accumulators = self.buffer[: ends[0]].reshape(2, ACCUMULATOR_SIZE)
        self.counts = self.buffer[ends[0] : ends[1]]
        # Each cluster's weighted rows, padded; then their weights, if they have any.
        self.limbs = self.buffer[ends[1] :].reshape(shape)

    def add(self, labels: Array, rows: Array, weights: Array | float, sign: int = 1) -> None:
        """Add rows to their clusters' sums, or with `sign` −1 take them out."""
        column = np.broadcast_to(weights, len(rows))[:, None]
        terms = padded(rows * column)
        if self.weighted:
            terms = np.hstack([terms, column])
        np.add.at(self.limbs, labels, sign * self.fixed_point.split(terms))
        np.add.at(self.counts, labels, sign)

    @property
    def loss(self) -> float:
        """The weighted sum of squared distances, if the assignment measured them."""
        return rounded_value(self.accumulators[0])

    @property
    def gain(self) -> float:
        """How much lower the loss is than if each row had kept its label."""
        return rounded_value(self.accumulators[1])


# From a block, and optionally a squared distance for each row that centers must be below, to
# labels and squared distances (rows, m), nearest first. Empty places have −1 and NaN.
TopK: TypeAlias = Callable[[Block, Array | None], tuple[Array, Array]]


class Engine(ABC):
    """Finds nearest centers. Distances are those of `core.distance`; ties go to the lower index.

    A row with NaN or infinity gets the label −1, the distance NaN, and no part in any sum.
    """

    def __init__(self, rows: RowSource, normalization: Normalization, typical_rows: Array) -> None:
        """`typical_rows` can affect the speed, but never the answer."""
        self.rows, self.normalization = rows, normalization

    @abstractmethod
    def top_k(self, centers: Array, m: int) -> TopK:
        """What finds the m nearest centers, for use in `rows.map`."""

    @abstractmethod
    def add_cosines(self, block: Block, centers: Array, scores: Array) -> None:
        """Add each row's |cosine| with each center in turn to its score.

        A row that is zero, incomplete or equal to the center scores infinity.
        """

    @abstractmethod
    def assigner(self, weights: ScratchArray | None, fixed_point: FixedPoint) -> "Assigner":
        """What assigns these rows again and again, as Lloyd's iterations do."""


class Assigner(ABC):
    """Labels all of a rank's rows, and sums each cluster's. It moves rows between the sums."""

    def __init__(
        self, rows: RowSource, weights: ScratchArray | None, fixed_point: FixedPoint
    ) -> None:
        self.rows, self.weights, self.fixed_point = rows, weights, fixed_point
        self.centers = np.empty((0, rows.width))
        # The labels and squared distances of the last assignment, if it measured.
        self.labels = rows.runtime.scratch.zeros(rows.count, np.int32)
        self.squared = rows.runtime.scratch.zeros(rows.count, np.float64)

    def new_sums(self, k: int, buffer: Array | None = None) -> ClusterSums:
        return ClusterSums(k, self.rows.width, self.fixed_point, self.weights is not None, buffer)

    def begin(self, centers: Array, afresh: bool) -> None:
        """Set the loss and the gain to zero. `afresh`, or for another k, forget the labels."""
        if afresh or len(centers) != len(self.centers):
            self.rows.runtime.pool.map(lambda rows: self.labels[rows].fill(-1), self.rows.slices)
            self.start_over(len(centers))
        self.centers = centers
        self.clear_accumulators()

    @abstractmethod
    def start_over(self, k: int) -> None:
        """With empty sums."""

    @abstractmethod
    def clear_accumulators(self) -> None: ...

    @abstractmethod
    def assign(self, measure: bool, resumable: Pass) -> None:
        """Label the pending rows. The caller may have set the other `labels`."""

    @abstractmethod
    def add(self, buffer: Array) -> None:
        """To the sums: those that go with labels which the caller has set."""

    @abstractmethod
    def sums(self) -> ClusterSums:
        """This rank's, while no block is in hand. A copy, which lasts until the next call."""


EngineFactory: TypeAlias = Callable[[RowSource, Normalization, Array], Engine]
