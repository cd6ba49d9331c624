"""Writing one HDF5 file from many ranks, with an h5py that knows nothing of MPI."""

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import file_errors
from streamkm.storage.container.array_spec import ArraySpec
from streamkm.storage.container.format_writer import FormatWriter
from streamkm.storage.container.manifest import UNFINISHED, flatten
from streamkm.storage.files.atomic_writes import sync_file, sync_folder, write_atomically
from streamkm.storage.files.byte_ranges import read_range, write_range
from streamkm.storage.formats.hdf5_file import chunk_places, unshuffle

PAGE = 4096
GZIP_LEVEL = 1  # Higher levels gain little on numbers.


class Hdf5Writer(FormatWriter):
    """The first rank allocates every chunk and closes the file; all then write at the offsets.

    All threads compress, which on two cores is 1.5 times as fast as h5py's filter on one.
    A compressed chunk has no place until its size is known, so it waits among the notes, and
    `seal` copies it in. HDF5 changes its metadata in place, and a kill at that point can ruin
    it. So the notes also keep the skeleton: every byte of the new file that is not in a chunk.
    """

    def create(self) -> None:
        with self._opened("w") as file:
            file.attrs.update(flatten(UNFINISHED))
            for name, spec in self.arrays.items():
                dataset = _create_dataset(file, name, spec)
                if spec.chunks and not spec.compress:
                    self.offsets[name] = chunk_places(dataset)[..., 0].flatten()
        self._save_skeleton()

    def reopen(self) -> None:
        with file_errors(self._skeleton, "read"), np.load(self._skeleton) as skeleton:
            gaps, content = skeleton["gaps"], skeleton["content"]
            self.offsets = {name: skeleton[f"at_{name}"] for name in skeleton["names"].tolist()}
        parts = np.split(content, np.cumsum(gaps[:, 1] - gaps[:, 0]))
        for start, part in zip(gaps[:, 0].tolist(), parts, strict=False):
            write_range(str(self.path), start, part)
        with file_errors(self.path, "write"):
            os.truncate(self.path, gaps[-1, 1])

    def write(self, name: str, chunk: int, values: Array) -> None:
        spec = self.arrays[name]
        if spec.compress:
            items = np.frombuffer(spec.padded(values), np.uint8).reshape(-1, spec.dtype.itemsize)
            content = zlib.compress(np.ascontiguousarray(items.T).data, GZIP_LEVEL)  # Shuffled.
            write_range(str(self._waiting(name, chunk)), 0, content, len(content))
        else:
            write_range(str(self.path), int(self.offsets[name][chunk]), values)

    def read(self, name: str, chunk: int) -> Array:
        spec = self.arrays[name]
        if spec.compress:
            return unshuffle(zlib.decompress(self._waiting(name, chunk).read_bytes()), spec.dtype)
        return read_range(str(self.path), int(self.offsets[name][chunk]), spec.chunk_bytes)

    def sync(self, chunks: Sequence[tuple[str, int]]) -> None:
        for name, chunk in chunks:
            if self.arrays[name].compress:
                sync_file(self._waiting(name, chunk))
        sync_folder(self.notes)
        sync_file(self.path)

    def seal(self, small: Mapping[str, Array], attributes: Mapping[str, Any]) -> None:
        with self._opened("r+") as file:
            for name, spec in self.arrays.items():
                dataset = file[name]
                for chunk in range(spec.chunks if spec.compress else 0):
                    corner = (chunk * spec.chunk_rows, 0)[: len(spec.shape)]
                    dataset.id.write_direct_chunk(corner, self._waiting(name, chunk).read_bytes())
            for name, values in small.items():
                file.create_dataset(name, data=values, dtype=ArraySpec.of(values).dtype)
            file.attrs.update(flatten(attributes))
        sync_file(self.path)

    @property
    def _skeleton(self) -> Path:
        return self.notes / "skeleton.npz"

    def _waiting(self, name: str, chunk: int) -> Path:
        return self.notes / f"{name}.{chunk}.chunk"

    def _save_skeleton(self) -> None:
        edges = [np.array([0, self.path.stat().st_size])]
        for name, offsets in self.offsets.items():
            edges += [offsets, offsets + self.arrays[name].chunk_bytes]
        gaps = np.sort(np.concatenate(edges)).reshape(-1, 2)
        gaps = np.concatenate([gaps[:-1][gaps[:-1, 0] < gaps[:-1, 1]], gaps[-1:]])
        content = [read_range(str(self.path), start, stop - start) for start, stop in gaps.tolist()]
        places: dict[str, Any] = {f"at_{name}": at for name, at in self.offsets.items()}
        names = np.array([*self.offsets], str)
        with write_atomically(self._skeleton) as file:
            np.savez(file, gaps=gaps, content=np.concatenate(content), names=names, **places)

    @contextmanager
    def _opened(self, mode: str) -> Iterator[h5py.File]:
        # Through a Python file, a full disk is an ordinary OSError, and no lock is needed.
        with (
            file_errors(self.path, "write"),
            self.path.open(f"{mode[0]}+b") as raw,
            h5py.File(raw, mode, alignment_threshold=PAGE, alignment_interval=PAGE) as file,
        ):
            yield file


def _create_dataset(file: h5py.File, name: str, spec: ArraySpec) -> h5py.Dataset:
    layout: dict[str, Any] = {"chunks": spec.chunk_shape} if spec.chunks else {}
    if spec.chunks and spec.compress:
        layout.update(shuffle=True, compression="gzip", compression_opts=GZIP_LEVEL)
    elif spec.chunks:
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        layout.update(dcpl=properties, fill_time="never")
    return file.create_dataset(name, spec.shape, spec.dtype, **layout)
