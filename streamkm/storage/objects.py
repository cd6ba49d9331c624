"""Data that Python code hands over: arrays, lists, data frames, h5py and Zarr objects."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.errors import StreamkmError
from streamkm.storage.binary import BinaryTable, check_matrix
from streamkm.storage.byte_ranges import should_map
from streamkm.storage.memory import ArrayTable
from streamkm.storage.stamps import stamp_content, stamp_files
from streamkm.storage.stored import Stored
from streamkm.storage.tiles import Sliced


@dataclass(frozen=True)
class NamedRows:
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
        from streamkm.storage.hdf5_group import files_of, is_on_disk

        return files_of(data) if is_on_disk(data) else []
    return [Path(data.filename)] if isinstance(data, np.memmap) and data.filename else []


def open_object(data: Any, io: str) -> BinaryTable:
    if isinstance(data, NamedRows):
        table = open_object(data.values, io)
        table.column_names = data.column_names
        return table
    if is_instance(data, "h5py", "Dataset"):
        return _open_h5py(data, io)
    if is_instance(data, "zarr", "Array"):
        name = "the Zarr array"
        check_matrix(name, data.shape, data.dtype)
        return _by_content(Sliced(name, data), name, data.attrs)
    if hasattr(data, "nnz"):
        raise StreamkmError(
            "The data is a sparse matrix, and rows must be dense. "
            "Call its toarray(), or reduce it first, by truncated SVD for example."
        )
    # A mapping that was written to may change its file's time at any later moment.
    read_only = isinstance(data, np.memmap) and data.mode == "r"
    return ArrayTable(_as_array(data), files_behind(data) if read_only else [])


def _open_h5py(dataset: Any, io: str) -> BinaryTable:
    from streamkm.storage.hdf5_group import attributes_of, open_in_place

    if not dataset:
        raise StreamkmError("The HDF5 dataset's file is closed. Keep it open, or give its path.")
    name, attributes = f"{dataset.name} in {dataset.file.filename}", attributes_of(dataset)
    check_matrix(name, dataset.shape or (), dataset.dtype)
    if dataset.file.mode != "r":
        dataset.file.flush()  # What HDF5 has cached cannot be read from the file.
    files = files_behind(dataset)
    mapped = bool(files) and should_map(files[0], io)
    stored = open_in_place(dataset, mapped) or Sliced(name, dataset)
    if not files or dataset.file.mode != "r":  # Opening a file for writing changes its time.
        return _by_content(stored, name, attributes)
    named = {"dataset": dataset.name.strip("/")}
    return BinaryTable(
        stored, name, lambda: named | stamp_files(files), named, attributes, files.copy
    )


def _by_content(stored: Stored, name: str, attributes: Any) -> BinaryTable:
    return BinaryTable(stored, name, partial(stamp_content, stored), {}, attributes)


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
