"""Each thread's working space, and its calls of the kernels on a block."""

import threading
from typing import Any

import numpy as np

from streamkm.core.arrays import Array, aligned
from streamkm.core.normalization import Normalization
from streamkm.engines.cpu.caches import CodesCache, tile_length
from streamkm.engines.cpu.direct_centers import WIDEST_DIRECT
from streamkm.engines.cpu.packed_centers import GroupedCenters, PackedCenters, encoding_space
from streamkm.engines.cpu.thread_sums import ThreadSums
from streamkm.engines.interface import Block
from streamkm.kernels.cpu.accumulate import SumArrays, accumulate, add_all_exactly
from streamkm.kernels.cpu.assign import TileBuffers, assign
from streamkm.kernels.cpu.direct import LANES, DirectCenters, label_directly
from streamkm.kernels.cpu.pair_sums import add_cosines
from streamkm.kernels.cpu.quantize import BATCH, PADDING_WORDS, Codes, Quantizer, stats_per_code
from streamkm.kernels.cpu.raw_rows import RawRows, RowBuffer, raw_rows
from streamkm.kernels.cpu.row_batches import measure
from streamkm.kernels.cpu.row_lists import LIST_PADDING
from streamkm.kernels.cpu.top_k import ALL_SLOTS, CENTERS_AT_ONCE, Visits, top_k

BUFFER_VALUES = 1024  # In float64 and again in float32, they leave most of an L1 cache free.
NO_GROUPS = np.empty((0, 0), np.int32)


class Workspace(threading.local):
    """Kernels allocate nothing, so each thread keeps working space for them."""

    def __init__(
        self, normalization: Normalization, quantizer: Quantizer, codes: CodesCache | None = None
    ) -> None:
        self._normalization, self._codes = normalization, codes
        length, width = tile_length(quantizer), len(quantizer.origin)
        count = max(BUFFER_VALUES // width, 1)
        values = aligned((count, width), np.float64)
        self._buffer = RowBuffer(values, encoding_space(quantizer, count), np.empty(count))
        self._squared_bounds = aligned((CENTERS_AT_ONCE * BATCH,), np.int32)
        self._lists = np.empty((2, length + LIST_PADDING), np.int32)
        self._floats = np.empty((2, length), np.float32)
        self._columns = aligned((min(width, WIDEST_DIRECT), LANES), np.float32)
        self._passing_codes = self._block_codes = _new_codes(quantizer, length)

    def label(
        self, block: Block, packed: PackedCenters, labels: Array, bounds: Array, fresh: bool
    ) -> int:
        """See `kernels.cpu.assign`."""
        (listed, slots), (lower_sq, nearest) = self._lists, self._floats
        tile = TileBuffers(
            listed, slots, lower_sq, nearest, np.empty(bounds.shape[1], np.float32), self._buffer
        )
        return assign(*self._screening(block, packed), packed.groups, labels, bounds, fresh, tile)

    def label_directly(
        self, centers: DirectCenters, block: Block, labels: Array, leads: Array
    ) -> int:
        """See `kernels.cpu.direct`."""
        listed = np.empty(len(labels) + 2 * LANES, np.int32)
        space = listed, self._buffer.values[0], self._columns
        return label_directly(self._raw_rows(block), centers, labels, leads, *space)

    def measure(self, block: Block, centers: Array, labels: Array, squared: Array) -> None:
        measure(self._raw_rows(block), centers, labels, squared)

    def top_k(
        self,
        block: Block,
        packed: GroupedCenters,
        labels: Array,
        squared: Array,
        reach: int = ALL_SLOTS,
    ) -> None:
        """See `kernels.cpu.top_k`."""
        screening, length = self._screening(block, packed), self._floats.shape[1]
        self._rank(screening, packed, length, NO_GROUPS, labels, squared, reach)

    def probe(
        self,
        block: Block,
        groups: GroupedCenters,
        probed: Array,
        distances: Array,
        packed: GroupedCenters,
        labels: Array,
        squared: Array,
    ) -> None:
        """Rank the `groups` into `probed`, and then the centers of those into `labels`."""
        count, quantizer = len(block.stored), packed.quantizer
        if len(self._block_codes.stats) < count:
            self._block_codes = _new_codes(quantizer, count)
        coded = self._raw_rows(block), quantizer, self._block_codes
        length = self._floats.shape[1]
        self._rank((*coded, False, groups.panels), groups, length, NO_GROUPS, probed, distances)
        # The block is one tile, so that many rows share each reading of a group's centers.
        self._rank((*coded, True, packed.panels), packed, count, probed, labels, squared)

    def add_cosines(self, block: Block, centers: Array, scores: Array) -> None:
        add_cosines(self._raw_rows(block), centers, scores)

    def accumulate(
        self,
        block: Block,
        weights: Array,
        centers: Array,
        before: Array,
        labels: Array,
        squared: Array,
        sums: ThreadSums,
    ) -> None:
        """See `kernels.cpu.accumulate`. Also adds up the loss, unless `squared` is empty."""
        listed, gains = np.empty(len(before) + LIST_PADDING, np.int32), np.empty(len(before))
        with sums.borrowed() as (into, (loss, gain)):
            rounders = into.fixed_point.rounders
            arrays = SumArrays(rounders, into.limbs, into.counts, into.moves, sums.locks)
            given = weights, centers, before, labels, arrays, listed, gains
            accumulate(self._raw_rows(block), *given, gain)
            if len(squared):
                add_all_exactly(
                    loss, squared * weights if len(weights) and len(squared) else squared
                )

    def _rank(
        self,
        screening: tuple[Any, ...],
        packed: GroupedCenters,
        tile: int,
        probed: Array,
        labels: Array,
        squared: Array,
        reach: int = ALL_SLOTS,
    ) -> None:
        listed = np.empty(max(tile, probed.size) + LIST_PADDING, np.int32)
        visits = Visits(
            packed.starts,
            probed,
            listed,
            np.empty(2 * len(packed.starts), np.int64),
            reach,
            packed.prices,
        )
        top_k(*screening, visits, labels, squared, tile, self._buffer, self._squared_bounds)

    def _screening(self, block: Block, packed: PackedCenters) -> tuple[Any, ...]:
        kept, encoded = self._codes.place(block) if self._codes else (None, False)
        codes = kept or self._passing_codes
        return (self._raw_rows(block), packed.quantizer, codes, encoded, packed.panels)

    def _raw_rows(self, block: Block) -> RawRows:
        return raw_rows(block.stored, self._normalization)


def _new_codes(quantizer: Quantizer, count: int) -> Codes:
    words = aligned((count * quantizer.pitch + PADDING_WORDS,), np.int16)
    return Codes(words, np.zeros((count, stats_per_code(quantizer)), np.float32))
