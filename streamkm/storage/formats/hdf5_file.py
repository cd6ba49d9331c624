"""Reading HDF5 files, and so netCDF-4 and AnnData.

h5py lets one thread in at a time. So it is only asked where the chunks lie, and they are read
and decoded without it: through h5py, gzip takes 1.75 times as long already on two cores. Any other
filter or layout goes through h5py.
"""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import KIB
from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.chunked import (
    ChunkedArray,
    LibraryDecodedArray,
    can_read_in_place,
    library_errors,
)
from streamkm.storage.arrays.scale_and_fill import DEFAULT_FILL
from streamkm.storage.arrays.stored_array import StoredArray
from streamkm.storage.arrays.uncompressed import UncompressedArray
from streamkm.storage.files.byte_ranges import read_range
from streamkm.storage.formats.array_group import ArrayGroup, ArrayInfo, is_sparse

LEAST_DECODED_CHUNK = 16 * KIB  # Smaller chunks cost more in Python than threads gain.
GZIP, SHUFFLE = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE

# What netCDF writes where no value was given. Its bytes have no such mark.
NETCDF_FILLS = {"i2": 1 - 2**15, "i4": 1 - 2**31, "i8": 2 - 2**63, "u2": 2**16 - 1, "u4": 2**32 - 1}
NETCDF_FILLS |= dict.fromkeys(("f4", "f8"), 15 * 2**119)


class Hdf5Group(ArrayGroup):
    format = "HDF5"

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path.absolute()
        with self._opened() as root:
            self.attributes = attributes_of(root)

    def members(self) -> dict[str, ArrayInfo | None]:
        with self._opened() as root:
            return dict(_walk(root, "", set()))

    def open(self, name: str, mapped: bool, is_own: bool = False) -> StoredArray:
        with self._opened(name) as dataset:
            stored = open_in_place(dataset, mapped, is_own)
            return stored or LibraryDecodedArray(self.path, dataset, partial(self._opened, name))

    def attributes_at(self, name: str) -> Mapping[str, Any]:
        with self._opened() as root:
            return attributes_of(root[name]) if name and name in root else {}

    def files(self, name: str) -> list[Path]:
        with self._opened(name) as dataset:
            return files_of(dataset)

    @contextmanager
    def _opened(self, name: str = "/") -> Iterator[Any]:
        with library_errors(self.path), open_unlocked(self._file) as file:
            yield file[name]


def open_unlocked(path: Path) -> h5py.File:
    """Shared file systems may refuse `flock`. Close it soon: meanwhile h5py refuses to lock it."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
    return h5py.File(path, "r")  # The caller has it open, and HDF5 wants one setting for both.


def is_on_disk(dataset: h5py.Dataset) -> bool:
    return dataset.file.driver in ("sec2", "stdio", "mpio")


def files_of(dataset: h5py.Dataset) -> list[Path]:
    """The dataset's own file, and those that a virtual or external one draws on."""
    own = Path(dataset.file.filename)
    names = [part.file_name for part in dataset.virtual_sources()] if dataset.is_virtual else []
    names += [name for name, _, _ in dataset.external or []]
    return [own, *sorted(filter(Path.is_file, {own.parent / name for name in names}))]


def attributes_of(node: Any) -> dict[str, Any]:
    """The attributes, with single values as Python's own types."""
    attributes = {}
    for name in node.attrs:
        with suppress(OSError, TypeError):  # h5py cannot read every type.
            value = node.attrs[name]
            attributes[name] = value.item() if isinstance(value, np.generic) else value
    return attributes


def describe(dataset: h5py.Dataset) -> ArrayInfo:
    attributes, axes = attributes_of(dataset), []
    is_netcdf = "_NCProperties" in dataset.file.attrs or "DIMENSION_LIST" in attributes
    default = NETCDF_FILLS.get(dataset.dtype.str[1:])
    if (
        is_netcdf
        and default
        and "_FillValue" not in attributes
        and dataset.fillvalue.item() == default
    ):
        attributes[DEFAULT_FILL] = default
    for axis in dataset.dims if {"DIMENSION_LIST", "DIMENSION_LABELS"} & {*attributes} else ():
        axes.append(axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else ""))
    return ArrayInfo(dataset.shape or (), dataset.dtype, attributes, axes)


