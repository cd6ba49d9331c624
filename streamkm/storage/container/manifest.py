"""The attribute that marks a container as ours, and says how to check and decode it."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamkm.core.errors import StreamkmError

FORMAT_VERSION = 1
MANIFEST = "streamkm"
CHECKSUMS = "checksums"  # The array that holds those of all other arrays, one after the other.
UNFINISHED: dict[str, Any] = {MANIFEST: {}}


def attribute_checksums(attributes: Mapping[str, Any]) -> dict[str, int]:
    """One for each, so that users may add attributes of their own."""
    return {
        name: zlib.crc32(json.dumps(value, sort_keys=True, default=repr).encode())
        for name, value in attributes.items()
    }


def check_version(path: Path, version: Any) -> None:
    if version != FORMAT_VERSION:
        raise StreamkmError(
            f"{path} has format version {version}, and this streamkm reads version "
            f"{FORMAT_VERSION}. Upgrade streamkm."
        )


def damaged(path: Path, cause: str) -> StreamkmError:
    return StreamkmError(f"{path} is damaged: {cause}. Copy or write it again.")


def flatten(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """For HDF5, whose attributes do not nest: all but plain values become JSON text."""
    encoded = [name for name, value in attributes.items() if not _is_plain(value)]
    marked = {**attributes, MANIFEST: {**attributes[MANIFEST], "json": encoded}}
    return {name: json.dumps(value) if name in encoded else value for name, value in marked.items()}


def unflatten(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`. Attributes that were never flattened pass unchanged."""
    manifest = attributes[MANIFEST]
    encoded = json.loads(manifest)["json"] if isinstance(manifest, str) else []
    return {**attributes, **{name: json.loads(attributes[name]) for name in encoded}}


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return value.isprintable()  # HDF5 takes neither NUL nor the surrogates in odd file names.
    return isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 64)
