"""Arrays whose chunks are compressed, small or narrow, so that rows have to be put together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import KIB, MIB
from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.stored_array import Box, StoredArray, chunk_parts

LEAST_CHUNK_IN_PLACE = 256 * KIB  # Smaller chunks are read several at a time.
USUAL_SEGMENT, LARGEST_SEGMENT = 4 * MIB, 128 * MIB

Opener = Callable[[], AbstractContextManager[Any]]


def can_read_in_place(
    shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype[Any], is_own: bool
) -> bool:
    """Whether uncompressed chunks hold whole rows, and are worth reading one by one."""
    large = prod(chunks) * dtype.itemsize >= LEAST_CHUNK_IN_PLACE or chunks[0] >= shape[0]
    return chunks[1:] == shape[1:] and (large or is_own)


@contextmanager
def library_errors(file: Path | str, action: str = "read") -> Iterator[None]:
    """Name the file in the errors of libraries and codecs, which each have types of their own."""
    try:
        yield
    except (StreamkmError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise StreamkmError(f"Cannot {action} {file}: {cause.rstrip('.')}.") from error


def segment_length(chunk_length: int, slice_bytes: int, largest: int = LARGEST_SEGMENT) -> int:
    """Along one axis: whole layers of chunks, unless even one is too large for memory."""
    layer = max(chunk_length * slice_bytes, 1)
    layers, parts = max(min(USUAL_SEGMENT, largest) // layer, 1), -(-layer // largest)
    return -(-chunk_length * layers // parts)


class DecodedArray(StoredArray):
    decoded = True
    chunks: Sequence[int]

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], chunks: Sequence[int]) -> None:
        super().__init__(shape, dtype)
        self.chunks, self.segment_rows = chunks, segment_length(chunks[0], self.row_bytes)
        segment = min(self.segment_rows, shape[0]) * self.row_bytes
        chunk = prod(chunks) * dtype.itemsize
        self.read_bytes = 2 * chunk + segment * (segment != chunk)  # Packed, unpacked and joined.

    def read(self, start: int, stop: int) -> Array:
        return self.box((slice(start, stop), *(slice(0, length) for length in self.shape[1:])))


class ChunkedArray(DecodedArray):
    """`fetch` decodes a chunk by its place in the grid; `file` names a row's file."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        chunks: Sequence[int],
        fetch: Callable[..., Array],
        file: Callable[[int], str],
    ) -> None:
        super().__init__(shape, dtype, chunks)
        self._fetch, self._file = fetch, file

    def box(self, box: Box) -> Array:
        values = np.empty([part.stop - part.start for part in box], self.dtype)
        overlaps = (
            [
                (
                    chunk,
                    slice(a - chunk * size, b - chunk * size),
                    slice(a - part.start, b - part.start),
                )
                for chunk, a, b in chunk_parts(part.start, part.stop, size)
            ]
            for part, size in zip(box, self.chunks, strict=True)
        )
        for overlap in product(*overlaps):
            place, source, target = zip(*overlap, strict=True)
            if (found := self._fetch(*place)[source]).shape == values.shape:
                return found
            values[target] = found
        return values

    def file_of(self, row: int) -> str:
        return self._file(row // self.chunks[0])


class LibraryDecodedArray(DecodedArray):
    """Any other layout, through its library: the array itself, or what `opened` gives each time."""

    def __init__(self, name: Path | str, array: Any, opened: Opener | None = None) -> None:
        shape = tuple(array.shape)
        super().__init__(shape, array.dtype, array.chunks or (1,) * len(shape))
        self._name = name
        self._opened: Opener = opened or partial(nullcontext, array)

    def box(self, box: Box) -> Array:
        with library_errors(self._name), self._opened() as array:
            return np.asarray(array[box])
