"""Writing a Zarr v3 group: a few JSON files, and one file for each chunk.

The metadata is written here, since importing zarr-python adds 28% to a small job.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from streamkm.core.arrays import Array
from streamkm.core.errors import file_errors
from streamkm.storage.container.array_spec import ArraySpec
from streamkm.storage.container.format_writer import FormatWriter
from streamkm.storage.container.manifest import UNFINISHED
from streamkm.storage.files.atomic_writes import remove, sync_file, sync_folder, write_atomically
from streamkm.storage.files.byte_ranges import write_range
from streamkm.storage.formats.zarr_folder import BYTES_TYPE, decompress

ZSTD_LEVEL = 1  # Higher levels gain little on numbers.
AXES = {
    "rows": ("row", "column"),
    **dict.fromkeys(("top_labels", "top_distances"), ("row", "place")),
    **dict.fromkeys(("centers", "sizes", "parents"), ("cluster", "column")),
    **dict.fromkeys(("mean", "scale"), ("column",)),
    "group_centers": ("group", "column"),
    "history": ("iteration",),
    "checksums": ("chunk",),
}


class ZarrWriter(FormatWriter):
    def create(self) -> None:
        with file_errors(self.path, "create"):
            self.path.mkdir()
            for name in self.arrays:
                (self.path / name).mkdir()
        self._write_group(UNFINISHED)

    def reopen(self) -> None:
        self._write_group(UNFINISHED)
        for entry in self.path.iterdir():
            if entry.name not in (*self.arrays, "zarr.json"):
                remove(entry)

    def write(self, name: str, chunk: int, values: Array) -> None:
        self._write_chunk(name, self.arrays[name], chunk, values)

    def read(self, name: str, chunk: int) -> bytes:
        spec = self.arrays[name]
        content = Path(self._file(name, spec, chunk)).read_bytes()
        return decompress("zstd", content) if spec.compress else content

    def sync(self, chunks: Sequence[tuple[str, int]]) -> None:
        for name, chunk in chunks:
            sync_file(self._file(name, self.arrays[name], chunk))
        for name in {name for name, _ in chunks}:
            sync_folder(self.path / name)

    def seal(self, small: Mapping[str, Array], attributes: Mapping[str, Any]) -> None:
        written: list[Path | str] = []
        specs = {**self.arrays, **{name: ArraySpec.of(values) for name, values in small.items()}}
        for name, spec in specs.items():
            folder = self.path / name
            with file_errors(folder, "write"):
                folder.mkdir(exist_ok=True)
                (folder / "zarr.json").write_text(json.dumps(_array_metadata(name, spec), indent=2))
            for chunk, values in enumerate(spec.split(small[name]) if name in small else []):
                written.append(self._write_chunk(name, spec, chunk, values))
            written += [folder / "zarr.json", folder]
        for path in [*written, self.path]:  # In one go, the file system commits them together.
            sync_file(path)
        self._write_group(attributes)

    def _write_chunk(self, name: str, spec: ArraySpec, chunk: int, values: Array) -> str:
        file = self._file(name, spec, chunk)
        if spec.compress:
            from numcodecs import zstd

            content = zstd.compress(spec.padded(values), ZSTD_LEVEL)
            write_range(file, 0, content, len(content))
        else:
            write_range(file, 0, values, spec.chunk_bytes)
        return file

    def _write_group(self, attributes: Mapping[str, Any]) -> None:
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        with write_atomically(self.path / "zarr.json") as file:
            file.write(json.dumps(metadata, indent=2).encode())

    def _file(self, name: str, spec: ArraySpec, chunk: int) -> str:
        return f"{self.path}/{name}/c.{chunk}" + ".0" * (len(spec.shape) - 1)


def _array_metadata(array: str, spec: ArraySpec) -> dict[str, Any]:
    def named(name: str, **configuration: Any) -> dict[str, Any]:
        return {"name": name, "configuration": configuration}

    text = spec.dtype.kind == "S"
    zstd = [named("zstd", level=ZSTD_LEVEL, checksum=False)] if spec.compress else []
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": spec.shape,
        "data_type": (
            named(BYTES_TYPE, length_bytes=spec.dtype.itemsize) if text else spec.dtype.name
        ),
        "chunk_grid": named("regular", chunk_shape=spec.chunk_shape),
        # With the usual slash, each chunk of a matrix would have a folder to itself.
        "chunk_key_encoding": named("default", separator="."),
        "fill_value": {"S": "", "f": "NaN", "b": False}.get(spec.dtype.kind, 0),
        "codecs": [named("bytes", endian="little"), *zstd],
        "attributes": {},
        "dimension_names": AXES.get(array, ("row", f"{array}_axis"))[: len(spec.shape)],
    }
