"""Where a thread runs the kernels on a block."""

import threading
from typing import Any

import numpy as np

from streamkm.base.arrays import Array, aligned
from streamkm.base.engine import Block, Tally
from streamkm.base.normalization import Normalization
from streamkm.engines.caches import CodesCache, tile_length
from streamkm.engines.targets import Targets, encoding_space
from streamkm.kernels.assign import Tile, assign
from streamkm.kernels.codes import BATCH, OVERRUN, Codes, figures_for
from streamkm.kernels.lists import LIST_PADDING
from streamkm.kernels.pairs import add_alignments
from streamkm.kernels.rank import STRETCH, rank
from streamkm.kernels.rows import Hand, Rows, describe
from streamkm.kernels.sums import tally

HAND_VALUES = 1024  # In float64 and again in float32, they leave most of an L1 cache free.


class Desk(threading.local):
    """Kernels allocate nothing, so each thread keeps working space for them."""

    def __init__(self, normalization: Normalization, codes: CodesCache) -> None:
        self._normalization, self._codes, frame = normalization, codes, codes.frame
        length, width = tile_length(frame), len(frame.origin)
        count = max(HAND_VALUES // width, 1)
        values = aligned((count, width), np.float64)
        self._hand = Hand(values, encoding_space(frame, count), np.empty(count))
        self._keys = aligned((STRETCH * BATCH,), np.int32)
        self._lists = np.empty((2, length + LIST_PADDING), np.int32)
        self._floats = np.empty((2, length), np.float32)
        self._passing_codes = Codes(
            aligned((length * frame.pitch + OVERRUN,), np.int16),
            np.zeros((length, figures_for(frame)), np.float32),
        )

    def label(
        self, block: Block, targets: Targets, labels: Array, bounds: Array, fresh: bool
    ) -> int:
        """See `kernels.assign`."""
        (listed, slots), (keys, nearest) = self._lists, self._floats
        tile = Tile(listed, slots, keys, nearest, np.empty(bounds.shape[1], np.float32), self._hand)
        return assign(*self._screening(block, targets), targets.groups, labels, bounds, fresh, tile)

    def rank(self, block: Block, targets: Targets, labels: Array, squared: Array) -> None:
        """See `kernels.rank`."""
        tile = np.arange(self._floats.shape[1], dtype=np.int32)
        rank(*self._screening(block, targets), labels, squared, tile, self._hand, self._keys)

    def align(self, block: Block, centers: Array, scores: Array) -> None:
        add_alignments(self._describe(block), centers, scores, self._hand)

    def book(
        self,
        block: Block,
        weights: Array,
        centers: Array,
        before: Array,
        labels: Array,
        squared: Array,
        into: Tally,
    ) -> None:
        """See `kernels.sums.tally`."""
        tally(
            self._describe(block),
            weights,
            centers,
            before,
            labels,
            squared,
            into.grid.rounders,
            into.sums,
            into.counts,
            into.ledgers,
            np.empty(len(before) + LIST_PADDING, np.int32),
            self._hand,
        )

    def _screening(self, block: Block, targets: Targets) -> tuple[Any, ...]:
        kept, encoded = self._codes.place(block)
        codes = kept or self._passing_codes
        return self._describe(block), targets.frame, codes, encoded, targets.panels

    def _describe(self, block: Block) -> Rows:
        return describe(block.stored, self._normalization)
