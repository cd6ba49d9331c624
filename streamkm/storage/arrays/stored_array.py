"""An array as it lies in a file or in memory, in its own type and number of dimensions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from streamkm.core.arrays import Array
from streamkm.runtime.scratch import ScratchArray

NUMBER_KINDS = "biuf"  # NumPy's codes of the types that rows may have.

Box: TypeAlias = tuple[slice, ...]


class StoredArray(ABC):
    """Read by ranges of the first axis, from any thread."""

    decoded = False  # True if any read costs whole segments.
    is_slow = False  # True if a pass decodes each chunk several times.
    read_bytes = 0  # The memory that a thread needs to decode one.
    chunks: Sequence[int] | None = None  # The shape of what is decoded at once.

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], segment_rows: int = 0) -> None:
        self.shape, self.dtype = shape, dtype
        self.segment_rows = segment_rows or max(shape[0], 1)  # Reads do best within one segment.
        self.row_bytes = prod(shape[1:]) * dtype.itemsize

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """The rows from `start` up to `stop`."""

    def box(self, box: Box) -> Array:
        """The values within a slice of each axis."""
        return self.read(box[0].start, box[0].stop)[:, *box[1:]]

    def segment_starts(self) -> Sequence[int]:
        return range(0, self.shape[0], self.segment_rows)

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


class ConvertedArray(StoredArray):
    """Another array, whose values pass through `convert` as they are read."""

    def __init__(
        self, stored: StoredArray, dtype: DTypeLike, convert: Callable[[Array], Array]
    ) -> None:
        super().__init__(stored.shape, np.dtype(dtype), stored.segment_rows)
        self.decoded = stored.decoded
        self.read_bytes = stored.read_bytes
        self.chunks = stored.chunks
        self._stored, self._convert = stored, convert

    def read(self, start: int, stop: int) -> Array:
        return self._convert(self._stored.read(start, stop))

    def box(self, box: Box) -> Array:
        return self._convert(self._stored.box(box))


def from_bfloat16(bits: StoredArray) -> StoredArray:
    """Its 16 bits are the upper half of a float32."""
    return ConvertedArray(bits, "f4", lambda part: np.left_shift(part, 16, dtype="u4").view("f4"))


def chunk_parts(start: int, stop: int, chunk_rows: int) -> Iterator[tuple[int, int, int]]:
    """Each chunk that a range of rows touches, with the start and stop of their overlap."""
    while start < stop:
        chunk = start // chunk_rows
        end = min((chunk + 1) * chunk_rows, stop)
        yield chunk, start, end
        start = end
