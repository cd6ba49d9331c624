"""All the rows, wherever they are. Methods give the same result on each rank, or say otherwise."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.engine import Block, Engine, EngineFactory, Tally
from streamkm.base.errors import weightless
from streamkm.base.normalization import Normalization, grain_of
from streamkm.base.progress import Progress
from streamkm.base.runtime import Runtime
from streamkm.base.sums import Grid, ledger_of, new_ledger, total
from streamkm.base.workers import Workers
from streamkm.comm.serial import SerialComm
from streamkm.data.blocks import Blocks
from streamkm.data.distinct import DistinctLargest
from streamkm.data.gathering import gather, gather_at
from streamkm.data.selection import merge_largest, own_largest

T = TypeVar("T")


@dataclass(frozen=True)
class Traits:
    """What a dataset shares with its samples."""

    k: int  # Roughly; only for planning.
    normalization: Normalization
    magnitudes: tuple[float, float]  # See `Normalization.magnitudes`.
    make_engine: EngineFactory


class Dataset:
    """Rows are numbered across the ranks; this rank's start at `first`."""

    def __init__(
        self,
        blocks: Blocks,
        runtime: Runtime,
        traits: Traits,
        weights: Array | None = None,
        incomplete: int = 0,
    ) -> None:
        self.blocks, self.runtime, self.traits = blocks, runtime, traits
        self.width, self.incomplete = blocks.width, incomplete
        self._comm = runtime.comm
        counts = self._comm.allgather(blocks.count)
        self.count, self.first = sum(counts), sum(counts[: self._comm.rank])

        blocks.normalization = traits.normalization
        grain, limit = traits.magnitudes
        if weights is not None:
            blocks.weighted, blocks.weights = True, weights
            lightest, heaviest = self._weight_range()
            grain = grain_of(lightest * min(grain, 1.0) / 2)
            limit = heaviest * max(limit, 1.0) * 2
        self.grid = Grid.spanning(grain, limit, self.count)

    @cached_property
    def engine(self) -> Engine:
        return self.traits.make_engine(self.blocks, self.grid, self.blocks.probe())

    @property
    def is_plain(self) -> bool:
        """True if every row counts, and counts once."""
        return not self.blocks.weighted and not self.incomplete

    def begin(self, stage: str, passes: int | None = 1) -> None:
        self.runtime.progress.begin(stage, passes and passes * self.blocks.count)

    def assign(self, centers: Array, measure: bool) -> Tally:
        tally = self.engine.assign(centers, measure)
        self._comm.add_up(tally.buffer)
        return tally

    def weights_of(self, rows: slice) -> Array:
        """Of a slice of this rank's rows."""
        return (
            self.blocks.weights[rows] if self.blocks.weighted else np.ones(rows.stop - rows.start)
        )

    def own_weights(self) -> Array:
        return self.weights_of(slice(0, self.blocks.count))

    def total_weight(self) -> float:
        ledger = sum((ledger_of(self.weights_of(rows)) for rows in self.blocks.spans), new_ledger())
        self._comm.add_up(ledger)
        return total(ledger)

    def rows_at(self, indices: Array) -> Array:
        """The normalized rows at any indices."""
        wanted, places = np.unique(indices, return_inverse=True)
        stored = np.concatenate(self._comm.allgather(self._own_rows(wanted)))
        return self.traits.normalization.apply(stored[places])

    def values_at(self, indices: Array, per_row: Array) -> Array:
        """The entries at any indices of an array that has one for each of this rank's rows."""
        wanted, places = np.unique(indices, return_inverse=True)
        values = gather_at(per_row, self._own(wanted), self.blocks.scratch)
        return np.concatenate(self._comm.allgather(values))[places]

    def weights_at(self, indices: Array) -> Array:
        weighted = self.blocks.weighted
        return self.values_at(indices, self.blocks.weights) if weighted else np.ones(len(indices))

    def new_per_row(self) -> Array:
        return self.blocks.scratch.array(self.blocks.count, np.float64)

    def map(self, work: Callable[[Block], T]) -> list[T]:
        """One pass over the rows, with this rank's results only."""
        return self.blocks.map(work)

    def nearest(self, centers: Array, m: int, limits: Array | None = None) -> tuple[Array, Array]:
        """What `Engine.ranker` finds for all of this rank's rows, which must be few."""
        ranker = self.engine.ranker(centers, m)
        parts = self.map(
            lambda block: ranker(block, None if limits is None else limits[block.rows])
        )
        labels, squared = zip(*parts, strict=True)
        return np.concatenate(labels), np.concatenate(squared)

    def distances_to(self, centers: Array) -> Array:
        """For each of this rank's rows, the squared distance to the nearest center."""
        squared, ranker = self.engine.squared, self.engine.ranker(centers, 1)

        def measure(block: Block) -> None:
            squared[block.rows] = ranker(block, None)[1][:, 0]
            self.blocks.scratch.release(squared[block.rows])

        self.map(measure)
        return squared

    def least(self, scored_rows: list[tuple[float, int]]) -> tuple[float, int]:
        """Of all ranks' pairs of a score and a row."""
        return min(self._comm.allgather(min(scored_rows, default=(np.inf, 0))))

    def largest(self, count: int, score: Callable[[slice], Array]) -> tuple[Array, Array]:
        """The indices and scores of up to `count` rows, from the top; the first row wins a tie.

        `score` gives those of a slice of this rank's rows. NaN and −infinity never count.
        """
        indices, scores = own_largest(count, score, self.blocks.spans, self.runtime.workers)
        return merge_largest(count, indices + self.first, scores, self._comm)

    def largest_distinct(self, count: int, score: Callable[[slice], Array]) -> Array:
        """The indices that `largest` would give if equal rows counted once. This costs a pass."""
        best = DistinctLargest(count, self.traits.normalization)
        self.map(
            lambda block: best.offer(self.first + block.rows.start, block.stored, score(block.rows))
        )
        for entries in self._comm.allgather(best.entries):
            best.merge(entries)
        return best.entries[0]

    def subset(self, indices: Array, weights: Array | None = None) -> "Dataset":
        """The complete rows at ascending `indices`, each staying on its rank."""
        own_weights = None if weights is None else weights[self._own_part(indices)]
        return self._like(self._own_rows(indices), own_weights, self.runtime)

    def alone(self, work: Callable[["Dataset"], T]) -> T:
        """What `work` makes of these complete rows when one rank holds them all."""
        comm, blocks = self._comm, self.blocks
        stored = gather(blocks.whole(), comm, blocks.scratch)
        weights = gather(blocks.weights, comm, blocks.scratch) if blocks.weighted else None
        # The other ranks of the node sleep meanwhile, so this one has their cores.
        with closing(Workers(blocks.threads * comm.node_size, comm.check)) as workers:
            serial = SerialComm(comm.check)
            runtime = replace(self.runtime, comm=serial, workers=workers, progress=Progress())
            return comm.once(lambda: work(self._like(stored, weights, runtime)))

    def of_points(self, points: Array) -> "Dataset":
        """Some points in the normalized space, as a dataset to look for neighbours in."""
        traits = replace(self.traits, normalization=Normalization())
        blocks = Blocks.over(points, self.runtime, self.blocks.scratch, traits.k)
        return Dataset(blocks, self.runtime, traits)

    def _like(self, stored: Array, weights: Array | None, runtime: Runtime) -> "Dataset":
        blocks = Blocks.over(stored, runtime, self.blocks.scratch, self.traits.k)
        return Dataset(blocks, runtime, self.traits, weights)

    def _own(self, indices: Array) -> Array:
        """Those of the ascending indices that are this rank's, counted from its first."""
        return indices[self._own_part(indices)] - self.first

    def _own_part(self, indices: Array) -> slice:
        return slice(*np.searchsorted(indices, [self.first, self.first + self.blocks.count]))

    def _own_rows(self, indices: Array) -> Array:
        return self.blocks.take(self._own(indices))

    def _weight_range(self) -> tuple[float, float]:
        """The least weight but zero, and the greatest."""
        lightest, heaviest = np.inf, 0.0
        for rows in self.blocks.spans:
            weights = self.blocks.weights[rows]
            lightest = weights.min(initial=lightest, where=weights > 0)
            heaviest = weights.max(initial=heaviest)
            self.blocks.scratch.release(weights)
        least, greatest = zip(*self._comm.allgather((lightest, heaviest)), strict=True)
        if not max(greatest):
            raise weightless()
        return min(least), max(greatest)
