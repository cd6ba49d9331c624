"""The record of which chunks are safely on the disk.

Each rank of each attempt appends to a file of its own. A batch of entries follows its length
and checksum, so one that a kill has torn is seen as such, and its chunks are written again.
"""

import json
import struct
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError, file_errors
from streamkm.storage.arrays.checksums import crc32c
from streamkm.storage.container.array_spec import ArraySpec
from streamkm.storage.files.atomic_writes import remove, sync_file, sync_folder, write_atomically

UNWRITTEN = -1  # In place of a chunk's checksum.
SPECS = "arrays.json"
HEADER = struct.Struct("<II")


class ChunkJournal:
    def __init__(self, folder: Path, arrays: Mapping[str, ArraySpec]) -> None:
        self._folder, self._arrays = folder, dict(sorted(arrays.items()))
        specs = {name: astuple(spec) for name, spec in self._arrays.items()}
        self._specs = json.dumps(specs, default=lambda dtype: dtype.str).encode()
        # Checksums continue from this one, so entries made for other arrays never pass.
        self._seed = crc32c(np.frombuffer(self._specs, np.uint8))
        self._file = self._new_file()

    def begin(self) -> None:
        """Say what the entries will be about, for `chunks_saved`."""
        with write_atomically(self._folder / SPECS) as file:
            file.write(self._specs)

    def append(self, entries: Sequence[tuple[str, int, int]]) -> None:
        """Durably record the checksums of chunks, each given with its array and number."""
        numbers = {name: number for number, name in enumerate(self._arrays)}
        batch = np.array([(numbers[name], *rest) for name, *rest in entries], "<u4")
        # Should this fail, the next batch must not follow a torn one.
        path, self._file = self._file, self._new_file()
        with file_errors(path, "write"), path.open("ab") as file:
            file.write(HEADER.pack(batch.nbytes, crc32c(batch, self._seed)) + batch.tobytes())
        sync_file(path)
        sync_folder(self._folder)
        self._file = path

    def recall(self) -> dict[str, Array]:
        """For each array, its chunks' checksums as all earlier attempts recorded them."""
        checksums = [np.full(spec.chunks, UNWRITTEN, np.int64) for spec in self._arrays.values()]
        for path in self._folder.glob("*.journal"):
            for batch in self._batches(path):
                for number, chunk, checksum in batch.tolist():
                    checksums[number][chunk] = checksum
        return dict(zip(self._arrays, checksums, strict=True))

    def forget(self) -> None:
        for path in self._folder.glob("*.journal"):
            remove(path)

    def _batches(self, path: Path) -> Iterator[Array]:
        with file_errors(path, "read"):
            rest = np.fromfile(path, np.uint8)
        while len(rest) > HEADER.size:
            size, checksum = HEADER.unpack_from(rest.data)
            batch, rest = np.split(rest[HEADER.size :], [size])
            if len(batch) < size or crc32c(batch, self._seed) != checksum:
                return
            yield batch.view("<u4").reshape(-1, 3)

    def _new_file(self) -> Path:
        return self._folder / f"{uuid.uuid4().hex}.journal"


def chunks_saved(folder: Path) -> tuple[int, int] | None:
    """How many chunks of every array are saved, and of how many. A job may be at work meanwhile."""
    with suppress(FileNotFoundError, StreamkmError):
        specs = json.loads((folder / SPECS).read_bytes())
        arrays = ChunkJournal(
            folder, {name: ArraySpec(*spec) for name, spec in specs.items()}
        ).recall()
        return min((int((known != UNWRITTEN).sum()), len(known)) for known in arrays.values())
    return None
