"""Tables that are made of others: part of one, a dense or filled one, or several side by side."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamkm.core.arrays import Array, row_type
from streamkm.core.byte_sizes import MIB
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import counted
from streamkm.core.read_options import ReadOptions
from streamkm.core.sparse_rows import WIDEST_MADE_DENSE, Rows, dense, take_columns
from streamkm.storage.table import Table

if TYPE_CHECKING:
    from streamkm.runtime.context import Runtime
    from streamkm.storage.columns.records import Records

DENSE_SEGMENT = 4 * MIB


class TableView(Table):
    """Reads another table, whose rows pass through `_picked`."""

    def __init__(self, table: Table) -> None:
        vars(self).update(table.traits())
        self._table, self.segment_starts = table, table.segment_starts

    def read(self, start: int, stop: int) -> Rows:
        return self._picked(self._table.read(start, stop))

    def head(self, count: int) -> Rows:
        return self._picked(self._table.head(count))

    def take(self, indices: Array) -> Rows:
        return self._picked(self._table.take(indices))

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        return self._table.read_ids(start, stop)

    def records(self, runtime: "Runtime", others_only: bool) -> "Records | None":
        return self._table.records(runtime, others_only)

    def identity(self) -> dict[str, Any]:
        return self._table.identity()

    def files(self) -> list[Path]:
        return self._table.files()

    def content(self, share: float) -> Any:
        return self._table.content(share)

    def _picked(self, rows: Rows) -> Rows:
        return rows


class Narrowed(TableView):
    """Some of a table's columns, in any order, and its first `count` rows."""

    def __init__(self, table: Table, columns: Sequence[int], count: int | None = None) -> None:
        super().__init__(table)
        self._columns = np.array(columns, int)
        self.shape = (table.shape[0] if count is None else count, len(columns))
        self.segment_starts = [start for start in table.segment_starts if start < self.shape[0]]
        self.column_names = table.column_names and [table.column_names[at] for at in columns]
        self._is_all = len(columns) == table.shape[1] and (np.diff(self._columns) > 0).all()

    def identity(self) -> dict[str, Any]:
        return self._table.identity() | {"rows": self.shape[0], "columns": self._columns.tolist()}

    def _picked(self, rows: Rows) -> Rows:
        return rows if self._is_all else take_columns(rows, self._columns)


def with_chosen_columns(table: Table, options: ReadOptions) -> Table:
    picked = options.narrowed_to(table.shape[1], table.column_names)
    return table if picked is None else Narrowed(table, picked)


class Densified(TableView):
    """Sparse rows with their zeros, a few at a time."""

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.is_sparse = self.resident = False
        self.statistics = table.statistics
        if self.decoded:  # A short segment can be huge when dense, so it is read in parts.
            step = DENSE_SEGMENT // self.row_bytes + 1
            edges = pairwise([*self.segment_starts, self.shape[0]])
            self.segment_starts = [cut for pair in edges for cut in range(*pair, step)]
            self.read_bytes += DENSE_SEGMENT

    def _picked(self, rows: Rows) -> Array:
        return dense(rows)


def as_dense(table: Table) -> Table:
    return Densified(table) if table.is_sparse else table


def dense_for(table: Table, purpose: str, widest: int = WIDEST_MADE_DENSE) -> Table:
    """For a job that cannot be done on sparse rows."""
    if table.is_sparse and table.shape[1] > widest:
        raise StreamkmError(
            f"{purpose} needs dense rows, and {table.name} has sparse ones of {table.shape[1]:,} "
            f"columns. Up to {widest:,} would be made dense. Cluster fewer, by "
            "--columns or by truncated SVD."
        )
    return as_dense(table)


class Filled(TableView):
    """With a value for each column in the place of NaN."""

    def __init__(self, table: Table, fill: Array) -> None:
        super().__init__(table)
        self.dtype, self.resident, self._fill = fill.dtype, False, fill
        self.read_bytes *= 1 + fill.itemsize // table.dtype.itemsize

    def _picked(self, rows: Array) -> Array:
        return filled(rows, self._fill).astype(self.dtype, copy=False)


def filled(rows: Array, fill: Array | None) -> Array:
    if fill is None or not (gaps := np.isnan(rows)).any():
        return rows
    return np.where(gaps, fill, rows)


class SideBySide(Table):
    """The bands of a raster, from several arrays or files."""

    def __init__(self, name: str, bands: Sequence[Table], names: Sequence[str]) -> None:
        self.name, self._bands, first = name, bands, bands[0]
        for band in bands:
            if band.shape[0] != first.shape[0] or band.grid != first.grid:
                raise StreamkmError(
                    f"{band.name} ({_extent(band)}) and {first.name} ({_extent(first)}) are not on "
                    "one grid, so they cannot be bands of one raster. Resample or transpose them."
                )
        self.shape, self.grid = (first.shape[0], sum(band.shape[1] for band in bands)), first.grid
        self.column_names = [
            name if band.shape[1] == 1 else f"{name} {at}"
            for name, band in zip(names, bands, strict=True)
            for at in range(band.shape[1])
        ]
        self.dtype = row_type(np.result_type(*{band.dtype for band in bands}))
        slowest = max(bands, key=lambda band: band.read_bytes)
        self.decoded, self.segment_starts = slowest.decoded, slowest.segment_starts
        self.is_slow = any(band.is_slow for band in bands)
        longest = max(np.diff([*self.segment_starts, first.shape[0]]).tolist(), default=0)
        self.read_bytes = slowest.read_bytes + self.decoded * longest * self.row_bytes

    def read(self, start: int, stop: int) -> Array:
        rows, at = np.empty((stop - start, self.shape[1]), self.dtype), 0
        for band in self._bands:
            rows[:, at : at + band.shape[1]] = band.read(start, stop)
            at += band.shape[1]
        return rows

    def identity(self) -> dict[str, Any]:
        return {"bands": [band.identity() for band in self._bands]}

    def files(self) -> list[Path]:
        return [*dict.fromkeys(file for band in self._bands for file in band.files())]

    def content(self, share: float) -> Any:
        """Variables of one file need its bytes only once."""
        distinct = {(*band.files(),): band for band in self._bands}
        return [band.content(share) for band in distinct.values()]


def _extent(table: Table) -> str:
    return table.grid.describe() if table.grid else counted(table.shape[0], "row")
