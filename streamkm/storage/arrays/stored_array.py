"""An array as it lies in a file or in memory, in its own type and number of dimensions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.runtime.scratch import ScratchArray

NUMBER_KINDS = "biuf"  # NumPy's codes of the types that rows may have.


class StoredArray(ABC):
    """Read by ranges of the first axis, from any thread."""

    decoded = False  # True if any read costs whole segments.
    read_bytes = 0  # The memory that a thread needs to decode one.

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], segment_rows: int = 0) -> None:
        self.shape, self.dtype = shape, dtype
        self.segment_rows = segment_rows or max(shape[0], 1)  # Reads do best within one segment.
        self.row_bytes = prod(shape[1:]) * dtype.itemsize

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """The rows from `start` up to `stop`."""

    def take(self, indices: Array) -> Array:
        """The rows at ascending `indices`."""
        return self.read(int(indices[0]), int(indices[-1]) + 1)[indices - indices[0]]

    def file_of(self, row: int) -> str | None:
        """The file that holds a row, where that is known."""
        return None

    def empty(self, rows: int) -> Array:
        return np.empty((rows, *self.shape[1:]), self.dtype)


class MemoryArray(StoredArray):
    def __init__(self, values: Array | ScratchArray) -> None:
        super().__init__(values.shape, values.dtype)
        self._values = values

    def read(self, start: int, stop: int) -> Array:
        return self._values[start:stop]


def chunk_parts(start: int, stop: int, chunk_rows: int) -> Iterator[tuple[int, int, int]]:
    """Each chunk that a range of rows touches, with the start and stop of their overlap."""
    while start < stop:
        chunk = start // chunk_rows
        end = min((chunk + 1) * chunk_rows, stop)
        yield chunk, start, end
        start = end
