"""Sparse entries that come in any order, copied into files of compressed rows."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array, stable_order
from streamkm.core.errors import file_errors
from streamkm.core.sparse_rows import SparseRows
from streamkm.runtime.context import Runtime
from streamkm.storage.arrays.sparse_table import Compressed, check_entries, check_width, value_type
from streamkm.storage.arrays.uncompressed import UncompressedArray

PER_ENTRY = 96  # Bytes, while entries are sorted.
MOST_SORTED, MOST_FILES = 1 << 19, 128  # Few rows at a time are sorted by radix, in the cache.


@dataclass(frozen=True)
class Unsorted:
    name: str
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    count: int  # Of entries, at most.
    batches: Callable[[], Iterable[tuple[Array, Array, Array]]]  # Rows, columns and values.

    def transposed(self) -> "Unsorted":
        def batches() -> Iterator[tuple[Array, Array, Array]]:
            return ((columns, rows, values) for rows, columns, values in self.batches())

        return Unsorted(self.name, self.shape[::-1], self.dtype, self.count, batches)


@dataclass(frozen=True)
class RowSorter:
    runtime: Runtime
    spool: Callable[[], Path]

    def sort(self, matrix: Unsorted) -> Compressed:
        """Collective. The first rank does the work."""
        check_width(matrix.name, matrix.shape[1])
        parent, kinds = self.spool(), (value_type(matrix.dtype), "int32", "int64")

        def write() -> tuple[Path, int]:
            self.runtime.progress.begin("ordering the entries by row", matrix.shape[0])
            with file_errors(parent, "write in"), ExitStack() as stack:
                folder, count = Path(tempfile.mkdtemp(dir=parent)), 0
                files = [stack.enter_context((folder / str(at)).open("wb")) for at in range(3)]
                files[2].write(bytes(8))
                whole = _records(matrix), matrix.count, range(matrix.shape[0])
                for rows in self._in_order(matrix, *whole, folder):
                    parts = rows.values, rows.columns, rows.starts[1:] + count
                    for file, part in zip(files, parts, strict=True):
                        file.write(np.ascontiguousarray(part).data)
                    count += len(rows.values)
                    self.runtime.progress.advance(len(rows))
            return folder, count

        folder, count = self.runtime.comm.on_root(write)

        def stored(at: int, length: int) -> UncompressedArray:
            place = str(folder / str(at)), 0
            return UncompressedArray((length,), np.dtype(kinds[at]), lambda _: place, False)

        ends = stored(2, matrix.shape[0] + 1)
        return Compressed(stored(0, count), stored(1, count), ends, matrix.shape[1])

    def _in_order(
        self, matrix: Unsorted, batches: Iterable[Array], count: int, rows: range, folder: Path
    ) -> Iterator[SparseRows]:
        """What is too much for memory is divided among files, each for a range of the rows."""
        fitting = min(self.runtime.memory.sorting_bytes // PER_ENTRY + 1, MOST_SORTED)
        kind = _record_type(matrix)
        if count + len(rows) <= fitting or len(rows) <= 1:
            found = np.concatenate([np.empty(0, kind), *batches])
            entries = found["row"] - rows.start, found["column"], found["value"]
            yield SparseRows.from_entries(*entries, (len(rows), matrix.shape[1]))
            return
        step = -(-len(rows) // min(2 * (count + len(rows)) // fitting, MOST_FILES))
        parts = [rows[at : at + step] for at in range(0, len(rows), step)]
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in parts]
            for batch in batches:
                self.runtime.comm.check()
                order = stable_order(keys := (batch["row"] - rows.start) // step)
                ends, batch = keys[order].searchsorted(range(len(parts) + 1)), batch.take(order)
                for file, (start, stop) in zip(files, pairwise(ends), strict=True):
                    file.write(batch[start:stop].tobytes())
            for file, part in zip(files, parts, strict=True):
                count = file.tell() // kind.itemsize
                file.seek(0)
                own = (np.fromfile(file, kind, fitting) for _ in range(0, count, fitting))
                yield from self._in_order(matrix, own, count, part, folder)
                file.close()


def _record_type(matrix: Unsorted) -> np.dtype[Any]:
    return np.dtype([("row", "int64"), ("column", "int32"), ("value", value_type(matrix.dtype))])


def _records(matrix: Unsorted) -> Iterator[Array]:
    for batch in matrix.batches():
        check_entries(matrix.name, *batch[:2], matrix.shape)
        yield np.rec.fromarrays([*batch], dtype=_record_type(matrix)).view(np.ndarray)
