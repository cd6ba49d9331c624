"""Files that hold one array after a short header, or none: .npy, .fvecs, .fbin and raw."""

from functools import partial
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.storage.arrays.array_table import ArrayTable, check_numbers
from streamkm.storage.arrays.chunked import library_errors
from streamkm.storage.arrays.fingerprints import fingerprint_files
from streamkm.storage.arrays.stored_array import NUMBER_KINDS, StoredArray
from streamkm.storage.arrays.uncompressed import UncompressedArray
from streamkm.storage.files.byte_ranges import cut_short, read_range

VECS_TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
BIN_TYPES = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1", ".f16bin": "<f2", ".ibin": "<i4"}
COUNT = np.dtype("<u4")


def open_npy(path: Path, mapped: bool) -> ArrayTable:
    with library_errors(path), path.open("rb") as file:
        if not file.peek(8).startswith(np.lib.format.MAGIC_PREFIX):
            raise StreamkmError(
                f"{path} has no .npy header. If numpy.memmap or tofile wrote it, it is bare "
                "numbers: give --raw-type and --raw-width."
            )
        (shape, is_reversed, dtype), offset = read_npy_header(file), file.tell()
    check_numbers(str(path), shape, dtype)
    _check_length(path, offset + prod(shape) * dtype.itemsize)
    stored = byte_range(path, shape[:: -1 if is_reversed else 1], dtype, offset, mapped)
    return _table(path, "npy, Fortran order" if is_reversed else "npy", stored, is_reversed)


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the type."""
    npy = np.lib.format
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)


def open_vecs(path: Path, mapped: bool) -> ArrayTable:
    """Each row follows its own length."""
    dtype, (width,) = np.dtype(VECS_TYPES[path.suffix.lower()]), _counts(path, 1)
    skipped = COUNT.itemsize // dtype.itemsize
    rows = _whole_rows(path, (skipped + width) * dtype.itemsize, f"{width:,} columns")
    records = byte_range(path, (rows, skipped + width), dtype, 0, mapped)
    return _table(path, path.suffix[1:], _VecsArray(records, skipped, path))


def open_bin(path: Path, mapped: bool) -> ArrayTable:
    """The rows follow their number and width."""
    dtype, (rows, width) = np.dtype(BIN_TYPES[path.suffix.lower()]), _counts(path, 2)
    offset = 2 * COUNT.itemsize
    _check_length(path, offset + rows * width * dtype.itemsize)
    return _table(path, path.suffix[1:], byte_range(path, (rows, width), dtype, offset, mapped))


def open_raw(path: Path, mapped: bool, options: ReadOptions) -> ArrayTable:
    if options.raw_type is None or options.raw_width is None:
        raise StreamkmError("A file without a header needs both --raw-type and --raw-width.")
    try:
        dtype = np.dtype(options.raw_type)
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.kind not in NUMBER_KINDS:
        raise StreamkmError(
            f"--raw-type must be a number type such as float32, uint8 or >f8, "
            f"not {options.raw_type!r}."
        )
    width = options.raw_width
    rows = _whole_rows(path, width * dtype.itemsize, f"{width:,} × {dtype}")
    return _table(path, "raw", byte_range(path, (rows, width), dtype, 0, mapped))


class _VecsArray(StoredArray):
    """The records of a .vecs file, without the length in front of each."""

    def __init__(self, records: StoredArray, skipped: int, path: Path) -> None:
        super().__init__((records.shape[0], records.shape[1] - skipped), records.dtype)
        self._records, self._skipped, self._path = records, skipped, path

    def read(self, start: int, stop: int) -> Array:
        return self._strip(self._records.read(start, stop), range(start, stop))

    def take(self, indices: Array) -> Array:
        return self._strip(self._records.take(indices), indices)

    def _strip(self, records: Array, rows: range | Array) -> Array:
        lengths = records[:, : self._skipped].view(COUNT)[:, 0]
        if len(odd := np.flatnonzero(lengths != self.shape[1])):
            raise StreamkmError(
                f"Row {rows[odd[0]]:,} of {self._path} has {lengths[odd[0]]:,} columns, "
                f"but the first has {self.shape[1]:,}."
            )
        return records[:, self._skipped :]


def _table(path: Path, kind: str, stored: StoredArray, is_reversed: bool = False) -> ArrayTable:
    files = [path.absolute()]
    stamp = partial(fingerprint_files, files)
    return ArrayTable(
        stored, str(path), stamp, {"format": kind}, files=files.copy, is_reversed=is_reversed
    )


def byte_range(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int, mapped: bool
) -> UncompressedArray:
    place = (str(path.absolute()), offset)
    return UncompressedArray(shape, dtype, lambda _: place, mapped)


def _counts(path: Path, count: int) -> list[int]:
    return read_range(str(path), 0, count * COUNT.itemsize).view(COUNT).tolist()


def _check_length(path: Path, needed: int) -> None:
    """A longer file is refused too: rows appended behind the header's back would be lost."""
    if (size := path.stat().st_size) < needed:
        raise cut_short(path, size, needed)
    if size > needed:
        raise StreamkmError(
            f"{path} has {size:,} bytes, but its header accounts for only {needed:,}. "
            "Check its type, and save each array in a file of its own."
        )


def _whole_rows(path: Path, row_bytes: int, row: str) -> int:
    rows, rest = divmod(path.stat().st_size, row_bytes)
    if rest:
        raise StreamkmError(
            f"{path} is not made of whole rows: at {row} ({row_bytes:,} bytes), {rest:,} bytes "
            "are left over. It is cut short, or its type or width is another."
        )
    return rows
