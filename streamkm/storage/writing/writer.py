"""Turning ranges of rows from any rank and thread into whole chunks, each written once."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.comm import Comm
from streamkm.base.errors import naming
from streamkm.storage.checksums import check_rows, crc32c
from streamkm.storage.durable import remove, sync_folder
from streamkm.storage.manifest import CHECKSUMS, FORMAT_VERSION, MANIFEST, attribute_checksums
from streamkm.storage.stored import chunk_parts
from streamkm.storage.suffixes import ZARR_SUFFIX, check_suffix
from streamkm.storage.tiles import decoding
from streamkm.storage.writing.journal import UNWRITTEN, Journal
from streamkm.storage.writing.sink import Sink
from streamkm.storage.writing.specs import ArraySpec
from streamkm.storage.writing.zarr_sink import ZarrSink


class Writer:
    """Creates the container at `path`, or goes on with what a killed attempt saved. Collective.

    The folder `path.notes` stays beside the container, for the caller to remove once the
    container has its final name. Until then, a kill costs no saved chunk.

    By the end of `complete`, `inspect` has seen each chunk once, on some rank and thread, as
    (name, first row, values). That includes the chunks of earlier attempts, which are read back.
    """

    def __init__(
        self,
        path: Path,
        arrays: Mapping[str, ArraySpec],
        comm: Comm,
        inspect: Callable[[str, int, Array], None] | None = None,
    ) -> None:
        check_suffix(path)
        self._arrays, self._comm, self._inspect = dict(arrays), comm, inspect
        self._sink = _sink_type(path)(path, self._arrays, path.with_name(f"{path.name}.notes"))
        self._journal = Journal(self._sink.notes, self._arrays)
        self._checksums, self._sink.offsets = comm.once(self._prepare)
        self._pending = self._unwritten_rows()
        self._inherited = self._chunks(written=True)
        self._is_complete = False
        self._pieces: dict[tuple[str, int], dict[int, Array]] = {}  # By their first rows.
        self._gathered: Counter[tuple[str, int]] = Counter()  # The rows in those pieces.
        self._written: list[tuple[str, int, int]] = []  # Array, chunk and checksum.
        self._saved = 0  # How many of those are in the journal.
        self._gathering, self._saving = threading.Lock(), threading.Lock()

    def pending(self) -> list[range]:
        """The rows that earlier attempts left to be put. The same on all ranks."""
        return list(self._pending)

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
                self._sink.sync([(name, chunk) for name, chunk, _ in entries])
                self._journal.append(entries)
                self._saved += len(entries)

    def complete(self) -> None:
        """Write and save the last chunks, once every rank has put its rows. Collective."""
        if self._is_complete:
            return
        self._hand_over_pieces()
        self.save()
        self._inspect_inherited()
        for entries in self._comm.allgather(self._written):
            for name, chunk, checksum in entries:
                self._checksums[name][chunk] = checksum
        if lacking := self._unwritten_rows():
            raise RuntimeError(f"Some rows in {lacking[0]} were never put into {self._sink.path}.")
        self._is_complete = True

    def finish(self, small: Mapping[str, Array], attributes: Mapping[str, Any]) -> None:
        """Make the container readable, with the first rank's last arrays. Collective."""
        self.complete()
        self._comm.once(lambda: self._seal(small, attributes))

    def _prepare(self) -> tuple[dict[str, Array], dict[str, Array]]:
        sink, checksums = self._sink, self._journal.recall()
        if sink.path.exists() and any((known != UNWRITTEN).any() for known in checksums.values()):
            sink.reopen()
            return checksums, sink.offsets
        self._journal.forget()  # First, so that no kill leaves a record of chunks that are gone.
        remove(sink.path)
        remove(sink.notes)
        with naming(sink.path, "create"):
            sink.notes.mkdir()
        sync_folder(sink.path.parent)  # An old journal must never return beside a new container.
        self._journal.begin()
        sink.create()
        sync_folder(sink.path.parent)
        return self._journal.recall(), sink.offsets

    def _write(self, name: str, chunk: int, values: Array) -> None:
        self._checksums[name][chunk] = checksum = crc32c(values)
        try:
            self._sink.write(name, chunk, values)
        except BaseException:
            self._checksums[name][chunk] = UNWRITTEN
            raise
        self._written.append((name, chunk, checksum))
        if self._inspect:
            self._inspect(name, self._arrays[name].rows_of(chunk).start, values)

    def _inspect_inherited(self) -> None:
        if not self._inspect:
            return
        for name, chunk in self._inherited[self._comm.rank :: self._comm.size]:
            self._comm.check()
            rows = self._arrays[name].rows_of(chunk)
            with decoding(self._sink.path):
                values = self._arrays[name].typed(self._sink.read(name, chunk))[: len(rows)]
            check_rows(values, self._checksums[name][chunk], rows.start, self._sink.path)
            self._inspect(name, rows.start, values)

    def _gather(self, name: str, chunk: int, start: int, part: Array) -> Array | None:
        """Keep a part of a chunk. Return the whole chunk if this was the last one lacking."""
        spec = self._arrays[name]
        rows, piece = spec.rows_of(chunk), np.array(part, spec.dtype)
        with self._gathering:
            pieces = self._pieces.setdefault((name, chunk), {})
            if (gained := len(piece) - len(pieces.get(start, ()))) > 0:
                pieces[start] = piece
                self._gathered[name, chunk] += gained
            # Counting first spares a look at every piece each time that one comes.
            if self._gathered[name, chunk] < len(rows) or not _covers(pieces, rows):
                return None
            del self._pieces[name, chunk], self._gathered[name, chunk]
        whole = np.empty((len(rows), *spec.shape[1:]), spec.dtype)
        while pieces:
            start, piece = pieces.popitem()
            whole[start - rows.start :][: len(piece)] = piece
        return whole

    def _hand_over_pieces(self) -> None:
        """Bring the parts of each chunk that lies across ranks to one owner."""
        self._gathered.clear()
        outgoing: list[list[tuple[str, int, Array]]] = [[] for _ in range(self._comm.size)]
        while self._pieces:
            (name, chunk), pieces = self._pieces.popitem()
            outgoing[chunk % self._comm.size] += [(name, *piece) for piece in pieces.items()]
        for incoming in self._comm.exchange(outgoing):
            for name, start, piece in incoming:
                self.put(name, start, piece)

    def _chunks(self, written: bool) -> list[tuple[str, int]]:
        return [
            (name, chunk)
            for name, checksums in self._checksums.items()
            for chunk in np.flatnonzero((checksums != UNWRITTEN) == written).tolist()
        ]

    def _unwritten_rows(self) -> list[range]:
        lacking = [self._arrays[name].rows_of(chunk) for name, chunk in self._chunks(written=False)]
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
        self._sink.seal(
            {**small, CHECKSUMS: np.array(checksums, np.uint32)},
            {**plain, "format_version": FORMAT_VERSION, MANIFEST: manifest},
        )


def _sink_type(path: Path) -> type[Sink]:
    if path.suffix.lower() == ZARR_SUFFIX:
        return ZarrSink
    from streamkm.storage.writing.hdf5_sink import Hdf5Sink

    return Hdf5Sink


def _covers(pieces: Mapping[int, Array], rows: range) -> bool:
    reached = rows.start
    for start in sorted(pieces):
        if start > reached:
            break
        reached = max(reached, start + len(pieces[start]))
    return reached == rows.stop
