"""Arrays whose chunks are compressed, small or narrow, so that rows have to be put together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import KIB, MIB
from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.stored_array import StoredArray, chunk_parts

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
def library_errors(file: Path | str) -> Iterator[None]:
    """Name the file in the errors of libraries and codecs, which each have types of their own."""
    try:
        yield
    except (StreamkmError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise StreamkmError(f"Cannot read {file}: {cause.rstrip('.')}.") from error


class _ChunkedBase(StoredArray):
    """A segment is whole rows of the chunk grid, unless even one is too large for memory."""

    decoded = True

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], chunks: Sequence[int]) -> None:
        super().__init__(shape, dtype)
        chunk_rows = chunks[0]
        grid_row = max(chunk_rows * self.row_bytes, 1)
        grid_rows, parts = max(USUAL_SEGMENT // grid_row, 1), -(-grid_row // LARGEST_SEGMENT)
        self.segment_rows = -(-chunk_rows * grid_rows // parts)
        segment, chunk = (
            min(self.segment_rows, shape[0]) * self.row_bytes,
            prod(chunks) * dtype.itemsize,
        )
        self.read_bytes = 2 * chunk + segment * (
            segment != chunk
        )  # Packed, unpacked and put together.


class ChunkedArray(_ChunkedBase):
    """`fetch` decodes a chunk by its row and column in the grid; `file` names a row's file."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        chunks: Sequence[int],
        fetch: Callable[[int, int], Array],
        file: Callable[[int], str],
    ) -> None:
        super().__init__(shape, dtype, chunks)
        self._chunks, self._fetch, self._file = chunks, fetch, file

    def read(self, start: int, stop: int) -> Array:
        height = self._chunks[0]
        columns: list[Any] = [...]
        if len(self.shape) == 2:
            columns = [slice(*part[1:]) for part in chunk_parts(0, self.shape[1], self._chunks[1])]
        values = self.empty(stop - start)
        for row, first, last in chunk_parts(start, stop, height):
            for column, within in enumerate(columns):
                chunk_values = self._fetch(row, column)[first - row * height : last - row * height]
                if chunk_values.shape == values.shape:
                    return chunk_values
                target = values[first - start : last - start, within]
                target[...] = chunk_values[
                    tuple(map(slice, target.shape))
                ]  # Edge chunks are padded.
        return values

    def file_of(self, row: int) -> str:
        return self._file(row // self._chunks[0])


class LibraryDecodedArray(_ChunkedBase):
    """Any other layout, through its library: the array itself, or what `opened` gives each time."""

    def __init__(self, name: Path | str, array: Any, opened: Opener | None = None) -> None:
        super().__init__(tuple(array.shape), array.dtype, array.chunks or (1,))
        self._name = name
        self._opened: Opener = opened or partial(nullcontext, array)

    def read(self, start: int, stop: int) -> Array:
        with library_errors(self._name), self._opened() as array:
            return np.asarray(array[start:stop])
