"""The shapes, types and chunks of the arrays in a container."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import MIB

USUAL_CHUNK, LARGEST_CHUNK = 4 * MIB, 32 * MIB
MANY_CHUNKS = 1 << 14


def chunk_rows_for(n: int, row_bytes: int) -> int:
    """Rows in a chunk. Chunks grow once there are many, since each may be a file."""
    row_bytes = max(row_bytes, 1)
    size = min(max(n * row_bytes // MANY_CHUNKS, USUAL_CHUNK), LARGEST_CHUNK)
    return max(min(size // row_bytes, n), 1)


@dataclass(frozen=True)
class ArraySpec:
    """An array of numbers or fixed-width bytes, in chunks of whole rows."""

    shape: tuple[int, ...]
    dtype: Any
    chunk_rows: int
    compress: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(self, "dtype", np.dtype(self.dtype).newbyteorder("<"))
        object.__setattr__(self, "chunk_rows", max(min(int(self.chunk_rows), self.shape[0]), 1))

    @classmethod
    def of(cls, values: Array) -> "ArraySpec":
        return cls(values.shape, values.dtype, chunk_rows_for(len(values), values[:1].nbytes))

    @property
    def chunks(self) -> int:
        return -(-self.shape[0] // self.chunk_rows)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (self.chunk_rows, *self.shape[1:])

    @property
    def chunk_bytes(self) -> int:
        return prod(self.chunk_shape) * self.dtype.itemsize

    def rows_of(self, chunk: int) -> range:
        return range(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.shape[0]))

    def split(self, values: Array) -> list[Array]:
        """All the array's values as chunks, in the form in which they are stored."""
        stored = np.ascontiguousarray(values, self.dtype)
        return [
            stored[row : row + self.chunk_rows] for row in range(0, len(stored), self.chunk_rows)
        ]

    def typed(self, content: Array | bytes) -> Array:
        """A chunk's bytes as its rows, padding included."""
        return np.frombuffer(content, self.dtype).reshape(self.chunk_shape)

    def padded(self, values: Array) -> Array:
        """Both formats store the last chunk at full size."""
        lacking = self.chunk_rows - len(values)
        zeros = np.zeros((lacking, *self.shape[1:]), self.dtype)
        return np.concatenate([values, zeros]) if lacking else values
