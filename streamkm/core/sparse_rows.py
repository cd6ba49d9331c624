"""Rows of which only the values that are not zero are held."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from streamkm.core.arrays import Array, stable_order

Rows: TypeAlias = Any  # An `Array` of two dimensions, or `SparseRows`.
WIDEST_MADE_DENSE = 4096  # For the jobs that only dense rows can do.


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed sparse rows (CSR). They have an array's length, shape, type and row indexing."""

    starts: Array  # (n + 1,) int64, from 0: where each row's entries begin.
    columns: Array  # int32, rising within a row.
    values: Array
    width: int

    @classmethod
    def of(cls, rows: Rows) -> "SparseRows":
        if isinstance(rows, SparseRows):
            return rows
        numbers, columns = np.nonzero(rows)
        return cls.from_entries(numbers, columns, rows[numbers, columns], rows.shape)

    @classmethod
    def from_entries(
        cls, numbers: Array, columns: Array, values: Array, shape: Sequence[int]
    ) -> "SparseRows":
        """In any order. Those of one cell add up, as in SciPy."""
        if (numbers[1:] < numbers[:-1]).any():  # This is enough if they come by columns.
            order = stable_order(numbers)
            numbers, columns, values = numbers.take(order), columns.take(order), values.take(order)
        if (np.diff(cells := numbers * shape[1] + columns) <= 0).any():
            order = np.argsort(cells, kind="stable")
            firsts = np.flatnonzero(np.diff(cells[order], prepend=-1))
            values = np.add.reduceat(values[order], firsts, dtype=values.dtype)
            numbers, columns = numbers[order[firsts]], columns[order[firsts]]
        starts = starts_of(np.bincount(numbers, minlength=shape[0]))
        return cls(starts, columns.astype(np.int32, copy=False), values, shape[1])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | Array) -> "SparseRows":
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            starts = self.starts[start : stop + 1]
            own = slice(starts[0], starts[-1])
            return SparseRows(starts - starts[0], self.columns[own], self.values[own], self.width)
        starts = starts_of(lengths := self.starts[rows + 1] - self.starts[rows])
        at = np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return SparseRows(starts, self.columns[at], self.values.take(at, 0), self.width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes

    @property
    def numbers(self) -> Array:
        """Each entry's row."""
        return self.spread(np.arange(len(self)))

    def spread(self, per_row: Array) -> Array:
        """The same for each of a row's entries."""
        return np.repeat(per_row, np.diff(self.starts))

    def with_values(self, values: Array) -> "SparseRows":
        return replace(self, values=values)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "SparseRows":
        return self.with_values(self.values.astype(dtype, copy=copy))


def starts_of(lengths: Array) -> Array:
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


def dense(rows: Rows) -> Array:
    if not isinstance(rows, SparseRows):
        return rows
    values = np.zeros(rows.shape, rows.dtype)
    values[rows.numbers, rows.columns] = rows.values
    return values


def held_values(rows: Rows) -> Array:
    """All that are held, as a matrix."""
    return rows.values[:, None] if isinstance(rows, SparseRows) else rows


def are_complete(rows: Rows) -> Array:
    """For each row, whether it is free of NaN and infinity."""
    if not isinstance(rows, SparseRows):
        return np.isfinite(rows).all(axis=1)
    faulty = rows.starts.searchsorted(np.flatnonzero(~np.isfinite(rows.values)), "right") - 1
    return np.bincount(faulty, minlength=len(rows)) == 0


def take_columns(rows: Rows, columns: Array | Sequence[int]) -> Rows:
    if not isinstance(rows, SparseRows):
        return rows.take(columns, axis=1)
    order = np.argsort(columns := np.asarray(columns), kind="stable")
    places = order[np.searchsorted(columns, rows.columns, sorter=order).clip(max=len(order) - 1)]
    kept = np.flatnonzero(np.take(columns, places) == rows.columns)
    numbers = rows.numbers
    entries = numbers[kept], places[kept], rows.values[kept]
    alone = rows.starts[:-1][(np.diff(rows.starts) == 1) & (rows.width > WIDEST_MADE_DENSE)]
    marks = alone[(rows.columns[alone] == 0) & np.isnan(rows.values[alone])]
    return with_missing_rows(entries, numbers[marks], (len(rows), len(columns)))


def with_missing_rows(entries: Sequence[Array], missing: Array, shape: Sequence[int]) -> SparseRows:
    """A row that is missing as a whole is all NaN. If it is wide, a first NaN stands for all."""
    marked = np.arange(shape[1] if shape[1] <= WIDEST_MADE_DENSE else 1)
    gaps = np.broadcast_arrays(missing[:, None], marked, entries[2].dtype.type(np.nan))
    numbers, columns, values = map(np.append, entries, gaps)
    return SparseRows.from_entries(numbers, columns, values, shape)


def joined(parts: Sequence[Rows]) -> Rows:
    """End to end; sparse if any part is. One part is not copied."""
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(part, SparseRows) for part in parts):
        return np.concatenate(parts)
    parts = [*map(SparseRows.of, parts)]
    return SparseRows(
        starts_of(np.concatenate([np.diff(part.starts) for part in parts])),
        np.concatenate([part.columns for part in parts]),
        np.concatenate([part.values for part in parts]),
        parts[0].width,
    )
