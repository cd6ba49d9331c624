"""An array as it lies in a file or in memory, in its own type and number of dimensions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from streamkm.base.arrays import Array

NUMBER_KINDS = "biuf"  # NumPy's codes of the types that rows may have.


class Stored(ABC):
    """Read by ranges of the first axis, from any thread."""

    decoded = False  # True if any read costs whole pieces.
    read_bytes = 0  # The memory that a thread needs to decode one.

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], piece_rows: int = 0) -> None:
        self.shape, self.dtype = shape, dtype
        self.piece_rows = piece_rows or max(shape[0], 1)  # Reads do best within one piece.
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


def chunk_parts(start: int, stop: int, chunk_rows: int) -> Iterator[tuple[int, int, int]]:
    """Each chunk that a range of rows touches, with the start and stop of their overlap."""
    while start < stop:
        chunk = start // chunk_rows
        end = min((chunk + 1) * chunk_rows, stop)
        yield chunk, start, end
        start = end
