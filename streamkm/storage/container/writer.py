"""Turning ranges of rows from any rank and thread into whole chunks, each written once."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import file_errors
from streamkm.runtime.comm import Comm
from streamkm.runtime.passes import UNSAVED
from streamkm.storage.arrays.checksums import check_rows, crc32c
from streamkm.storage.arrays.chunked import library_errors
from streamkm.storage.arrays.stored_array import chunk_parts
from streamkm.storage.container.array_spec import ArraySpec
from streamkm.storage.container.format_writer import FormatWriter
from streamkm.storage.container.journal import UNWRITTEN, ChunkJournal
from streamkm.storage.container.manifest import (
    CHECKSUMS,
    FORMAT_VERSION,
    MANIFEST,
    attribute_checksums,
)
from streamkm.storage.container.zarr_writer import ZarrWriter
from streamkm.storage.files.atomic_writes import remove, sync_folder
from streamkm.storage.files.paths import ZARR_SUFFIX, check_suffix
from streamkm.storage.files.visibility import visible


class ContainerWriter:
    """Creates the container at `path`, or goes on with what a killed attempt saved. Collective.

    The folder `path.notes` stays beside the container, for the caller to remove once the
    container has its final name. Until then, a kill costs no saved chunk.

    By the end of `complete`, `inspect` has seen each chunk once, on some rank and thread, as
    (name, first row, values). That includes the chunks of earlier attempts, which are read back,
    unless the `inspection`, a pass whose rows are the chunks, has them from an earlier attempt.
    """

    inspection = UNSAVED

    def __init__(
        self,
        path: Path,
        arrays: Mapping[str, ArraySpec],
        comm: Comm,
        inspect: Callable[[str, int, Array], None] | None = None,
    ) -> None:
        check_suffix(path)
        self._arrays, self._comm, self._inspect = dict(arrays), comm, inspect
        self._format = _format_writer_type(path)(
            path, self._arrays, path.with_name(f"{path.name}.notes")
        )
        self._journal = ChunkJournal(self._format.notes, self._arrays)
        self._checksums, self._format.offsets = comm.on_root(self._prepare)
        visible(path, comm)
        self._pending = self._chunks(written=False)
        self._inherited = self._chunks(written=True)
        self._is_complete = False
        self._parts: dict[tuple[str, int], dict[int, Array]] = {}  # By their first rows.
        self._gathered: Counter[tuple[str, int]] = Counter()  # The rows in those parts.
        self._written: list[tuple[str, int, int]] = []  # Array, chunk and checksum.
        self._saved = 0  # How many of those are in the journal.
        self._gathering, self._saving = threading.Lock(), threading.Lock()

    def pending(self, *names: str) -> list[range]:
        """The rows that earlier attempts left to be put, in any array or in the named ones."""
        return self._rows_of([one for one in self._pending if not names or one[0] in names])

    def put(self, name: str, start: int, values: Array) -> None:
        """Store rows of an array, from any thread. `values` may be reused afterwards."""
        spec, stop = self._arrays[name], start + len(values)
        if values.shape[1:] != spec.shape[1:] or not 0 <= start <= stop <= spec.shape[0]:
            raise IndexError(f"{values.shape} at row {start} does not fit {name}, {spec.shape}.")
        for chunk, first, last in chunk_parts(start, stop, spec.chunk_rows):
            if self._checksums[name][chunk] != UNWRITTEN:
                continue
            part = values[first - start : last - start]
            if len(part) == len(spec.rows_of(chunk)):
                self._write(name, chunk, np.ascontiguousarray(part, spec.dtype))
            elif (whole := self._gather(name, chunk, first, part)) is not None:
                self._write(name, chunk, whole)

    def save(self) -> None:
        """Make this rank's finished chunks durable. Not collective; `put` may go on meanwhile."""
        with self._saving:
            if entries := self._written[self._saved :]:
                self._format.sync([(name, chunk) for name, chunk, _ in entries])
                self._journal.append(entries)
                self._saved += len(entries)

    def complete(self) -> None:
        """Write and save the last chunks, once every rank has put its rows. Collective."""
        if self._is_complete:
            return
        self._send_parts()
        self.save()
        self._inspect_inherited()
        for entries in self._comm.allgather(self._written):
            for name, chunk, checksum in entries:
                self._checksums[name][chunk] = checksum
        if lacking := self._rows_of(self._chunks(written=False)):
            raise RuntimeError(
                f"Some rows in {lacking[0]} were never put into {self._format.path}."
            )
        self._is_complete = True

    def finish(self, small: Mapping[str, Array], attributes: Mapping[str, Any]) -> None:
        """Make the container readable, with the first rank's last arrays. Collective."""
        self.complete()
        self._comm.on_root(lambda: self._seal(small, attributes))

    def _prepare(self) -> tuple[dict[str, Array], dict[str, Array]]:
        format_writer, checksums = self._format, self._journal.recall()
        if format_writer.path.exists() and any(
            (known != UNWRITTEN).any() for known in checksums.values()
        ):
            format_writer.reopen()
            return checksums, format_writer.offsets
        self._journal.forget()  # First, so that no kill leaves a record of chunks that are gone.
        remove(format_writer.path)
        remove(format_writer.notes)
        with file_errors(format_writer.path, "create"):
            format_writer.notes.mkdir()
        sync_folder(format_writer.path.parent)  # No old journal may return beside a new container.
        self._journal.begin()
        format_writer.create()
        sync_folder(format_writer.path.parent)
        return self._journal.recall(), format_writer.offsets

    def _write(self, name: str, chunk: int, values: Array) -> None:
        self._checksums[name][chunk] = checksum = crc32c(values)
        try:
            self._format.write(name, chunk, values)
        except BaseException:
            self._checksums[name][chunk] = UNWRITTEN
            raise
        self._written.append((name, chunk, checksum))
        self._inspect_once(name, chunk, lambda: values)

    def _inspect_inherited(self) -> None:
        for name, chunk in self._inherited[self._comm.rank :: self._comm.size]:
            self._comm.check()
            self._inspect_once(name, chunk, partial(self._read_back, name, chunk))

    def _inspect_once(self, name: str, chunk: int, read: Callable[[], Array]) -> None:
        number = chunk * len(self._arrays) + [*self._arrays].index(name)
        if self._inspect and self.inspection.pending(place := slice(number, number + 1)):
            values = read()
            with self.inspection.working(place):
                self._inspect(name, self._arrays[name].rows_of(chunk).start, values)

    def _read_back(self, name: str, chunk: int) -> Array:
        rows = self._arrays[name].rows_of(chunk)
        with library_errors(self._format.path):
            values = self._arrays[name].typed(self._format.read(name, chunk))[: len(rows)]
        check_rows(values, self._checksums[name][chunk], rows.start, self._format.path)
        return values

    def _gather(self, name: str, chunk: int, start: int, part: Array) -> Array | None:
        """Keep a part of a chunk. Return the whole chunk if this was the last one lacking."""
        spec = self._arrays[name]
        rows, copy = spec.rows_of(chunk), np.array(part, spec.dtype)
        with self._gathering:
            parts = self._parts.setdefault((name, chunk), {})
            if (gained := len(copy) - len(parts.get(start, ()))) > 0:
                parts[start] = copy
                self._gathered[name, chunk] += gained
            # Counting first spares a look at every part each time that one comes.
            if self._gathered[name, chunk] < len(rows) or not _covers(parts, rows):
                return None
            del self._parts[name, chunk], self._gathered[name, chunk]
        whole = np.empty((len(rows), *spec.shape[1:]), spec.dtype)
        while parts:
            start, copy = parts.popitem()
            whole[start - rows.start :][: len(copy)] = copy
        return whole

    def _send_parts(self) -> None:
        """Bring the parts of each chunk that lies across ranks to one owner."""
        self._gathered.clear()
        outgoing: list[list[tuple[str, int, Array]]] = [[] for _ in range(self._comm.size)]
        while self._parts:
            (name, chunk), parts = self._parts.popitem()
            outgoing[chunk % self._comm.size] += [(name, *copy) for copy in parts.items()]
        for incoming in self._comm.alltoall(outgoing):
            for name, start, copy in incoming:
                self.put(name, start, copy)

    def _chunks(self, written: bool) -> list[tuple[str, int]]:
        return [
            (name, chunk)
            for name, checksums in self._checksums.items()
            for chunk in np.flatnonzero((checksums != UNWRITTEN) == written).tolist()
        ]

    def _rows_of(self, chunks: list[tuple[str, int]]) -> list[range]:
        lacking = [self._arrays[name].rows_of(chunk) for name, chunk in chunks]
        joined: list[range] = []
        for rows in sorted(lacking, key=lambda rows: rows.start):
            if joined and rows.start <= joined[-1].stop:
                joined[-1] = range(joined[-1].start, max(rows.stop, joined[-1].stop))
            else:
                joined.append(rows)
        return joined

    def _seal(self, small: Mapping[str, Array], attributes: Mapping[str, Any]) -> None:
        small = {name: np.atleast_1d(values) for name, values in small.items()}
        specs = {**self._arrays, **{name: ArraySpec.of(values) for name, values in small.items()}}
        checksums: list[int] = []
        arrays = {}
        for name, spec in specs.items():
            place = [len(checksums), len(checksums) + spec.chunks]
            layout = {"shape": spec.shape, "type": spec.dtype.str, "chunk_rows": spec.chunk_rows}
            arrays[name] = {**layout, "checksums": place}
            if name in small:
                checksums += map(crc32c, spec.split(small[name]))
            else:
                checksums += self._checksums[name].tolist()
        plain = json.loads(json.dumps(attributes, default=lambda value: value.tolist()))
        manifest = {
            "arrays": arrays,
            "attributes": attribute_checksums({**plain, MANIFEST: arrays}),
        }
        self._format.seal(
            {**small, CHECKSUMS: np.array(checksums, np.uint32)},
            {**plain, "format_version": FORMAT_VERSION, MANIFEST: manifest},
        )


def _format_writer_type(path: Path) -> type[FormatWriter]:
    if path.suffix.lower() == ZARR_SUFFIX:
        return ZarrWriter
    from streamkm.storage.container.hdf5_writer import Hdf5Writer

    return Hdf5Writer


def _covers(parts: Mapping[int, Array], rows: range) -> bool:
    reached = rows.start
    for start in sorted(parts):
        if start > reached:
            break
        reached = max(reached, start + len(parts[start]))
    return reached == rows.stop
