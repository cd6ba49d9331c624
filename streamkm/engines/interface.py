"""The interfaces between one rank's rows and the code that finds their nearest centers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from streamkm.core.arrays import Array, round_up
from streamkm.core.distance import padded
from streamkm.core.exact_sums import ACCUMULATOR_SIZE, FixedPoint
from streamkm.core.normalization import Normalization
from streamkm.core.sparse_rows import Rows
from streamkm.kernels.cpu.accumulate import take_means
from streamkm.runtime.comm import Comm
from streamkm.runtime.context import Runtime
from streamkm.runtime.memory_plan import PER_SUM_VALUE
from streamkm.runtime.passes import UNSAVED, Pass, Totals
from streamkm.runtime.scratch import ScratchArray

T = TypeVar("T")

SUMS_AT_ONCE = 1 << 19


class Block(NamedTuple):
    number: int
    rows: slice  # Among this rank's rows.
    stored: Rows  # Not yet normalized.


class RowSource(Protocol):
    """This rank's rows."""

    count: int
    width: int
    dtype: np.dtype[Any]  # As stored.
    is_sample: bool
    is_sparse: bool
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
        allocate: Callable[[int], Array] = lambda size: np.zeros(size, np.int64),
    ) -> None:
        self.width, self.fixed_point, self.weighted = width, fixed_point, weighted
        shape = (k, len(fixed_point.exponents), round_up(width, 8) + weighted)
        ends = (2 * ACCUMULATOR_SIZE, 2 * ACCUMULATOR_SIZE + k, 2 * ACCUMULATOR_SIZE + 2 * k)
        self.buffer = allocate(ends[2] + k * shape[1] * shape[2])
        # These count for one assignment: the loss, the gain, and the rows that came or went.
        self.accumulators = self.buffer[: ends[0]].reshape(2, ACCUMULATOR_SIZE)
        self.moves, self.of_last_pass = self.buffer[ends[0] : ends[1]], self.buffer[: ends[1]]
        self.counts = self.buffer[ends[1] : ends[2]]
        # Each cluster's weighted rows, padded; then their weights, if they have any.
        self.limbs = self.buffer[ends[2] :].reshape(shape)

    def add(self, labels: Array, rows: Array, weights: Array | float, sign: int = 1) -> None:
        """Add rows to their clusters' sums, or with `sign` −1 take them out."""
        column = np.broadcast_to(weights, len(rows))[:, None]
        terms = padded(rows * column)
        if self.weighted:
            terms = np.hstack([terms, column])
        np.add.at(self.limbs, labels, sign * self.fixed_point.split(terms))
        np.add.at(self.counts, labels, sign)
        np.add.at(self.moves, labels, 1)

    def total_of(self, clusters: Array, comm: Comm) -> "ClusterSums":
        """The limbs of some ascending clusters, over all ranks."""
        total = ClusterSums(len(clusters), self.width, self.fixed_point, self.weighted)
        np.take(self.limbs, clusters, 0, total.limbs, "clip")  # That mode needs no buffer.
        comm.allreduce(total.limbs)
        return total

    def means(self, part: slice, centers: Array, means: Array) -> Array:
        """Fill in some clusters' `means`. Returns their weights, and ‖center − mean‖²."""
        figures, wide = np.empty((2, len(means))), padded(centers)
        take_means(self.limbs[part], self.counts[part], self.fixed_point.units, wide, *figures)
        means[:] = wide[:, : self.width]
        return figures


class Probing(NamedTuple):
    """A row meets only the centers of its nearest few groups. Ties go to the lower index."""

    probes: int
    group_centers: Array  # Each of these groups has a center.
    parents: Array  # (k,) the group of each center.


# From a block, and optionally a squared distance for each row that centers must be below, to
# labels and squared distances (rows, m), nearest first. Empty places have −1 and NaN.
TopK: TypeAlias = Callable[[Block, Array | None], tuple[Array, Array]]
Labeller: TypeAlias = Callable[[Block], Array]  # The nearest center alone.


def first_labels(ranked: TopK) -> Labeller:
    return lambda block: ranked(block, None)[0][:, 0]


