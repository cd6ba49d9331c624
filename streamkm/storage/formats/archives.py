"""Several arrays in one plain file: NumPy's .npz and .safetensors."""

import json
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.errors import StreamkmError
from streamkm.runtime.comm import Comm
from streamkm.storage.arrays.chunked import library_errors
from streamkm.storage.arrays.stored_array import StoredArray, from_bfloat16
from streamkm.storage.files.byte_ranges import cut_short, read_range
from streamkm.storage.formats.array_group import ArrayGroup, ArrayInfo, is_sparse
from streamkm.storage.formats.flat_binary import byte_range, read_npy_header

LONGEST_HEADER = 100_000_000  # As safetensors itself allows.
TENSOR_TYPES = {"BF16": "<u2", "BOOL": "?"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}"
    for kind in "FIU"
    for bits in (8, 16, 32, 64)[kind == "F" :]
}


class _Archive(ArrayGroup):
    def __init__(self, path: Path) -> None:
        self.path, self.attributes = path, {}

    def files(self, name: str) -> list[Path]:
        return [self.path.absolute()]


class NpzGroup(_Archive):
    """A compressed array can be read only from its start, so the first rank unpacks it."""

    format = "npz"

    def __init__(self, path: Path, comm: Comm, spool: Callable[[], Path]) -> None:
        super().__init__(path)
        self._comm, self._spool, self._arrays = comm, spool, {}
        with library_errors(path), zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as file:
                    found = entry, *read_npy_header(file), file.tell()
                self._arrays[entry.filename.removesuffix(".npy")] = found

    def members(self) -> dict[str, ArrayInfo | None]:
        names = set(self._arrays)
        sparse = {"": None} if is_sparse({}, names) or {"data", "format", "shape"} <= names else {}
        return sparse | {
            name: ArrayInfo(shape[:: -1 if is_reversed else 1], dtype, is_reversed=is_reversed)
            for name, (_, shape, is_reversed, dtype, _) in self._arrays.items()
        }

    def attributes_at(self, name: str) -> Mapping[str, Any]:
        """SciPy keeps the layout of a sparse matrix in an array."""
        with library_errors(self.path), np.load(self.path) as arrays:
            return {"encoding-type": arrays["format"].item()} if "format" in arrays else {}

    def open(self, name: str, mapped: bool, is_own: bool = False) -> StoredArray:
        entry, shape, is_reversed, dtype, offset = self._arrays[name]
        if entry.file_size < offset + prod(shape) * dtype.itemsize:
            raise cut_short(self.path, entry.file_size, offset + prod(shape) * dtype.itemsize)
        if entry.compress_type == zipfile.ZIP_STORED:
            local = read_range(str(path := self.path), entry.header_offset, 30)
            offset += entry.header_offset + 30 + sum(struct.unpack("<26x2H", local.tobytes()))
        else:
            folder = self._spool()
            path = self._comm.on_root(lambda: self._unpacked(entry, folder))
        return byte_range(path, shape[:: -1 if is_reversed else 1], dtype, offset, mapped)

    def _unpacked(self, entry: zipfile.ZipInfo, folder: Path) -> Path:
        with (
            library_errors(self.path),
            zipfile.ZipFile(self.path) as archive,
            archive.open(entry) as packed,
            tempfile.NamedTemporaryFile(dir=folder, delete=False) as copy,
        ):
            shutil.copyfileobj(packed, copy, 1 << 20)
        return Path(copy.name)


class SafetensorsGroup(_Archive):
    format = "safetensors"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with library_errors(path), path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            self._start = 8 + length
            self._tensors = json.loads(file.read(min(length, LONGEST_HEADER)))
            self._tensors.pop("__metadata__", None)
            self._members: dict[str, ArrayInfo | None] = {
                name: ArrayInfo(
                    tuple(found["shape"]), np.dtype(TENSOR_TYPES.get(found["dtype"], "u1"))
                )
                for name, found in self._tensors.items()
            }

    def members(self) -> dict[str, ArrayInfo | None]:
        return self._members

    def open(self, name: str, mapped: bool, is_own: bool = False) -> StoredArray:
        tensor = self._tensors[name]
        if (kind := tensor["dtype"]) not in TENSOR_TYPES:
            raise StreamkmError(f"{name} in {self.path} is {kind}. Save it as F16, BF16 or F32.")
        with library_errors(self.path):
            shape, dtype = tuple(tensor["shape"]), np.dtype(TENSOR_TYPES[kind])
            start, stop = tensor["data_offsets"]
            if stop - start != prod(shape) * dtype.itemsize or min(start, *shape) < 0:
                raise ValueError(f"the shape of {name} does not fit its bytes")
        stored = byte_range(self.path, shape, dtype, self._start + start, mapped)
        return from_bfloat16(stored) if kind == "BF16" else stored
