"""The pass that learns the data's magnitudes, gaps and moments, in any order and exactly."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from streamkm.core.arrays import Array, aligned, round_up
from streamkm.core.errors import StreamkmError
from streamkm.core.exact_sums import exact_value, new_accumulator
from streamkm.core.normalization import Normalization
from streamkm.core.sparse_rows import Rows, SparseRows, are_complete
from streamkm.kernels.cpu.block_statistics import block_statistics
from streamkm.kernels.cpu.raw_rows import raw_rows
from streamkm.kernels.sparse.distance import add_column_moments, entries_of
from streamkm.runtime.comm import Comm
from streamkm.runtime.passes import Totals
from streamkm.storage.table import DataStatistics, Table

# Between these, squares and their sums neither overflow nor vanish in float64.
LARGEST, SMALLEST = 1e130, 1e-130
MOMENT_BYTES = new_accumulator(2).nbytes  # For each column, on each thread.


@dataclass
class _PartialStatistics:
    accumulators: Array
    smallest: float = math.inf
    largest: float = 0.0
    incomplete: int = 0
    first_incomplete: float = math.inf

    def add(self, smallest: float, largest: float, incomplete: float, first: float) -> None:
        self.smallest, self.largest = min(self.smallest, smallest), max(self.largest, largest)
        self.incomplete += int(incomplete)
        self.first_incomplete = min(self.first_incomplete, first)

    @property
    def figures(self) -> tuple[float, float, float, float]:
        return self.smallest, self.largest, self.incomplete, self.first_incomplete


class StatisticsCollector:
    """Takes blocks from any thread."""

    def __init__(self, count: int, columns: range, row_number: Callable[[int], int] = int) -> None:
        """Moments are taken of `columns`. `row_number` translates into the table's numbers."""
        self._count, self._first, self._columns = count, columns.start, len(columns)
        self._row_number = row_number
        self._threads: dict[int, _PartialStatistics] = {}

    def add(self, start: int, stored: Rows) -> int:
        """Returns the number of incomplete rows."""
        found = self._own()
        least, most, incomplete, first = _block_statistics(stored, found.accumulators, self._first)
        first_row = self._row_number(start + first) if incomplete else math.inf
        found.add(least, most, incomplete, first_row)
        return incomplete

    def totals(self) -> Totals:
        """Of this rank, while no thread adds."""
        whole = self._own()
        for thread, found in [*self._threads.items()]:
            if found is not whole:
                whole.accumulators += found.accumulators
                whole.add(*self._threads.pop(thread).figures)
        return whole.accumulators, np.array(whole.figures, float)

    def add_totals(self, totals: Totals) -> None:
        accumulators, figures = totals
        self._own().accumulators += accumulators
        self._own().add(*figures.tolist())

    def finish(self, comm: Comm) -> DataStatistics:
        accumulators, own = self.totals()
        whole = _PartialStatistics(accumulators)
        comm.allreduce(whole.accumulators)
        for figures in comm.allgather(own.tolist()):
            whole.add(*figures)
        mean = deviation = None
        complete = self._count - whole.incomplete
        if self._columns and complete and whole.largest <= LARGEST:
            moments = (_moments(column, complete) for column in whole.accumulators)
            mean, deviation = zip(*moments, strict=True)
        return DataStatistics(
            smallest=min(whole.largest, whole.smallest),
            largest=whole.largest,
            mean=mean,
            deviation=deviation,
            incomplete=whole.incomplete,
            first_incomplete=int(whole.first_incomplete) if whole.incomplete else None,
        )

    def _own(self) -> _PartialStatistics:
        if (thread := threading.get_ident()) not in self._threads:
            self._threads[thread] = _PartialStatistics(new_accumulator(self._columns, 2))
        return self._threads[thread]


def _block_statistics(
    stored: Rows, accumulators: Array, first: int = 0
) -> tuple[float, float, int, int]:
    if isinstance(stored, SparseRows):
        return _sparse_statistics(stored, accumulators, first)
    values = aligned((round_up(stored.shape[1], 8),), np.float64)
    return block_statistics(raw_rows(stored, Normalization()), accumulators, first, values)


def _sparse_statistics(
    rows: SparseRows, accumulators: Array, first: int
) -> tuple[float, float, int, int]:
    complete = are_complete(rows)
    rows = (rows if complete.all() else rows[np.flatnonzero(complete)]).astype(float, copy=False)
    if len(accumulators):
        add_column_moments(entries_of(rows), accumulators, first)
    sizes = np.abs(rows.values)
    extremes = sizes.min(initial=math.inf, where=sizes > 0), sizes.max(initial=0)
    return *extremes, len(complete) - len(rows), int(complete.argmin())


def _moments(accumulators: Array, count: int) -> tuple[float, float]:
    values, squares = accumulators
    mean = exact_value(values) / count
    return float(mean), math.sqrt(max(exact_value(squares) / count - mean * mean, Fraction()))


def check_statistics(found: DataStatistics, table: Table, missing: str) -> None:
    """Refuse rows that k-means has no answer for."""
    if found.incomplete and missing != "skip":
        others = f" (and {found.incomplete - 1:,} more)" if found.incomplete > 1 else ""
        raise incomplete_row(table, found.first_incomplete or 0, others)
    if found.largest > LARGEST or 0 < found.largest < SMALLEST:
        raise _out_of_range(found.largest, table)


def check_magnitude(stored: Rows, table: Table) -> None:
    """For rows whose statistics were not taken. Only float64 can hold too large a value."""
    if stored.dtype != np.float64 or (table.statistics and table.statistics.largest <= LARGEST):
        return
    if (largest := _block_statistics(stored, new_accumulator(0, 2))[1]) > LARGEST:
        raise _out_of_range(largest, table)


def _out_of_range(largest: float, table: Table) -> StreamkmError:
    return StreamkmError(
        f"There is a value of size {largest:g} in {table.name}, and the largest must be from "
        f"{SMALLEST:g} to {LARGEST:g}. Rescale the data, or mark fill values as NaN."
    )


def incomplete_row(table: Table, row: int, others: str = "") -> StreamkmError:
    return StreamkmError(
        f"Row {row} of {table.name}, counting from 0, has a gap, NaN or infinity{others}. "
        "Pass `--missing skip` to give such rows the label -1, or fit with `--missing mean` to "
        "fill in gaps and NaN."
    )