def _check_sources(dataset: h5py.Dataset) -> None:
    """HDF5 gives the fill value for a part of a virtual dataset that it cannot find."""
    own = Path(dataset.file.filename)
    parts = dataset.virtual_sources() if dataset.is_virtual else []
    for name, inner in {
        (part.file_name, part.dset_name) for part in parts if "%b" not in part.file_name
    }:
        places = (
            [own] if name == "." else [own.parent / name, Path(name), own.parent / Path(name).name]
        )
        if path := next(filter(Path.is_file, places), None):
            with nullcontext(dataset.file) if path == own else open_unlocked(path) as file:
                if inner in file:
                    continue
        raise StreamkmError(
            f"{dataset.name} in {own} is virtual, and its source {inner} in {name} is gone. "
            "Put it back."
        )


def chunk_places(dataset: h5py.Dataset) -> Array:
    """Offset, size and mask of skipped filters of each chunk, over the grid; −1 if unwritten."""
    grid = [-(-length // step) for length, step in zip(dataset.shape, dataset.chunks, strict=True)]
    found: list[int] = []
    dataset.id.chunk_iter(lambda chunk: found.extend((*chunk[0], chunk[2], chunk[3], chunk[1])))
    records = np.array(found, np.int64).reshape(-1, len(grid) + 3)
    places = np.full((*grid, 3), -1, np.int64)
    places[tuple((records[:, :-3] // dataset.chunks).T)] = records[:, -3:]
    return places


def open_in_place(dataset: h5py.Dataset, mapped: bool, is_own: bool = False) -> StoredArray | None:
    """A reader that does without h5py, if the layout allows one."""
    file = str(Path(dataset.file.filename).absolute())
    _check_sources(dataset)
    shape, dtype, chunks = dataset.shape, dataset.dtype, dataset.chunks
    # A user block shifts chunk addresses in some versions of HDF5, and not in others.
    if not is_on_disk(dataset) or dataset.file.userblock_size or not _is_numpy_type(dataset):
        return None
    if chunks is None:
        offset = dataset.id.get_offset()  # None if compact, virtual, external or unwritten.
        return offset and UncompressedArray(shape, dtype, lambda _: (file, offset), mapped)

    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    plain = not filters and can_read_in_place(shape, chunks, dtype, is_own)
    large = prod(chunks) * dtype.itemsize >= LEAST_DECODED_CHUNK
    decodable = GZIP in filters and {*filters} <= {GZIP, SHUFFLE} and large
    if not (plain or decodable) or not hasattr(dataset.id, "chunk_iter"):
        return None
    places = chunk_places(dataset)
    if not places.size or places.min() < 0:
        return None
    if plain:
        offsets = places[..., 0].ravel()
        return UncompressedArray(
            shape, dtype, lambda row: (file, int(offsets[row])), mapped, chunks[0]
        )

    def fetch(*place: int) -> Array:
        offset, size, skipped = places[place].tolist()
        content: Any = read_range(file, offset, size)
        with library_errors(file):
            for index, code in reversed(list(enumerate(filters))):
                if not skipped >> index & 1:
                    content = (
                        zlib.decompress(content) if code == GZIP else unshuffle(content, dtype)
                    )
            return np.frombuffer(content, dtype).reshape(chunks)

    return ChunkedArray(shape, dtype, chunks, fetch, lambda _: file)


def _is_numpy_type(dataset: h5py.Dataset) -> bool:
    """False for such types as 12-bit integers, which h5py converts as it reads."""
    stored = dataset.id.get_type()
    return dataset.dtype.kind in "biufS" and stored == h5py.h5t.py_create(dataset.dtype)


def unshuffle(content: Any, dtype: np.dtype[Any]) -> Array:
    """Undo the filter that stores all first bytes, then all second bytes, and so on."""
    planes = np.frombuffer(content, np.uint8).reshape(dtype.itemsize, -1)
    return np.stack(list(planes), axis=1)  # Much faster than copying the transpose.


def _walk(node: Any, name: str, above: set[Any]) -> Iterator[tuple[str, ArrayInfo | None]]:
    if isinstance(node, h5py.Dataset):
        yield name, describe(node)
    elif isinstance(node, h5py.Group) and node.id not in above:  # Links can form a loop.
        if is_sparse(node.attrs, set(node)):
            yield name, None
        for child in node:
            yield from _walk(node.get(child), f"{name}/{child}".lstrip("/"), above | {node.id})
