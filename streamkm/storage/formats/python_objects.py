"""Data that Python code hands over: arrays of any library, and lists."""

import mmap
import sys
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.array_table import ArrayTable, check_numbers
from streamkm.storage.arrays.chunked import LibraryDecodedArray, library_errors
from streamkm.storage.arrays.fingerprints import fingerprint_files
from streamkm.storage.arrays.sparse_table import Compressed, SparseTable, check_entries, value_type
from streamkm.storage.arrays.stored_array import (
    NUMBER_KINDS,
    MemoryArray,
    StoredArray,
    from_bfloat16,
)
from streamkm.storage.arrays.text_ids import as_ids
from streamkm.storage.files.byte_ranges import should_map
from streamkm.storage.formats.array_group import ArrayInfo
from streamkm.storage.formats.xarray_objects import LazyArray
from streamkm.storage.formats.zarr_folder import describe
from streamkm.storage.grid import Grid

MANY_COLUMNS = 256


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


def is_frame(data: Any) -> bool:
    """Whether this is a table, or a column of one, that Arrow can take."""
    frames = (
        "pandas.DataFrame",
        "dask.dataframe.DataFrame",
        "datasets.Dataset",
        "polars.LazyFrame",
    )
    is_known = _is_any(data, *frames, "pandas.Series", "pyarrow.Array", "pyarrow.dataset.Dataset")
    return is_known or hasattr(type(data), "__arrow_c_stream__")


def is_lazy(data: Any) -> bool:
    """Whether this is better read in blocks than turned into an array."""
    arrays = (
        "anndata.AnnData",
        "h5py.Dataset",
        "zarr.Array",
        "dask.array.Array",
        "xarray.DataArray",
        "xarray.Dataset",
    )
    return _is_any(
        data, *arrays, "dask.dataframe.DataFrame", "datasets.Dataset", "polars.LazyFrame"
    )


def _is_any(data: Any, *classes: str) -> bool:
    return any(is_instance(data, *name.rsplit(".", 1)) for name in classes)


def is_list_of_shards(data: Any) -> bool:
    def is_shard(item: Any) -> bool:
        return getattr(item, "ndim", 0) >= 2 or (is_frame(item) and hasattr(item, "columns"))

    return isinstance(data, list | tuple) and bool(data) and all(map(is_shard, data))


def open_object(data: Any, io: str) -> ArrayTable:
    if isinstance(data, ArrayWithColumnNames):
        table = open_object(data.values, io)
        table.column_names = data.column_names
        return table
    if is_instance(data, "h5py", "Dataset"):
        return _open_h5py(data, io)
    if is_instance(data, "zarr", "Array"):
        check_numbers(name := "the Zarr array", data.shape, data.dtype)
        return _described(LibraryDecodedArray(name, data), name, describe(data))
    if is_instance(data, "dask.array", "Array"):
        check_numbers(name := "the Dask array", data.shape, data.dtype)
        return ArrayTable(LazyArray(name, data), name, None, {})
    if is_sparse_frame(data):
        return _named(open_object(data.sparse.to_coo(), io), data.index, data.columns)
    if is_instance(data, "anndata", "AnnData") and not data.isbacked and data.X is not None:
        return _named(open_object(data.X, io), data.obs_names, data.var_names)
    if type(data).__module__.startswith("anndata"):
        raise StreamkmError("Pass an AnnData whose X is in memory, or else the path of its file.")
    if is_scipy_sparse(data):
        return _open_sparse(data)
    if hasattr(data, "nnz") or str(getattr(data, "layout", "")).startswith("torch.sparse"):
        raise StreamkmError("Of sparse matrices, only SciPy's are read. Convert this one to that.")
    if is_instance(data, "torch", "Tensor"):
        data = data.detach().cpu()
        if str(data.dtype) == "torch.bfloat16":
            return NumpyTable(data.view(sys.modules["torch"].uint16).numpy(), [], is_bfloat16=True)
    elif str(getattr(data, "dtype", "")) == "bfloat16":
        return NumpyTable(np.asarray(data).view(np.uint16), [], is_bfloat16=True)
    # A mapping that was written to may change its file's time at any later moment.
    read_only = isinstance(data, np.memmap) and data.mode == "r"
    return NumpyTable(as_array(data), files_behind(data) if read_only else [])


