"""The `Table` over the three arrays of compressed sparse rows, wherever they are stored."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamkm.core.arrays import MAX_SPARSE_COLUMNS, Array, row_type
from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.core.sparse_rows import SparseRows
from streamkm.storage.arrays.array_table import ArrayTable, Fingerprint
from streamkm.storage.arrays.fingerprints import fingerprint_values
from streamkm.storage.arrays.stored_array import MemoryArray, StoredArray, chunk_parts
from streamkm.storage.grid import Grid
from streamkm.storage.table import Table
from streamkm.storage.table_views import with_chosen_columns

SEGMENT_ENTRIES = 1 << 18
STARTS_AT_ONCE = 1 << 20


class Compressed(NamedTuple):
    """With SciPy's names."""

    data: StoredArray
    indices: StoredArray
    indptr: StoredArray
    width: int

    @classmethod
    def in_memory(cls, data: Any, indices: Any, indptr: Array, width: int) -> "Compressed":
        return cls(MemoryArray(data), MemoryArray(indices), MemoryArray(indptr), width)


class SparseTable(ArrayTable):
    is_sparse = True

    def __init__(
        self,
        parts: Compressed,
        name: str,
        fingerprint: Fingerprint | None = None,
        facts: Mapping[str, str] | None = None,
        files: Callable[[], list[Path]] = list,
    ) -> None:
        def of_values() -> dict[str, Any]:
            return {"crc32c": [fingerprint_values(part)["crc32c"] for part in parts[:3]]}

        check_lists(name, *parts[:3])
        if not parts.indptr.shape[0]:
            raise faulty(name, "`indptr` is empty")
        check_width(name, parts.width)
        super().__init__(parts.data, name, fingerprint or of_values, facts or {}, files=files)
        self._parts, self.shape = parts, (parts.indptr.shape[0] - 1, int(parts.width))
        self.all_axes, self.is_flat = Grid([*self.shape], ["", ""]), False
        self.dtype = value_type(parts.data.dtype)
        self.resident = all(isinstance(part, MemoryArray) for part in parts[:3])
        self.decoded = any(part.decoded for part in parts[:3])
        self.is_slow = self.decoded  # Chunks do not end with the rows, so they are decoded twice.
        self.read_bytes = sum(part.read_bytes for part in parts[:2]) + 12 * SEGMENT_ENTRIES
        self.segment_starts, entries = self._cut()
        self.row_entries = entries / max(self.shape[0], 1)

    def select(self, options: ReadOptions, segment_bytes: int) -> Table:
        self._refuse_id_column(options)
        return with_chosen_columns(self, options)

    def read(self, start: int, stop: int) -> SparseRows:
        starts = self._parts.indptr.read(start, stop + 1).astype(np.int64)
        values, columns = (part.read(*starts[[0, -1]].tolist()) for part in self._parts[:2])
        starts -= starts[0]
        if (at := first_outside(columns, self.shape[1])) is not None:
            row = start + int(starts.searchsorted(at, "right")) - 1
            raise outside(self.name, row, columns[at], self.shape)
        columns = np.require(columns, np.int32, ["C", "A"])
        values = np.require(values, self.dtype, ["C", "A"])
        rows = SparseRows(starts, columns, values, self.shape[1])
        rises = np.ones(len(columns) + 1, bool)
        np.greater(columns[1:], columns[:-1], out=rises[1:-1])
        rises[starts] = True
        if rises.all():
            return rows
        return SparseRows.from_entries(rows.numbers, columns, values, rows.shape)

    def take(self, indices: Array) -> SparseRows:
        return Table.take(self, indices)

    def _cut(self) -> tuple[list[int], int]:
        """Rows differ in length, so segments go by entries. Also gives the number of those."""
        cuts, ends = [0], self._parts.indptr.read(0, 1)
        for _, start, stop in chunk_parts(0, self.shape[0], STARTS_AT_ONCE):
            ends = self._parts.indptr.read(start, stop + 1).astype(np.int64)
            if ends[0] < 0 or (np.diff(ends) < 0).any():
                raise faulty(self.name, "`indptr` falls")
            cuts += (start + 1 + np.flatnonzero(np.diff(ends // SEGMENT_ENTRIES))).tolist()
        if ends[-1] > min(part.shape[0] for part in self._parts[:2]):
            raise faulty(self.name, "`indptr` does not fit `indices` and `data`")
        return [cut for cut in cuts if cut < self.shape[0]], int(ends[-1])


def check_lists(name: str, data: StoredArray, *indices: StoredArray) -> None:
    if any(len(part.shape) != 1 for part in (data, *indices)):
        raise faulty(name, "its values and indices must be lists")
    if any(part.dtype.kind not in "iu" for part in indices):
        raise faulty(name, "its indices must be whole numbers")


def check_width(name: str, width: int) -> None:
    if width > MAX_SPARSE_COLUMNS:
        raise StreamkmError(
            f"There are {width:,} columns in {name}, and the limit is {MAX_SPARSE_COLUMNS:,}."
        )


def check_entries(name: str, rows: Array, columns: Array, shape: tuple[int, int]) -> None:
    for indices, length in zip((rows, columns), shape, strict=True):
        if (at := first_outside(indices, length)) is not None:
            raise outside(name, rows[at], columns[at], shape)


def value_type(stored: np.dtype[Any]) -> np.dtype[Any]:
    """Repeated entries add up, which could overflow a byte."""
    return row_type(np.promote_types(stored, "float32") if stored.kind in "biu" else stored)


def first_outside(indices: Array, count: int) -> int | None:
    if not len(indices) or 0 <= indices.min() <= indices.max() < count:
        return None
    return int(((indices >= 0) & (indices < count)).argmin())


def outside(name: str, row: float, column: float, shape: tuple[int, int]) -> StreamkmError:
    return faulty(
        name,
        f"it has an entry in row {row:.15g} and column {column:.15g}, counting from 0, but only "
        f"{shape[0]:,} rows and {shape[1]:,} columns",
    )


def faulty(name: str, cause: str) -> StreamkmError:
    return StreamkmError(f"The sparse matrix in {name} is faulty: {cause}.")
