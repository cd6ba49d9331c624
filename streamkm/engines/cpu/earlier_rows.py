"""Each row's nearest earlier row, among rows of unit length. The earlier rows serve as centers."""

from dataclasses import replace

import numpy as np

from streamkm.core.arrays import Array, aligned, round_up
from streamkm.core.normalization import Normalization
from streamkm.engines.cpu.center_groups import first_copies, signature_factors
from streamkm.engines.cpu.packed_centers import GroupedCenters
from streamkm.engines.cpu.quantizer_choice import make_quantizer, origin_and_unit
from streamkm.engines.cpu.workspace import Workspace
from streamkm.engines.interface import Block
from streamkm.kernels.cpu.pair_sums import nearest_earlier, normalize
from streamkm.kernels.cpu.raw_rows import raw_rows
from streamkm.kernels.cpu.top_k import ALL_SLOTS
from streamkm.runtime.thread_pool import ThreadPool

TYPICAL_ROWS, ROWS_A_TASK = 5, 1024


class EarlierRows:
    """The search for one chunk of rows: first in each earlier chunk, and last in this one.

    A copy of an earlier row takes no part, or a million copies would all tie with each other.
    """

    def __init__(self, stored: Array, normalization: Normalization, pool: ThreadPool) -> None:
        self._normalization, self._pool = normalization, pool
        values, signatures = _unit_rows(stored, self._normalization)
        self._firsts = np.where(np.isnan(signatures), -1, first_copies(values, signatures))
        self._distinct = np.flatnonzero(self._firsts == np.arange(len(values)))
        self._values = values if len(self._distinct) == len(values) else values[self._distinct]
        self._nearest = np.full(len(self._values), -1)
        self._squared = np.full(len(self._values), np.inf)
        # int8 would save a fifth of the time, but fails to tell near-copies apart.
        typical_rows = values[:: -(-len(values) // TYPICAL_ROWS)]
        self._quantizer = make_quantizer(*origin_and_unit(typical_rows), is_int8=False)
        self._workspace = Workspace(Normalization(), self._quantizer)

    def search(self, stored: Array, numbers: Array) -> None:
        """Rows that come before these. The first to be searched win ties."""
        self._search(_unit_rows(stored, self._normalization)[0], numbers, ALL_SLOTS)

    def finish(self, numbers: Array) -> tuple[Array, Array]:
        """For each of the rows with these numbers: the nearest's, or −1; and the squared distance.

        That is infinite for the first row, and NaN for a row of zeros.
        """
        self._search(self._values, numbers[self._distinct], 0)
        nearest, squared = np.full(len(numbers), -1), np.full(len(numbers), np.nan)
        nearest[self._distinct], squared[self._distinct] = self._nearest, self._squared
        copies = np.flatnonzero((self._firsts >= 0) & (self._firsts < np.arange(len(numbers))))
        firsts = self._firsts[copies]
        nearest[copies] = np.where(squared[firsts] == 0, nearest[firsts], numbers[firsts])
        squared[copies] = 0
        return nearest, squared

    def _search(self, others: Array, numbers: Array, reach: int) -> None:
        if not len(others):
            return
        packed = GroupedCenters(self._quantizer, others)

        def search(start: int) -> None:
            rows = slice(start, start + ROWS_A_TASK)
            squared = self._squared[rows, None].copy()
            labels = np.full(squared.shape, -1, np.int32)
            block = Block(0, rows, self._values[rows])
            self._workspace.top_k(block, packed, labels, squared, reach + start)
            found = np.flatnonzero(labels >= 0)
            self._nearest[rows][found] = numbers[labels[found, 0]]
            self._squared[rows][found] = squared[found, 0]

        self._pool.map(search, range(0, len(self._values), ROWS_A_TASK)[::-1])


def compare_all_pairs(
    stored: Array, normalization: Normalization, numbers: Array, labels: Array
) -> tuple[Array, Array]:
    """What `EarlierRows` finds, for many tiny clusters at once. The labels ascend."""
    values, signatures = _unit_rows(stored, normalization)
    nearest, squared = np.full(len(values), -1), np.where(np.isnan(signatures), np.nan, np.inf)
    nearest_earlier(values, labels.searchsorted(labels), nearest, squared)
    return np.where(nearest < 0, -1, numbers[nearest]), squared


def _unit_rows(stored: Array, normalization: Normalization) -> tuple[Array, Array]:
    count, width = len(stored), round_up(stored.shape[1], 8)
    values, signatures = aligned((count, width), np.float64, np.empty), np.empty(count)
    rows = raw_rows(stored, replace(normalization, unit_length=True))
    normalize(rows, values, signature_factors(width), signatures)
    return values, signatures
