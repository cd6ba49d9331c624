"""Each row's few cheapest centers. Rows stay on their ranks, and only those near a border meet."""

from itertools import chain

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import uniforms_of
from streamkm.data.blocks import BlockReader
from streamkm.data.limits.margins import Margins
from streamkm.engines.interface import Block, TopK
from streamkm.kernels.limits.borders import JOINING, LEAVING, Candidates, mark_near
from streamkm.runtime.memory_plan import most_border_rows

ENTRIES_AT_ONCE = 1 << 17
NOISE, LEAST_NOISE = 1e-4, 1e-9  # It lets prices divide equal rows among clusters.


class CandidateLists:
    """Methods are collective."""

    def __init__(self, blocks: BlockReader, m: int) -> None:
        self._blocks, self._first, self.runtime = blocks, blocks.numbers.start, blocks.runtime
        self.m = m
        zeros, own, step = blocks.runtime.scratch.zeros, blocks.count, ENTRIES_AT_ONCE // m + 1
        self._centers, self._costs = zeros((own, m), np.int32), zeros((own, m), np.float32)
        self.labels = zeros(own, np.int32)
        self.slices = [slice(at, min(at + step, own)) for at in range(0, own, step)]

    def fill(self, name: list[Array], nearest: TopK, scale: float) -> None:
        """One pass. Costs are in units of `scale`, a typical squared distance."""

        def rank(block: Block) -> None:
            centers, squared = nearest(block, None)
            self._centers[block.rows] = centers
            costs = (squared - np.fmin.reduce(squared, axis=1)[:, None]) / scale
            # The noise of a row and a center stays the same, so that prices stay right.
            rows = np.arange(len(costs))[:, None] + self._first + block.rows.start
            draws = uniforms_of((rows << 24 ^ centers).astype(np.uint64))
            costs += draws * (NOISE * costs + LEAST_NOISE)
            self._costs[block.rows] = np.fmin(costs.clip(-1e30, 1e30), np.inf)

        with self._blocks.resumable(["candidates", *name], [self._centers, self._costs]) as current:
            self._blocks.map(rank, resumable=current)

    def choose(self, prices: Array) -> Margins:
        return Margins(self.slices, self._rows, prices, self.runtime)

    def near_borders(
        self, margins: Margins, wanted: Array, others: int
    ) -> tuple[Array, Candidates]:
        """The numbers and lists of about so many rows on each side of each cluster's border.

        Those may all lie towards one neighbour, so some `others` from anywhere are added.
        """
        octaves, within = _octaves(margins, wanted)
        within[-1] = margins.sizes.sum()
        shares = np.append(3 * wanted, others)[:, None] / within.clip(1)
        return self._marked(margins, octaves, shares)

    def sample_near_borders(
        self, margins: Margins, wanted: Array, step: int
    ) -> tuple[Candidates, int]:
        """One in `step` of all rows that are as near as those. Also gives the step that fits."""
        octaves, within = _octaves(margins, wanted)
        step = max(step, -(-int(within.sum()) // most_border_rows(len(wanted))))
        return self._marked(margins, octaves, (within > 0) / step)[1], step

    def _marked(self, margins: Margins, octaves: Array, shares: Array) -> tuple[Array, Candidates]:
        prices = np.append(margins.prices, 0)

        def take(own: slice) -> list[Array]:
            rows, near = self._rows(own), np.zeros(own.stop - own.start, bool)
            mark_near(rows, prices, self._first + own.start, octaves, shares, near)
            at = np.flatnonzero(near)
            return [self._first + own.start + at, *(values.take(at, 0) for values in rows)]

        parts = self.runtime.comm.allgather(self.runtime.pool.map(take, self.slices))
        numbers, *lists = map(np.concatenate, zip(*chain(*parts), strict=True))
        return numbers, Candidates(*lists)

    def everything(self) -> tuple[Array, Candidates]:
        """Like `near_borders`, for all rows."""
        parts = self.runtime.comm.allgather(self._rows(slice(None)))
        rows = Candidates(*map(np.concatenate, zip(*parts, strict=True)))
        return np.arange(len(rows.labels)), rows

    def relabel(self, numbers: Array, labels: Array) -> None:
        own = slice(*numbers.searchsorted([self._first, self._first + len(self.labels)]))
        self.labels[numbers[own] - self._first] = labels[own]

    def _rows(self, own: slice) -> Candidates:
        return Candidates(self._centers[own], self._costs[own], self.labels[own])


def _octaves(margins: Margins, wanted: Array) -> tuple[Array, Array]:
    """For each side of each border (k + 1, 2): where so many rows are reached, and how many."""
    octaves, within = np.zeros((2, len(wanted) + 1, 2), int)
    for side in (LEAVING, JOINING):
        octaves[:-1, side], _, within[:-1, side] = margins.octaves(side, wanted)
    return octaves, within
