"""A sparse matrix in a group of arrays, as SciPy, AnnData, 10x Genomics and MATLAB write it."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.array_table import check_numbers
from streamkm.storage.arrays.chunked import library_errors
from streamkm.storage.arrays.fingerprints import fingerprint_files
from streamkm.storage.arrays.row_sorting import RowSorter, Unsorted
from streamkm.storage.arrays.sparse_table import (
    SEGMENT_ENTRIES,
    Compressed,
    SparseTable,
    check_lists,
    faulty,
)
from streamkm.storage.arrays.stored_array import StoredArray, chunk_parts
from streamkm.storage.formats.array_group import ArrayGroup, Members
from streamkm.storage.formats.coordinates import plain


def open_sparse(
    group: ArrayGroup,
    members: Members,
    name: str,
    title: str,
    mapped: bool,
    sorter: RowSorter,
    transposes: bool,
) -> SparseTable:
    """Compressed rows are read in place, and any other layout is copied into those."""
    paths = {path.rpartition("/")[2]: path for path in members if path.rpartition("/")[0] == name}
    with library_errors(title):
        layout, shape = _layout(group, name, paths, title)
    names = {"coo": "data row col", "matlab": "data ir jc"}.get(
        layout, "data indices indptr"
    ).split()
    if layout not in ("csr", "csc", "coo", "matlab") or len(shape) != 2 or {*names} - {*paths}:
        raise StreamkmError(f"{title} is sparse, but no CSR, CSC or COO matrix. Save it as CSR.")
    with library_errors(title):
        data, first, second = (group.open(paths[part], mapped) for part in names)
    check_lists(title, data, first, second)
    if min(shape) < 0:
        raise faulty(title, f"its shape is {shape}")
    check_numbers(title, data.shape, data.dtype)

    def files() -> list[Path]:
        return [*dict.fromkeys(file for part in names for file in group.files(paths[part]))]

    count, width = shape[:: 1 if layout in ("csr", "coo") else -1]
    is_turned = transposes == (layout in ("csr", "coo"))
    parts = Compressed(data, first, second, width)
    if layout == "coo":
        if not data.shape == first.shape == second.shape:
            raise faulty(title, "`data`, `row` and `col` differ in length")
        batches = partial(_coordinates, first, second, data)
    elif second.shape != (count + 1,):
        raise faulty(title, "`indptr` does not fit its shape")
    else:
        batches = partial(_entries, parts, title)
    if is_turned or layout == "coo":
        matrix = Unsorted(title, (count, width), data.dtype, data.shape[0], batches)
        parts = sorter.sort(matrix.transposed() if is_turned else matrix)
    dataset = ({"dataset": name} if name else {}) | ({"features": "0"} if transposes else {})
    facts = {"format": f"{group.format}, sparse", **dataset}
    return SparseTable(parts, title, lambda: dataset | fingerprint_files(files()), facts, files)


def _layout(
    group: ArrayGroup, name: str, paths: Mapping[str, str], title: str
) -> tuple[str, list[int]]:
    found = group.attributes_at(name) or group.attributes
    if "MATLAB_sparse" in found and "jc" in paths:
        return "matlab", [int(found["MATLAB_sparse"]), group.open(paths["jc"], False).shape[0] - 1]
    shape = found.get("shape", found.get("h5sparse_shape"))
    if shape is None and "shape" in paths:
        stored = group.open(paths["shape"], False)
        shape = stored.read(0, min(stored.shape[0], 3))
    if shape is None:
        raise faulty(title, "it does not state its shape")
    if "barcodes" in paths:  # 10x Genomics has a column for each cell.
        return "csr", [*map(int, shape)][::-1]
    layout = plain(found.get("encoding-type", found.get("h5sparse_format", "csr")))
    return layout.removesuffix("_matrix"), [*map(int, shape)]


def _entries(parts: Compressed, title: str) -> Iterator[tuple[Array, Array, Array]]:
    table = SparseTable(parts, title)
    for segment in table.segments(range(table.shape[0]), SEGMENT_ENTRIES):
        rows = table.read(segment.start, segment.stop)
        yield segment.start + rows.numbers, rows.columns, rows.values


def _coordinates(*parts: StoredArray) -> Iterator[Any]:
    for _, start, stop in chunk_parts(0, parts[0].shape[0], SEGMENT_ENTRIES):
        yield tuple(part.read(start, stop) for part in parts)
