"""All the rows, wherever they are. Methods give the same result on each rank, or say otherwise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import no_weight_error
from streamkm.core.exact_sums import FixedPoint
from streamkm.core.normalization import Normalization, quantum_of
from streamkm.core.sparse_rows import joined
from streamkm.data.assignments import Assignments
from streamkm.data.blocks import BlockReader
from streamkm.data.cluster_totals import ClusterTotals
from streamkm.data.probing import CenterGrouping
from streamkm.data.top_rows import VALUES_AT_ONCE, TopDistinctRows, merge_largest, own_largest
from streamkm.engines.interface import Block, ClusterSums, Engine, EngineFactory
from streamkm.runtime.scratch import ScratchArray

T = TypeVar("T")

VALUES_A_THREAD = 1 << 15


@dataclass(frozen=True)
class DatasetConfig:
    """What a dataset shares with its samples."""

    k: int  # Roughly; only for planning.
    normalization: Normalization
    spherical: bool  # Whether centers are scaled to unit length too.
    magnitudes: tuple[float, float]  # See `Normalization.magnitudes`.
    make_engine: EngineFactory


class Dataset:
    """Rows are numbered across the ranks; this rank's start at `first`."""

    # With size limits: those that the last assignment started from, and ended with.
    start_prices: Array | None = None
    prices: Array | None = None

    def __init__(
        self,
        blocks: BlockReader,
        config: DatasetConfig,
        weights: ScratchArray | None,
        incomplete: int = 0,
    ) -> None:
        self.blocks, self.config, self.weights = blocks, config, weights
        self.width, self.incomplete, self.weighted = blocks.width, incomplete, weights is not None
        self._runtime, self._comm = blocks.runtime, blocks.runtime.comm
        self.count, self.first = sum(self._comm.allgather(blocks.count)), blocks.numbers.start
        self.grouping: CenterGrouping | None = None

        quantum, limit = config.magnitudes
        if self.weighted:
            lightest, heaviest = self._weight_range()
            quantum = quantum_of(lightest * min(quantum, 1.0) / 2)
            limit = heaviest * max(limit, 1.0) * 2
        self._fixed_point = FixedPoint.spanning(quantum, limit, self.count)

    @cached_property
    def engine(self) -> Engine:
        normalization = self.config.normalization
        return self.config.make_engine(
            self.blocks, normalization, self.blocks.typical_rows(normalization)
        )

    @cached_property
    def _assignments(self) -> Assignments:
        probes = bool(self.grouping and self.grouping.leaves_out_any)
        return Assignments(
            self.blocks, self.engine.assigner(self.weights, self._fixed_point, probes)
        )

    @property
    def labels(self) -> ScratchArray:
        """Of this rank's rows, from the last assignment that measured."""
        return self._assignments.labels

    @property
    def squared(self) -> ScratchArray:
        """The squared distances that belong to `labels`."""
        return self._assignments.squared

    @property
    def is_plain(self) -> bool:
        """True if every row counts, and counts once."""
        return not self.weighted and not self.incomplete

    def begin(self, stage: str, passes: float | None = 1) -> None:
        self._runtime.progress.begin(stage, int(passes * self.blocks.count) if passes else None)

    def advance(self, passes: float) -> None:
        """Count work that was not done by `map`."""
        self._runtime.progress.advance(int(passes * self.blocks.count))

    def probe(self, probes: int, group_centers: Array) -> None:
        """From now on, a row meets only the centers of so many of these groups."""
        if not self.grouping or self.grouping.group_centers is not group_centers:
            self.grouping = CenterGrouping(probes, group_centers, self._runtime)
            self.forget_assignment()

    def forget_assignment(self) -> None:
        """Free its sums, labels and bounds."""
        vars(self).pop("_assignments", None)

    def assign(self, centers: Array, measure: bool, keep: bool = False) -> ClusterTotals:
        """With `keep`, the caller leaves the result unchanged, for `recall`."""
        return self._assignments.assign(centers, self.grouping, measure, keep)

    def adopt(self, centers: Array, labels: Array) -> ClusterTotals:
        """Like `assign`, with these labels for this rank's rows."""
        return self._assignments.adopt(centers, ScratchArray(labels), labels)

    def recall(self, centers: Array) -> ClusterTotals | None:
        """What `assign` would give, but for the gain, if that is known without a pass."""
        return self._assignments.recall(centers)

    @property
    def last_totals(self) -> ClusterTotals:
        return self._assignments.last_totals

    def means(
        self, sums: ClusterSums, clusters: Array, centers: Array
    ) -> tuple[Array, Array, Array]:
        """These clusters' means and weights, and each center's squared distance from its mean."""
        means, figures = np.empty(centers.shape), np.empty((2, len(centers)))

        def take(part: slice) -> None:
            figures[:, part] = sums.means(part, centers[part], means[part])

        self.in_parallel(take, len(centers), least=-(-VALUES_A_THREAD // self.width))
        return means, figures[0], figures[1]

    def weights_of(self, rows: slice) -> Array:
        """Of a slice of this rank's rows."""
        return np.ones(rows.stop - rows.start) if self.weights is None else self.weights[rows]

    def rows_at(self, indices: Array) -> Array:
        """The normalized rows at any indices."""
        wanted, places = np.unique(indices, return_inverse=True)
        stored = joined(self._comm.allgather(self.blocks.rows_at(self.own(wanted))))
        rows, step = np.empty((len(indices), self.width)), VALUES_AT_ONCE // self.width + 1
        for at in range(0, len(rows), step):
            rows[at : at + step] = self.config.normalization.apply(stored[places[at : at + step]])
        return rows

    def values_at(self, indices: Array, per_row: ScratchArray | Array) -> Array:
        """The entries at any indices of an array that has one for each of this rank's rows."""
        wanted, places = np.unique(indices, return_inverse=True)
        return np.concatenate(self._comm.allgather(per_row[self.own(wanted)]))[places]

    def own_part(self, values: Array) -> Array:
        """This rank's, of values for all rows."""
        return values[self.first : self.first + self.blocks.count]

    def all_parts(self, own: Array) -> Array:
        """The values for all rows, from each rank's."""
        return np.concatenate(self._comm.allgather(own))

    def weights_at(self, indices: Array) -> Array:
        weights = self.weights
        return np.ones(len(indices)) if weights is None else self.values_at(indices, weights)

    def new_per_row(self, dtype: type = np.float64) -> ScratchArray:
        return self._runtime.scratch.zeros(self.blocks.count, dtype)

    def map(self, work: Callable[[Block], T]) -> list[T]:
        """One pass over the rows, with this rank's results only."""
        return self.blocks.map(work)

    def fill(
        self, name: Sequence[Any], per_row: ScratchArray, work: Callable[[Block], None]
    ) -> None:
        """A pass whose whole result is `per_row`, and which can resume; see `Passes`."""
        with self.blocks.resumable(name, [per_row]) as current:
            self.blocks.map(work, resumable=current)

    def in_parallel(self, work: Callable[[slice], None], count: int, least: int) -> None:
        """Divide `range(count)` among this rank's threads, in slices of `least` or more."""
        step = max(least, -(-count // self._runtime.pool.threads))
        self._runtime.pool.map(work, [slice(at, at + step) for at in range(0, count, step)])

    def largest(self, count: int, score: Callable[[slice], Array]) -> tuple[Array, Array]:
        """The indices and scores of up to `count` rows, from the top; the first row wins a tie.

        `score` gives those of a slice of this rank's rows. NaN and −infinity never count.
        """
        indices, scores = own_largest(count, score, self.blocks.slices, self._runtime.pool)
        return merge_largest(count, indices + self.first, scores, self._comm)

    def largest_distinct(self, count: int, score: Callable[[slice], Array]) -> Array:
        """The indices that `largest` would give if equal rows counted once. This costs a pass."""
        best = TopDistinctRows(count, self.config.normalization)

        def offer(block: Block) -> None:
            best.offer(self.first + block.rows.start, block.stored, score(block.rows))

        name = ("distinct", self._assignments.centers)
        with self.blocks.resumable(name, totals=lambda: best.entries) as current:
            self.blocks.map(offer, resumable=current)
        for indices, scores, hashes in current.inherited():
            best.merge((indices, scores, hashes))
        for entries in self._comm.allgather(best.entries):
            best.merge(entries)
        return best.entries[0]

    def subset(self, name: str, own: Array, weights: Array | None) -> "Dataset":
        """The complete rows at each rank's `own` indices, with those weights."""
        blocks = self.blocks.subset(own, ("subset", name), self.config.k, None)
        return Dataset(blocks, self.config, None if weights is None else ScratchArray(weights))

    def own(self, indices: Array) -> Array:
        """Those of the ascending indices that are this rank's, counted from its first."""
        start, stop = np.searchsorted(indices, [self.first, self.first + self.blocks.count])
        return indices[start:stop] - self.first

    def added(self, own: Array) -> Array:
        """The sum of all ranks' whole numbers, in place."""
        self._comm.allreduce(own)
        return own

    def _weight_range(self) -> tuple[float, float]:
        """The least weight but zero, and the greatest."""
        lightest, heaviest = np.inf, 0.0
        for weights in map(self.weights_of, self.blocks.slices):
            lightest = weights.min(initial=lightest, where=weights > 0)
            heaviest = weights.max(initial=heaviest)
        least, greatest = zip(*self._comm.allgather((lightest, heaviest)), strict=True)
        if not max(greatest):
            raise no_weight_error()
        return min(least), max(greatest)
