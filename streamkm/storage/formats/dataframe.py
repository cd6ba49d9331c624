"""pandas data frames, read column by column where they lie."""

from functools import partial
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.storage.arrays.array_table import ArrayTable
from streamkm.storage.arrays.fingerprints import fingerprint_values
from streamkm.storage.arrays.stored_array import NUMBER_KINDS, StoredArray
from streamkm.storage.columns.roles import checked_id_width
from streamkm.storage.columns.typed_columns import (
    HEAD_ROWS,
    NUMBERS,
    TEXT,
    UNNAMED_INDEX,
    VECTORS,
    Column,
    select_columns,
)

NAME = "the data frame"


def open_frame(frame: Any, options: ReadOptions) -> ArrayTable:
    """The rows and ids that its Parquet file would give."""
    series, index = [column for _, column in frame.items()], frame.index
    columns = [Column(str(column.name), _kind(column), False) for column in series]
    if index.dtype.kind not in "iu" or not np.array_equal(index, np.arange(len(index))):
        series.append(index)
        columns.append(Column(str(index.name or f"{UNNAMED_INDEX}0__"), TEXT, True))

    def head(wanted: list[int]) -> list[Array]:
        return [_numbers(series[at].iloc[:HEAD_ROWS]) for at in wanted]

    layout = select_columns(NAME, columns, head, options)

    chosen = [series[at] for at in layout.values]
    stored = _FrameVectors(chosen[0]) if layout.listed else _FrameColumns([*map(_numbers, chosen)])
    ids, facts = None, dict(layout.facts)
    if layout.ids is not None:
        names = series[layout.ids].array
        longest = max((len(str(name).encode()) for name in names), default=0)
        if width := checked_id_width(max(longest, 1), options, facts):
            ids = _FrameIds(names, width)
    table = ArrayTable(stored, NAME, partial(fingerprint_values, stored), facts)
    table.select(ReadOptions(columns=layout.within))
    table.resident = True
    table.column_names = None if layout.listed else [columns[at].name for at in layout.values]
    if ids:
        table.name_rows(ids)
    return table


class _FrameIds(StoredArray):
    def __init__(self, names: Any, width: int) -> None:
        super().__init__((len(names),), np.dtype(f"S{width}"))
        self._names = names

    def read(self, start: int, stop: int) -> Array:
        return np.array([str(name).encode() for name in self._names[start:stop]], self.dtype)


class _FrameColumns(StoredArray):
    def __init__(self, columns: list[Array]) -> None:
        dtype = np.result_type(*{column.dtype for column in columns})
        super().__init__((len(columns[0]), len(columns)), dtype)
        self._columns = columns

    def read(self, start: int, stop: int) -> Array:
        return np.array([column[start:stop] for column in self._columns], self.dtype).T


class _FrameVectors(StoredArray):
    """A missing vector is a row of NaN."""

    def __init__(self, column: Any) -> None:
        self._vectors, self._present = column.to_numpy(), column.notna().to_numpy()
        present = self._vectors[self._present]
        types = {getattr(vector, "dtype", np.dtype(np.float64)) for vector in present}
        super().__init__((len(column), len(present[0])), np.result_type(np.float16, *types))

    def read(self, start: int, stop: int) -> Array:
        rows = np.full((stop - start, self.shape[1]), np.nan, self.dtype)
        for row in np.flatnonzero(self._present[start:stop]).tolist():
            if np.shape(vector := self._vectors[start + row]) != self.shape[1:]:
                raise StreamkmError(
                    f"Row {start + row} of {NAME}, counting from 0, has {np.size(vector)} numbers, "
                    f"but the first vector has {self.shape[1]}."
                )
            rows[row] = vector
        return rows


def _kind(column: Any) -> str:
    dtype = getattr(column.dtype, "categories", column).dtype
    if dtype.kind in NUMBER_KINDS:
        return NUMBERS
    if dtype.kind not in "OSU":
        return str(dtype)
    first = np.asarray(next(iter(column.dropna()), ""))
    return VECTORS if first.ndim == 1 and first.dtype.kind in NUMBER_KINDS else TEXT


def _numbers(column: Any) -> Array:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return column.astype(np.float64).to_numpy()  # A category, or a type with pandas' own NA.
