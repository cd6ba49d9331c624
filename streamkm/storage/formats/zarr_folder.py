"""Reading Zarr v2 and v3 folders.

zarr-python reads the metadata, and numcodecs decodes the chunks. Two things are done here because
the library is measurably slower. Our own containers' metadata is read as JSON, since importing zarr
adds 28% to a small job. Chunks in common layouts are fetched by our threads, since slicing takes
1.3 to 2.4 times as long.
"""

import base64
import json
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.storage.arrays.chunked import (
    ChunkedArray,
    LibraryDecodedArray,
    can_read_in_place,
    library_errors,
)
from streamkm.storage.arrays.stored_array import StoredArray
from streamkm.storage.arrays.uncompressed import UncompressedArray
from streamkm.storage.formats.array_group import ArrayGroup, ArrayInfo, is_sparse

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")
BYTES_TYPE = "null_terminated_bytes"
PLAIN_CODECS = {"zstd", "blosc", "gzip", "zlib", "lz4"}  # Their output needs no settings to decode.


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in METADATA_FILES)


def decompress(codec: str, content: Any) -> Any:
    from numcodecs import get_codec

    if codec == "blosc" and len(content) < max(int.from_bytes(content[12:16], "little"), 16):
        raise ValueError("the chunk is cut short")  # Blosc would trust its header, and read on.
    return get_codec({"id": codec}).decode(content)


class ZarrGroup(ArrayGroup):
    """A folder that is itself an array has one member, whose name is empty."""

    format = "Zarr"

    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, path.absolute()
        file = path / "zarr.json"
        self.attributes = _json(file).get("attributes", {}) if file.is_file() else {}

    def members(self) -> dict[str, ArrayInfo | None]:
        with library_errors(self.path):
            return dict(_walk(self._root))

    def open(self, name: str, mapped: bool, is_own: bool = False) -> StoredArray:
        with library_errors(folder := self._folder / name):
            if is_own:
                return _own_layout(folder).open(mapped, is_own)
            array = self._root[name] if name else self._root
            layout = _layout(array, folder)
            return layout.open(mapped, is_own) if layout else LibraryDecodedArray(folder, array)

    def attributes_at(self, name: str) -> Mapping[str, Any]:
        with library_errors(self.path):
            return dict(self._root[name].attrs) if name in self._root else {}

    def files(self, name: str) -> list[Path]:
        walk = os.walk(self._folder / name)
        return sorted(Path(folder, file) for folder, _, files in walk for file in files)

    @cached_property
    def _root(self) -> Any:
        import zarr

        return zarr.open(self._folder, mode="r")


@dataclass(frozen=True)
class _ChunkLayout:
    folder: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    key: Callable[[tuple[int, ...]], str]  # A chunk's file name, from its place in the grid.
    codecs: list[str]
    order: Any = "C"
    fill: Any = None  # For an absent chunk; None makes that an error.

    def open(self, mapped: bool, is_own: bool) -> StoredArray:
        shape, dtype, chunks = self.shape, self.dtype, self.chunks
        if (
            self.order == "C"
            and not self.codecs
            and can_read_in_place(shape, chunks, dtype, is_own)
        ):
            return UncompressedArray(
                shape, dtype, lambda row: (self.file(row), 0), mapped, chunks[0], self.fill
            )
        return ChunkedArray(shape, dtype, chunks, self.load, self.file)

    def file(self, *place: int) -> str:
        return f"{self.folder}/{self.key(place + (0,) * (len(self.shape) - len(place)))}"

    def load(self, *place: int) -> Array:
        with library_errors(file := Path(self.file(*place))):
            if self.fill is not None and not file.exists():
                return np.full(self.chunks, self.fill, self.dtype)
            content = file.read_bytes()
            for codec in reversed(self.codecs):
                content = decompress(codec, content)
            return np.frombuffer(content, self.dtype).reshape(self.chunks, order=self.order)


def _json(file: Path) -> dict[str, Any]:
    with library_errors(file):
        return dict(json.loads(file.read_bytes()))


def _own_layout(folder: Path) -> _ChunkLayout:
    found = _json(folder / "zarr.json")
    kind, (serializer, *codecs) = found["data_type"], found["codecs"]
    dtype = np.dtype(kind if isinstance(kind, str) else f"S{kind['configuration']['length_bytes']}")
    return _ChunkLayout(
        folder,
        tuple(found["shape"]),
        dtype.newbyteorder(serializer.get("configuration", {}).get("endian", "little")),
        tuple(found["chunk_grid"]["configuration"]["chunk_shape"]),
        lambda place: ".".join(map(str, ("c", *place))),
        [codec["name"] for codec in codecs],
    )


def _layout(array: Any, folder: Path) -> _ChunkLayout | None:
    """None unless each chunk is a file of plain, maybe compressed values."""
    metadata, dtype, order = array.metadata, array.dtype, "C"
    if metadata.zarr_format == 2:
        codecs, order = [codec.codec_id for codec in array.compressors], metadata.order
    else:
        serializer, *codecs = (codec.to_dict()["name"] for codec in metadata.codecs)
        if serializer != "bytes":
            return None
        dtype = dtype.newbyteorder(
            array.serializer.to_dict().get("configuration", {}).get("endian", "=")
        )
    if array.filters or not PLAIN_CODECS.issuperset(codecs) or 0 in array.chunks:
        return None
    key, fill = metadata.encode_chunk_key, array.fill_value or 0
    return _ChunkLayout(folder, array.shape, dtype, array.chunks, key, codecs, order, fill)


def _walk(node: Any) -> Iterator[tuple[str, ArrayInfo | None]]:
    if hasattr(node, "shape"):
        yield node.path, describe(node)
        return
    if is_sparse(node.attrs, set(children := dict(node.members()))):
        yield node.path, None
    for name in sorted(children):
        yield from _walk(children[name])


def describe(array: Any) -> ArrayInfo:
    """With the value for missing data taken from where xarray keeps it."""
    attributes = dict(array.attrs)
    if array.metadata.zarr_format == 2:
        if "_ARRAY_DIMENSIONS" in attributes and array.metadata.fill_value is not None:
            attributes.setdefault("_FillValue", array.metadata.fill_value)
    elif isinstance(text := attributes.get("_FillValue"), str) and len(text) == 12:
        attributes["_FillValue"] = struct.unpack("<d", base64.b64decode(text))[0]
    axes = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS")
    return ArrayInfo(array.shape, array.dtype, attributes, [axis or "" for axis in axes or ()])