def _named(table: ArrayTable, rows: Any, columns: Any) -> ArrayTable:
    """By two of pandas' indexes."""
    table.column_names = [*map(str, columns)]
    is_numbered = np.array_equal(rows, np.arange(len(rows)))
    if not is_numbered and (ids := as_ids(MemoryArray(rows.to_numpy()))):
        table.name_rows(ids)
    return table


def is_scipy_sparse(data: Any) -> bool:
    return _is_any(data, "scipy.sparse.sparray", "scipy.sparse.spmatrix")


def is_sparse_frame(data: Any) -> bool:
    """One of pandas' with sparse numbers alone. A few such columns are read as any others are."""
    if not is_instance(data, "pandas", "DataFrame") or data.shape[1] < MANY_COLUMNS:
        return False
    return all(
        getattr(kind, "fill_value", None) == 0 and kind.kind in NUMBER_KINDS
        for kind in {*data.dtypes}
    )


def _open_sparse(matrix: Any) -> SparseTable:
    """Any other layout than CSR is copied."""
    with library_errors(name := "the sparse matrix"):
        if matrix.format == "coo" and matrix.ndim == 2:  # SciPy would write past its arrays.
            check_entries(name, matrix.row, matrix.col, matrix.shape)
            check_numbers(name, matrix.shape, matrix.dtype)
            matrix = copy(matrix)
            matrix.data = matrix.data.astype(value_type(matrix.dtype), copy=False)
        elif matrix.format in ("csc", "bsr"):
            copy(matrix).check_format()
        rows = (matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix).tocsr()
    parts = Compressed.in_memory(rows.data, rows.indices, rows.indptr, rows.shape[1])
    return SparseTable(parts, name)


def _open_h5py(dataset: Any, io: str) -> ArrayTable:
    from streamkm.storage.formats import hdf5_file

    if not dataset:
        raise StreamkmError("The HDF5 dataset's file is closed. Keep it open, or give its path.")
    name, found = f"{dataset.name} in {dataset.file.filename}", hdf5_file.describe(dataset)
    check_numbers(name, found.shape, found.dtype)
    if dataset.file.mode != "r":
        dataset.file.flush()  # What HDF5 has cached cannot be read from the file.
    files = files_behind(dataset)
    mapped = bool(files) and should_map(files[0], io)
    stored = hdf5_file.open_in_place(dataset, mapped) or LibraryDecodedArray(name, dataset)
    if not files or dataset.file.mode != "r":  # Opening a file for writing changes its time.
        return _described(stored, name, found)
    named = {"dataset": dataset.name.strip("/")}
    return _described(stored, name, found, named, files)


def _described(
    stored: StoredArray,
    name: str,
    found: ArrayInfo,
    facts: dict[str, str] | None = None,
    files: Sequence[Path] = (),
) -> ArrayTable:
    fingerprint = (lambda: (facts or {}) | fingerprint_files(files)) if files else None
    grid = Grid([*found.shape], [*found.axes]) if any(found.axes) else None
    return ArrayTable(
        stored, name, fingerprint, facts or {}, found.attributes, [*files].copy, grid=grid
    )


def as_array(data: Any) -> Array:
    if is_instance(data, "numpy.ma", "MaskedArray") and np.ma.is_masked(data):
        return data.astype(np.promote_types(data.dtype, "float32")).filled(np.nan)
    try:
        values = np.asarray(data)
        return np.array(values.tolist(), np.float64) if values.dtype == object else values
    except (TypeError, ValueError) as error:
        raise StreamkmError(
            f"Cannot take this {type(data).__name__} as rows of numbers of one width: {error}"
        ) from error


class NumpyTable(ArrayTable):
    """The array is neither changed nor copied as a whole."""

    def __init__(
        self, values: Array, files: list[Path], is_bfloat16: bool = False, name: str = "the array"
    ) -> None:
        check_numbers(name, values.shape, values.dtype)
        stored = from_bfloat16(MemoryArray(values)) if is_bfloat16 else MemoryArray(values)
        super().__init__(stored, name, None, {}, files=files.copy)
        self.resident = not _is_mapped(values)

    def content(self, share: float) -> None:
        """The identity covers every value."""


def _is_mapped(values: Any) -> bool:
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)
