"""CRC-32C, and arrays that are checked against it as they are read."""

import ctypes
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

import google_crc32c
import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.errors import StreamkmError
from streamkm.storage.stored import Stored, chunk_parts

LOCKS = 64


def crc32c(values: Array, before: int = 0) -> int:
    """The checksum of the values' bytes in C order, continuing one of the bytes `before`."""
    content = np.ascontiguousarray(values)
    if extend := _without_gil():
        return extend(before, content.ctypes.data, content.nbytes)
    return google_crc32c.extend(before, content.tobytes())


def check_rows(values: Array, checksum: int, first: int, file: Path | str) -> None:
    if crc32c(values) != checksum:
        raise StreamkmError(
            f"{file} is damaged: rows {first:,} to {first + len(values) - 1:,} do not match "
            "their checksum. Copy or write it again."
        )


@cache
def _without_gil() -> Callable[[int, int, int], int] | None:
    """The C function behind google_crc32c, if the build exposes it.

    The wrapper keeps the GIL for arrays, so one thread's page faults would stop all threads.
    """
    try:
        extend = ctypes.CDLL(sys.modules["google_crc32c._crc32c"].__file__).crc32c_extend
    except (KeyError, AttributeError, OSError):
        return None
    extend.restype = ctypes.c_uint32
    extend.argtypes = [ctypes.c_uint32, ctypes.c_void_p, ctypes.c_size_t]
    return extend


class Verified(Stored):
    """Checks each chunk the first time that `read` touches it."""

    def __init__(self, stored: Stored, chunk_rows: int, checksums: Array, path: Path) -> None:
        super().__init__(stored.shape, stored.dtype, stored.piece_rows)
        self.decoded, self.checksums = stored.decoded, checksums
        self.read_bytes = stored.read_bytes or chunk_rows * self.row_bytes
        self._stored, self._chunk_rows, self._path = stored, chunk_rows, path
        self._sound = bytearray(len(checksums))
        # Threads that share a chunk wait for one check, rather than each making its own.
        self._locks = [threading.Lock() for _ in range(LOCKS)]

    def read(self, start: int, stop: int) -> Array:
        for chunk, _, _ in chunk_parts(start, stop, self._chunk_rows):
            with self._locks[chunk % LOCKS]:
                if self._sound[chunk]:
                    continue
                first = chunk * self._chunk_rows
                last = min(first + self._chunk_rows, self.shape[0])
                values = self._stored.read(first, last)
                file = self._stored.file_of(first) or self._path
                check_rows(values, self.checksums[chunk], first, file)
                self._sound[chunk] = True
                if (first, last) == (start, stop):
                    return values
        return self._stored.read(start, stop)
