"""Reading Zarr v2 and v3 folders.

Common layouts are read straight from their files, which is several times faster than slicing
and spares the import of zarr. Whatever is not recognized here goes through that library.
"""

import base64
import json
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.arrays import Array
from streamkm.storage.extents import Extents
from streamkm.storage.groups import Group, Member, is_sparse
from streamkm.storage.stored import Stored
from streamkm.storage.tiles import Decoder, Sliced, Tiles, are_extents, decoding, inflate

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")
NUMBER_TYPE = re.compile(r"[<>|][biufc]\d+|bool|u?int(8|16|32|64)|float(16|32|64)")  # v2 and v3
BYTES_TYPE = "null_terminated_bytes"


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in METADATA_FILES)


class ZarrGroup(Group):
    """A folder that is itself an array has one member, whose name is empty."""

    format = "Zarr"

    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, path.absolute()
        self.attributes = _metadata(path)["attributes"]

    def members(self) -> dict[str, Member | None]:
        with decoding(self.path):
            return dict(self._walk(self._folder, ""))

    def open(self, name: str, mapped: bool, ours: bool = False) -> Stored:
        folder = self._folder / name
        metadata = _metadata(folder)
        with decoding(folder):
            layout = _layout(metadata)
            if layout is None:
                import zarr

                return Sliced(folder, zarr.open_array(folder, mode="r"))
        shape, dtype, chunks = tuple(metadata["shape"]), layout.dtype, layout.chunks
        prefix, fill = f"{folder}/", None if ours else layout.fill

        def file(row: int, column: int = 0) -> str:
            return prefix + layout.key.format(row, column)

        if layout.order == "C" and not layout.decoders and are_extents(shape, chunks, dtype, ours):
            return Extents(shape, dtype, lambda row: (file(row), 0), mapped, chunks[0], fill)
        return Tiles(shape, dtype, chunks, lambda *at: layout.load(file(*at), fill), file)

    def files(self, name: str) -> list[Path]:
        walk = os.walk(self._folder / name)
        return sorted(Path(folder, file) for folder, _, files in walk for file in files)

    def _walk(self, folder: Path, name: str) -> Iterator[tuple[str, Member | None]]:
        metadata = _metadata(folder)
        if "shape" in metadata:
            yield name, Member(tuple(metadata["shape"]), _dtype(metadata), _declared(metadata))
            return
        children = sorted(child.name for child in folder.iterdir() if is_zarr(child))
        if is_sparse(metadata["attributes"], set(children)):
            yield name, None
            return
        for child in children:
            yield from self._walk(folder / child, f"{name}/{child}".lstrip("/"))


@dataclass(frozen=True)
class _Layout:
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    order: Any
    key: str  # A chunk's file name, with places for its row and column in the grid.
    decoders: list[Decoder]
    fill: Any

    def load(self, file: str, fill: Any) -> Array:
        with decoding(file):
            try:
                with open(file, "rb", buffering=0) as chunk:  # noqa: PTH123
                    content = chunk.readall()
            except FileNotFoundError:
                if fill is None:
                    raise
                return np.full(self.chunks, fill, self.dtype)
            for decode in self.decoders:
                content = decode(content)
            return np.frombuffer(content, self.dtype).reshape(self.chunks, order=self.order)


def _metadata(folder: Path) -> dict[str, Any]:
    """A node's metadata, with its attributes inside as in version 3."""
    file = next(filter(Path.is_file, (folder / name for name in METADATA_FILES)), None)
    with decoding(file := file or folder / METADATA_FILES[0]):
        metadata = {"attributes": {}, **json.loads(file.read_bytes())}
    if metadata.get("zarr_format") == 2 and (file := folder / ".zattrs").is_file():
        with decoding(file):
            metadata["attributes"] = dict(json.loads(file.read_bytes()))
    return metadata


def _dtype(metadata: dict[str, Any]) -> np.dtype[Any]:
    """The array's type; object for any that holds neither plain numbers nor our ids."""
    stated = metadata.get("dtype", metadata.get("data_type"))
    if isinstance(stated, dict) and stated["name"] == BYTES_TYPE:
        return np.dtype(f"S{stated['configuration']['length_bytes']}")
    return np.dtype(stated if NUMBER_TYPE.fullmatch(str(stated)) else object)


def _declared(metadata: dict[str, Any]) -> dict[str, Any]:
    """The attributes, with the value for missing data taken from where xarray keeps it."""
    attributes = dict(metadata["attributes"])
    if metadata["zarr_format"] == 2:
        if "_ARRAY_DIMENSIONS" in attributes and metadata.get("fill_value") is not None:
            attributes.setdefault("_FillValue", metadata["fill_value"])
    elif isinstance(text := attributes.get("_FillValue"), str) and len(text) == 12:
        attributes["_FillValue"] = struct.unpack("<d", base64.b64decode(text))[0]
    return attributes


def _layout(metadata: dict[str, Any]) -> _Layout | None:
    """The array's layout, if every part of it is one that is known here."""
    dtype, fill = _dtype(metadata), metadata.get("fill_value") or 0
    if dtype.hasobject or metadata.get("storage_transformers") or str(fill).startswith("0x"):
        return None
    parts: list[str]
    if metadata["zarr_format"] == 2:
        chunks, order = metadata["chunks"], metadata["order"]
        parts, separator = [], metadata.get("dimension_separator") or "."
        codecs = [*(metadata.get("filters") or []), metadata.get("compressor")]
        names = [codec["id"] for codec in codecs if codec]
    else:
        grid, keys = metadata["chunk_grid"], metadata["chunk_key_encoding"]
        first, *names = (codec["name"] for codec in metadata["codecs"])
        if grid["name"] != "regular" or keys["name"] not in ("default", "v2") or first != "bytes":
            return None
        chunks, order = grid["configuration"]["chunk_shape"], "C"
        parts, separator = (["c"], "/") if keys["name"] == "default" else ([], ".")
        separator = keys.get("configuration", {}).get("separator", separator)
        endian = metadata["codecs"][0].get("configuration", {}).get("endian", "little")
        dtype = dtype.newbyteorder(">" if endian == "big" else "<")
    if not set(names) <= _DECODERS.keys() or 0 in chunks:
        return None
    key = separator.join([*parts, "{0}", "{1}"][: len(parts) + len(chunks)])
    fill = float(fill) if dtype.kind == "f" else fill  # "NaN" and "Infinity" come as text.
    return _Layout(dtype, tuple(chunks), order, key, [_DECODERS[n] for n in names[::-1]], fill)


def unzstd(content: bytes) -> bytes:
    from numcodecs import zstd

    return zstd.decompress(content)


def _unblosc(content: bytes) -> bytes:
    from numcodecs import blosc

    if len(content) < max(int.from_bytes(content[12:16], "little"), 16):
        raise ValueError("the chunk is cut short")  # Blosc would trust its header, and read on.
    return blosc.decompress(content)


_DECODERS: dict[str, Decoder] = {
    "zstd": unzstd,
    "blosc": _unblosc,
    "gzip": inflate,
    "zlib": inflate,
}