def above_floor(prices: Array) -> Array:
    """Bounds rule nothing out below zero, but a far outlier's price must not swamp the rest."""
    return prices - np.sort(prices)[-(-len(prices) // 20) % len(prices)]


class Engine(ABC):
    """Finds nearest centers. Distances are those of `core.distance`; ties go to the lower index.

    A row with NaN or infinity gets the label −1, the distance NaN, and no part in any sum.
    """

    def __init__(self, rows: RowSource, normalization: Normalization, typical_rows: Array) -> None:
        """`typical_rows` can affect the speed, but never the answer."""
        self.rows, self.normalization = rows, normalization

    @abstractmethod
    def top_k(
        self, centers: Array, m: int, probing: Probing | None = None, prices: Array | None = None
    ) -> TopK:
        """What finds the m nearest centers, for use in `rows.map`.

        With `prices` (k,), centers rank by their squared distance plus `above_floor(prices)`.
        """

    def labeller(
        self, centers: Array, probing: Probing | None, prices: Array | None = None
    ) -> Labeller:
        """Like `top_k`, for the nearest center alone, and without its distance."""
        return first_labels(self.top_k(centers, 1, probing, prices))

    @abstractmethod
    def add_cosines(self, block: Block, centers: Array, scores: Array) -> None:
        """Add each row's |cosine| with each center in turn to its score.

        A row that is zero, incomplete or equal to the center scores infinity.
        """

    @abstractmethod
    def assigner(
        self, weights: ScratchArray | None, fixed_point: FixedPoint, probes: bool
    ) -> "Assigner":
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

    def new_sums(self, k: int, allocate: Callable[[int], Array] | None = None) -> ClusterSums:
        def within_budget(size: int) -> Array:
            """The plan has set two limbs aside. Sums that need more may have to be in a file."""
            with self.rows.runtime.memory.borrowing(-PER_SUM_VALUE * k * (self.rows.width + 8)):
                return self.rows.runtime.scratch.zeros(size, np.int64)[:]

        weighted = self.weights is not None
        return ClusterSums(
            k, self.rows.width, self.fixed_point, weighted, allocate or within_budget
        )

    def begin(self, centers: Array, probing: Probing | None, afresh: bool) -> None:
        """Clear the figures of the last pass. `afresh`, forget the labels and sums too."""
        if afresh:
            self.rows.runtime.pool.map(lambda rows: self.labels[rows].fill(-1), self.rows.slices)
            self.start_over(len(centers))
        self.centers, self.probing = centers, probing
        self.clear_last_pass()

    @abstractmethod
    def start_over(self, k: int) -> None:
        """With empty sums."""

    def clear_last_pass(self) -> None:
        self.sums().of_last_pass[:] = 0

    @abstractmethod
    def assign(self, measure: bool, resumable: Pass, given: ScratchArray | None = None) -> None:
        """Label the pending rows, by the nearest centers unless labels are `given`.

        The caller may have set the other `labels`.
        """

    def totals(self) -> Totals:
        """The sums, in a form that can be saved."""
        return _in_pieces(self.sums().buffer)

    def change(self) -> Callable[[], Totals]:
        """What gives the change of the `totals` since now."""
        before = self.rows.runtime.scratch.copy_of(self.sums().buffer)

        def change() -> Totals:
            pairs = zip(_in_pieces(self.sums().buffer), _in_pieces(before), strict=True)
            return (now - then for now, then in pairs)

        return change

    def add_totals(self, totals: Totals) -> None:
        """Those that go with labels that the caller has set."""
        for number, piece in enumerate(totals):
            self.add(number * SUMS_AT_ONCE, piece)

    def add(self, start: int, values: Array) -> None:
        """To a part of the sums' buffer."""
        self.sums().buffer[start : start + len(values)] += values

    @abstractmethod
    def sums(self) -> ClusterSums:
        """This rank's, while no block is in hand. Only for reading."""


def _in_pieces(values: Array | ScratchArray) -> Totals:
    return (values[start : start + SUMS_AT_ONCE] for start in range(0, len(values), SUMS_AT_ONCE))


EngineFactory: TypeAlias = Callable[[RowSource, Normalization, Array], Engine]
