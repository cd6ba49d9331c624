"""CRC-32C, and arrays that are checked against it as they are read."""

import threading
from pathlib import Path

import numpy as np
from crc32c import crc32c as crc32c_of_bytes

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.sparse_rows import Rows, SparseRows
from streamkm.storage.arrays.stored_array import StoredArray, chunk_parts

LOCKS = 64


def crc32c(values: Array, before: int = 0) -> int:
    """The checksum of the values' bytes in C order, continuing one of the bytes `before`."""
    return crc32c_of_bytes(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data, before)


def checksum_of(rows: Rows, before: int = 0) -> int:
    """Like `crc32c`. However sparse rows are cut into parts, they give one checksum."""
    if not isinstance(rows, SparseRows):
        return crc32c(rows, before)
    entries = np.rec.fromarrays([rows.columns, rows.values.astype(float)], formats="i8,f8")
    return crc32c(np.insert(entries.view(np.ndarray), rows.starts[:-1], (-1, 0)), before)


def check_rows(values: Array, checksum: int, first: int, file: Path | str) -> None:
    if crc32c(values) != checksum:
        raise StreamkmError(
            f"{file} is damaged: rows {first:,} to {first + len(values) - 1:,} do not match "
            "their checksum. Copy or write it again."
        )


class VerifiedArray(StoredArray):
    """Checks each chunk the first time that `read` touches it."""

    def __init__(self, stored: StoredArray, chunk_rows: int, checksums: Array, path: Path) -> None:
        super().__init__(stored.shape, stored.dtype, stored.segment_rows)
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
