"""Data that Python code hands over: arrays, lists, data frames, h5py and Zarr objects."""

import mmap
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.array_table import ArrayTable, check_matrix
from streamkm.storage.arrays.chunked import LibraryDecodedArray
from streamkm.storage.arrays.fingerprints import fingerprint_files, fingerprint_values
from streamkm.storage.arrays.stored_array import MemoryArray, StoredArray
from streamkm.storage.files.byte_ranges import should_map


@dataclass(frozen=True)
class ArrayWithColumnNames:
    values: Array
    column_names: list[str]


def is_instance(data: Any, module: str, name: str) -> bool:
    """Without importing the module: if nobody has, `data` cannot be one of its objects."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def folder_of(data: Any) -> Path | None:
    """Where a Zarr array lies, if in a local folder."""
    if is_instance(data, "zarr", "Array") and is_instance(data.store, "zarr.storage", "LocalStore"):
        return Path(data.store.root, data.path)
    return None


def files_behind(data: Any) -> list[Path]:
    """The files that an object is known to read from."""
    if is_instance(data, "h5py", "Dataset"):
        from streamkm.storage.formats.hdf5_file import files_of, is_on_disk

        return files_of(data) if is_on_disk(data) else []
    return [Path(data.filename)] if isinstance(data, np.memmap) and data.filename else []


def open_object(data: Any, io: str) -> ArrayTable:
    if isinstance(data, ArrayWithColumnNames):
        table = open_object(data.values, io)
        table.column_names = data.column_names
        return table
    if is_instance(data, "h5py", "Dataset"):
        return _open_h5py(data, io)
    if is_instance(data, "zarr", "Array"):
        name = "the Zarr array"
        check_matrix(name, data.shape, data.dtype)
        return _by_content(LibraryDecodedArray(name, data), name, data.attrs)
    if hasattr(data, "nnz"):
        raise StreamkmError(
            "The data is a sparse matrix, and rows must be dense. "
            "Call its toarray(), or reduce it first, by truncated SVD for example."
        )
    # A mapping that was written to may change its file's time at any later moment.
    read_only = isinstance(data, np.memmap) and data.mode == "r"
    return NumpyTable(_as_array(data), files_behind(data) if read_only else [])


def _open_h5py(dataset: Any, io: str) -> ArrayTable:
    from streamkm.storage.formats.hdf5_file import attributes_of, open_in_place

    if not dataset:
        raise StreamkmError("The HDF5 dataset's file is closed. Keep it open, or give its path.")
    name, attributes = f"{dataset.name} in {dataset.file.filename}", attributes_of(dataset)
    check_matrix(name, dataset.shape or (), dataset.dtype)
    if dataset.file.mode != "r":
        dataset.file.flush()  # What HDF5 has cached cannot be read from the file.
    files = files_behind(dataset)
    mapped = bool(files) and should_map(files[0], io)
    stored = open_in_place(dataset, mapped) or LibraryDecodedArray(name, dataset)
    if not files or dataset.file.mode != "r":  # Opening a file for writing changes its time.
        return _by_content(stored, name, attributes)
    named = {"dataset": dataset.name.strip("/")}
    return ArrayTable(
        stored, name, lambda: named | fingerprint_files(files), named, attributes, files.copy
    )


def _by_content(stored: StoredArray, name: str, attributes: Any) -> ArrayTable:
    return ArrayTable(stored, name, partial(fingerprint_values, stored), {}, attributes)


def _as_array(data: Any) -> Array:
    if is_instance(data, "numpy.ma", "MaskedArray") and np.ma.is_masked(data):
        return data.astype(np.promote_types(data.dtype, "float32")).filled(np.nan)
    try:
        values = np.asarray(data)
        return values.astype(np.float64) if values.dtype == object else values
    except (TypeError, ValueError) as error:
        raise StreamkmError(
            f"Cannot take this {type(data).__name__} as rows of numbers of one width: {error}"
        ) from error


class NumpyTable(ArrayTable):
    """The array is neither changed nor copied as a whole."""

    def __init__(self, values: Array, files: list[Path]) -> None:
        check_matrix("the array", values.shape, values.dtype)
        stored = MemoryArray(values)
        super().__init__(
            stored, "the array", partial(fingerprint_values, stored), {}, files=files.copy
        )
        self.resident = not _is_mapped(values)

    def content(self, share: float) -> None:
        """The identity covers every value."""


def _is_mapped(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)
