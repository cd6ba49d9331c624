"""The pass that learns the data's magnitudes, gaps and moments, in any order and exactly."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.comm import Comm
from streamkm.base.errors import StreamkmError
from streamkm.base.normalization import Normalization
from streamkm.base.sums import balance, new_ledger
from streamkm.base.table import Survey, Table
from streamkm.kernels.rows import describe
from streamkm.kernels.survey import survey

# Between these, squares and their sums neither overflow nor vanish in float64.
LARGEST, SMALLEST = 1e130, 1e-130
MOMENT_BYTES = new_ledger(2).nbytes  # For each column, on each thread.


@dataclass
class _Findings:
    ledgers: Array
    smallest: float = math.inf
    largest: float = 0.0
    incomplete: int = 0
    first_incomplete: float = math.inf


class Surveyor:
    """Takes blocks from any thread."""

    def __init__(self, count: int, columns: range) -> None:
        """`columns` are those whose moments are wanted."""
        self._count, self._first, self._columns = count, columns.start, len(columns)
        self._threads: dict[int, _Findings] = {}

    def add(self, start: int, stored: Array) -> int:
        """Returns the number of incomplete rows."""
        thread = threading.get_ident()
        if thread not in self._threads:
            self._threads[thread] = _Findings(new_ledger(self._columns, 2))
        found = self._threads[thread]
        smallest, largest, incomplete, first = _survey_block(stored, found.ledgers, self._first)
        found.smallest, found.largest = min(found.smallest, smallest), max(found.largest, largest)
        if incomplete:
            found.incomplete += incomplete
            found.first_incomplete = min(found.first_incomplete, start + first)
        return incomplete

    def finish(self, comm: Comm, row_number: Callable[[int], int] = int) -> Survey:
        """`row_number` translates the numbers that `add` was given into the table's."""
        ledgers, none = new_ledger(self._columns, 2), new_ledger(0, 2)
        for found in self._threads.values():
            ledgers += found.ledgers
            found.ledgers = none
            if found.incomplete:
                found.first_incomplete = row_number(int(found.first_incomplete))
        comm.add_up(ledgers)
        parts = [found for rank in comm.allgather([*self._threads.values()]) for found in rank]
        largest = max(found.largest for found in parts)
        incomplete = sum(found.incomplete for found in parts)
        mean = deviation = None
        if self._columns and incomplete < self._count and largest <= LARGEST:
            moments = (_moments(column, self._count - incomplete) for column in ledgers)
            mean, deviation = zip(*moments, strict=True)
        return Survey(
            smallest=min(largest, *(found.smallest for found in parts)),
            largest=largest,
            mean=mean,
            deviation=deviation,
            incomplete=incomplete,
            first_incomplete=int(min(f.first_incomplete for f in parts)) if incomplete else None,
        )


def _survey_block(stored: Array, ledgers: Array, first: int = 0) -> tuple[float, float, int, int]:
    return survey(describe(stored, Normalization()), ledgers, first, np.empty(stored.shape[1] + 8))


def _moments(ledgers: Array, count: int) -> tuple[float, float]:
    values, squares = ledgers
    mean = balance(values) / count
    return float(mean), math.sqrt(max(balance(squares) / count - mean * mean, Fraction()))


def check_survey(found: Survey, table: Table, missing: str) -> None:
    """Refuse rows that k-means has no answer for."""
    if found.incomplete and missing == "error":
        others = f" (and {found.incomplete - 1:,} more)" if found.incomplete > 1 else ""
        raise incomplete_row(table, found.first_incomplete or 0, others)
    if found.largest > LARGEST or 0 < found.largest < SMALLEST:
        raise _out_of_range(found.largest, table)


def check_magnitude(stored: Array, table: Table) -> None:
    """For rows that are labelled without a survey. Only float64 can hold too large a value."""
    if stored.dtype != np.float64 or (table.survey and table.survey.largest <= LARGEST):
        return
    if (largest := _survey_block(stored, new_ledger(0, 2))[1]) > LARGEST:
        raise _out_of_range(largest, table)


def _out_of_range(largest: float, table: Table) -> StreamkmError:
    return StreamkmError(
        f"There is a value of size {largest:g} in {table.name}, and the largest must be from "
        f"{SMALLEST:g} to {LARGEST:g}. Rescale the data, or mark fill values as NaN."
    )


def incomplete_row(table: Table, row: int, others: str = "") -> StreamkmError:
    return StreamkmError(
        f"Row {row} of {table.name}, counting from 0, has NaN or infinity{others}. "
        "Pass `--missing skip` to leave such rows out; they get the label -1."
    )
