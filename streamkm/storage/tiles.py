"""Arrays whose chunks are compressed, small or narrow, so that rows have to be put together."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.errors import StreamkmError
from streamkm.base.sizes import KIB, MIB
from streamkm.storage.stored import Stored, chunk_parts

LEAST_EXTENT = 256 * KIB  # Smaller chunks are read several at a time.
USUAL_PIECE, LARGEST_PIECE = 4 * MIB, 128 * MIB

Opener = Callable[[], AbstractContextManager[Any]]


def are_extents(
    shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype[Any], ours: bool
) -> bool:
    """Whether uncompressed chunks hold whole rows, and are worth reading one by one."""
    large = prod(chunks) * dtype.itemsize >= LEAST_EXTENT or chunks[0] >= shape[0]
    return chunks[1:] == shape[1:] and (large or ours)


@contextmanager
def decoding(file: Path | str) -> Iterator[None]:
    """Name the file in the errors of libraries and codecs, which each have types of their own."""
    try:
        yield
    except (StreamkmError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise StreamkmError(f"Cannot read {file}: {cause.rstrip('.')}.") from error


class _Chunked(Stored):
    """Pieces are whole bands of chunks, unless a single band would be a burden on memory."""

    decoded = True

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], chunks: Sequence[int]) -> None:
        super().__init__(shape, dtype)
        chunk_rows = chunks[0]
        band = max(chunk_rows * self.row_bytes, 1)
        bands, parts = max(USUAL_PIECE // band, 1), -(-band // LARGEST_PIECE)
        self.piece_rows = -(-chunk_rows * bands // parts)
        piece, chunk = (
            min(self.piece_rows, shape[0]) * self.row_bytes,
            prod(chunks) * dtype.itemsize,
        )
        self.read_bytes = 2 * chunk + piece * (piece != chunk)  # Packed, unpacked and put together.


class Tiles(_Chunked):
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
                tile = self._fetch(row, column)[first - row * height : last - row * height]
                if tile.shape == values.shape:
                    return tile
                target = values[first - start : last - start, within]
                target[...] = tile[tuple(map(slice, target.shape))]  # Edge chunks are padded.
        return values

    def file_of(self, row: int) -> str:
        return self._file(row // self._chunks[0])


class Sliced(_Chunked):
    """Any other layout, through its library: the array itself, or what `opened` gives each time."""

    def __init__(self, name: Path | str, array: Any, opened: Opener | None = None) -> None:
        super().__init__(tuple(array.shape), array.dtype, array.chunks or (1,))
        self._name = name
        self._opened: Opener = opened or partial(nullcontext, array)

    def read(self, start: int, stop: int) -> Array:
        with decoding(self._name), self._opened() as array:
            return np.asarray(array[start:stop])
