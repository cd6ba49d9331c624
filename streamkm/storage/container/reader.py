"""Our stores and runs: named arrays and attributes in a Zarr group or an HDF5 file."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.checksums import VerifiedArray
from streamkm.storage.arrays.chunked import library_errors
from streamkm.storage.container.manifest import (
    CHECKSUMS,
    MANIFEST,
    attribute_checksums,
    check_version,
    damaged,
    unflatten,
)
from streamkm.storage.container.schema import RunAttributes
from streamkm.storage.files.paths import check_exists, unfinished
from streamkm.storage.formats.array_group import ArrayGroup
from streamkm.storage.formats.zarr_folder import ZarrGroup, is_zarr

RUN_COMES_FIRST = "Give the output of `streamkm cluster` first."


class _ManifestEntry(NamedTuple):
    """An array's entry in the manifest."""

    chunk_rows: int
    checksums: list[int]
    shape: list[int] | None = None
    type: str | None = None


class Container:
    """A finished store or run. Any thread may read, and no file is kept open."""

    def __init__(self, group: ArrayGroup, mapped: bool = False) -> None:
        self.path, self._group, self._mapped = group.path, group, mapped
        version = group.attributes.get("format_version")
        if version is None:
            raise unfinished(self.path)
        check_version(self.path, version)
        try:
            self.attributes: dict[str, Any] = unflatten(group.attributes)
            manifest = self.attributes.pop(MANIFEST)
            self._manifest = {
                name: _ManifestEntry(**entry) for name, entry in manifest["arrays"].items()
            }
            # Version 0.1.0 took no checksums of attributes.
            self.checked_attributes: dict[str, int] = dict(manifest.get("attributes", {}))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged(self.path, "its attributes cannot be read") from error
        found = attribute_checksums({**self.attributes, MANIFEST: manifest["arrays"]})
        for name, checksum in self.checked_attributes.items():
            if found.get(name) != checksum:
                raise damaged(self.path, f"the attribute {name!r} does not match its checksum")
        self.names: list[str] = list(self._manifest)
        checksums = group.open(CHECKSUMS, mapped=False, is_own=True)
        self._checksums = checksums.read(0, checksums.shape[0])
        self._arrays: dict[str, VerifiedArray] = {}

    @property
    def is_run(self) -> bool:
        return self.attributes.get("kind") == RunAttributes.kind

    def __getstate__(self) -> dict[str, Any]:
        """The checksums go along, so that a file that was replaced meanwhile is not misread."""
        return {**self.__dict__, "_arrays": {}}

    def shape(self, name: str) -> tuple[int, ...]:
        return self.array(name).shape

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        """Rows of an array, as stored. The range is understood as a slice's."""
        array = self.array(name)
        rows = range(array.shape[0])[start:stop]
        return array.read(rows.start, rows.start + len(rows))

    def array(self, name: str) -> VerifiedArray:
        if name not in self._arrays:
            self._arrays[name] = self._open(name)
        return self._arrays[name]

    def _open(self, name: str) -> VerifiedArray:
        if name not in self.names:
            raise StreamkmError(f"{self.path} has no {name!r}, only {', '.join(self.names)}.")
        stored, listed = self._group.open(name, self._mapped, is_own=True), self._manifest[name]
        checksums = self._checksums[slice(*listed.checksums)]
        chunks = -(-stored.shape[0] // max(listed.chunk_rows, 1))
        if len(checksums) != chunks or listed.shape not in (None, [*stored.shape]):
            raise damaged(self.path, f"{name} has been resized")
        if listed.type not in (None, stored.dtype.str):
            raise damaged(self.path, f"{name} is no longer of the type {listed.type}")
        return VerifiedArray(stored, listed.chunk_rows, checksums, self.path)


def open_container(path: Path) -> Container:
    path = Path(path)
    check_exists(path)
    group = open_group(path)
    if group is None or MANIFEST not in group.attributes:
        raise StreamkmError(f"{path} is not a store or run that streamkm wrote. {RUN_COMES_FIRST}")
    return Container(group)


def is_container(path: Path) -> bool:
    """Whether streamkm wrote this, in any format version and even if it is unfinished."""
    with suppress(StreamkmError, OSError):
        group = open_group(Path(path))
        return group is not None and MANIFEST in group.attributes
    return False


def open_group(path: Path) -> ArrayGroup | None:
    """The Zarr folder or HDF5 file at `path`, by its content; None if it is neither."""
    if path.is_dir():
        return ZarrGroup(path) if is_zarr(path) else None
    import h5py

    from streamkm.storage.formats.hdf5_file import Hdf5Group

    with library_errors(path):
        return Hdf5Group(path) if h5py.is_hdf5(path) else None
