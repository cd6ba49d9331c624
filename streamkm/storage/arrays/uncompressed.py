"""Rows that lie in files as they would in memory: plain Zarr and HDF5, .npy and raw files."""

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import KIB
from streamkm.storage.arrays.stored_array import Box, StoredArray, chunk_parts
from streamkm.storage.files.byte_ranges import map_range, read_range, read_scattered

LEAST_GAP = 32 * KIB  # Wanted rows that lie closer are sooner fetched with all between them.
LEAST_RUN = 64 * KIB  # Shorter runs of a box are not worth a call each.


class UncompressedArray(StoredArray):
    """Chunks of `rows` rows each, whose file and offset `locate` gives by their number.

    A chunk whose file is absent reads as `fill`; with no fill, it is an error.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        locate: Callable[[int], tuple[str, int]],
        mapped: bool,
        rows: int = 0,
        fill: Any = None,
    ) -> None:
        super().__init__(shape, dtype, rows)
        self._locate, self._mapped, self._fill = locate, mapped, fill

    def read(self, start: int, stop: int) -> Array:
        if self._within_one(start, stop):
            return self._read_within(start, stop)
        values = self.empty(stop - start)
        for _, first, last in chunk_parts(start, stop, self.segment_rows):
            values[first - start : last - start] = self._read_within(first, last)
        return values

    def take(self, indices: Array) -> Array:
        start, stop = int(indices[0]), int(indices[-1]) + 1
        file, offset = self._place(start)
        dense = (stop - start - len(indices)) * self.row_bytes < len(indices) * LEAST_GAP
        if dense or not self._within_one(start, stop) or self._left_out(file):
            return super().take(indices)
        offsets = offset + (indices.astype(np.int64) - start) * self.row_bytes
        return self._typed(read_scattered(file, offsets.tolist(), self.row_bytes), len(indices))

    def box(self, box: Box) -> Array:
        parts = chunk_parts(box[0].start, box[0].stop, self.segment_rows)
        found = [self._box_within((slice(first, last), *box[1:])) for _, first, last in parts]
        return found[0] if len(found) == 1 else np.concatenate(found)

    def _box_within(self, box: Box) -> Array:
        start, stop = box[0].start, box[0].stop
        (file, offset), sizes = self._place(start), [part.stop - part.start for part in box]
        if self._left_out(file):
            return np.full(sizes, self._fill, self.dtype)
        if tuple(sizes[1:]) == self.shape[1:]:
            return self._read_within(start, stop)
        cut = max(axis for axis in range(len(box)) if sizes[axis] < self.shape[axis])
        run = prod(sizes[cut:]) * self.dtype.itemsize  # Bytes that lie end to end.
        firsts = np.ix_(*(range(part.start, part.stop) for part in box[:cut]))
        rest = [part.start for part in box[cut:]]
        cells = np.ravel_multi_index((firsts[0] - start, *firsts[1:], *rest), self.shape)
        places = (cells.ravel() * self.dtype.itemsize).tolist()
        if not self._mapped:
            runs = read_scattered(file, [offset + place for place in places], run)
            return runs.view(self.dtype).reshape(sizes)
        wanted = [range(place, place + run) for place in places] if run >= LEAST_RUN else []
        content = map_range(file, offset, (stop - start) * self.row_bytes, wanted)
        return self._typed(content, stop - start)[:, *box[1:]]

    def file_of(self, row: int) -> str:
        return self._place(row)[0]

    def _read_within(self, start: int, stop: int) -> Array:
        file, offset = self._place(start)
        if self._left_out(file):
            return np.full((stop - start, *self.shape[1:]), self._fill, self.dtype)
        fetch = map_range if self._mapped and offset % self.dtype.alignment == 0 else read_range
        return self._typed(fetch(file, offset, (stop - start) * self.row_bytes), stop - start)

    def _place(self, row: int) -> tuple[str, int]:
        chunk, skipped = divmod(row, self.segment_rows)
        file, offset = self._locate(chunk)
        return file, offset + skipped * self.row_bytes

    def _within_one(self, start: int, stop: int) -> bool:
        return start < stop and start // self.segment_rows == (stop - 1) // self.segment_rows

    def _left_out(self, file: str) -> bool:
        return self._fill is not None and not Path(file).exists()

    def _typed(self, content: Array, rows: int) -> Array:
        return np.ndarray((rows, *self.shape[1:]), self.dtype, content)
