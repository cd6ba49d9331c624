"""Reading any range of a Parquet file's rows in bounded memory.

A row group can only be decoded from its start. A small one is decoded whole for each read. A
huge one is cut into parts, and a cursor keeps its place in it for the read of the next part.
"""

import io
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamkm.core.byte_sizes import KIB, MIB
from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.runtime.context import Runtime
from streamkm.runtime.memory_plan import PER_DECODED_BYTE, PER_FOOTER_BYTE
from streamkm.storage.arrays.fingerprints import fingerprint_files
from streamkm.storage.columns.roles import interned
from streamkm.storage.formats.arrow.arrow_table import open_batches
from streamkm.storage.formats.arrow.source import BatchReader, BatchSource, arrow_errors
from streamkm.storage.table import Table

PART_BYTES = 8 * MIB
PAGE_BYTES = MIB  # The usual size of a column's page, and of its dictionary.
_CURSORS = 4
_KEPT_PARTS = 1  # For a thread that comes a little late.


@lru_cache(maxsize=4)
def _footer(path: Path, _opening: object) -> tuple[pq.FileMetaData, pa.Schema]:
    """Only a few are kept, since those of many shards would fill the memory."""
    with pq.ParquetFile(path) as file:
        return file.metadata, file.schema_arrow


def open_parquet(path: Path, options: ReadOptions, runtime: Runtime) -> Table:
    memory = runtime.memory
    with arrow_errors(path, "Parquet"):
        memory.require({f"the metadata of {path}": 0}, working=(footer := _footer_bytes(path)))
        table = open_batches(RowGroups(path, memory.decoded_bytes), options, runtime.comm)
    table.read_bytes += footer
    return table


def _footer_bytes(path: Path) -> int:
    """The memory that a file's metadata takes once it is parsed."""
    with path.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(max(size - 8, 0))
        length = int.from_bytes(file.read(4), "little")
        return PER_FOOTER_BYTE * length if file.read(4) == b"PAR1" and length < size else 0


class RowGroups(BatchSource):
    decoded = True

    def __init__(self, path: Path, whole_bytes: int) -> None:
        """A row group whose values take more than `whole_bytes` is read in parts."""
        self._path, self._opening, self.whole_bytes = path.absolute(), object(), whole_bytes
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self.edges = [0, *accumulate(group.num_rows for group in groups)]
        self.name, self.rows, self.facts = str(path), self.edges[-1], {"format": "Parquet"}
        self.files, self.identity = [self._path], fingerprint_files([path])
        if len(set(names := self.schema.names)) < len(names):
            raise StreamkmError(f"{path} has several columns of one name. Rename them.")

    @property
    def schema(self) -> pa.Schema:
        return _footer(self._path, self._opening)[1]

    @property
    def _metadata(self) -> pq.FileMetaData:
        return _footer(self._path, self._opening)[0]

    def reader(self, columns: Sequence[int], row_bytes: int) -> BatchReader:
        reader = ColumnReader(self, self._names(columns), row_bytes)
        return BatchReader(reader.read, reader.segment_starts(), reader.read_bytes())

    def _names(self, columns: Sequence[int]) -> Sequence[str]:
        names = self.schema.names
        return interned(tuple(names[at] for at in columns))

    def whole(self, group: int, columns: Sequence[str]) -> pa.Table:
        with pq.ParquetFile(self._path, metadata=self._metadata, pre_buffer=False) as file:
            return file.read_row_group(group, [*columns], use_threads=False).select([*columns])

    def batches(self, group: int, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        """A group's rows, `rows` at a time. No descriptor is held while this waits."""
        buffer = min(max(self.whole_bytes // (4 * len(columns)), 16 * KIB), MIB)  # For each column.
        source = _OpenPerReadFile(self._path)
        file = pq.ParquetFile(source, metadata=self._metadata, buffer_size=buffer, pre_buffer=False)
        batches = file.iter_batches(rows, [group], [*columns], use_threads=False)
        return (batch.select([*columns]) for batch in batches)

    def scan(self, columns: Sequence[int], batch_rows: int) -> Iterator[pa.RecordBatch]:
        for group in range(len(self.edges) - 1):
            yield from self.batches(group, self._names(columns), batch_rows)

    def may_have_nulls(self, columns: Sequence[int]) -> bool:
        schema, wanted = self._metadata.schema, tuple(f"{name}." for name in self._names(columns))
        paths = [schema.column(leaf).path for leaf in range(len(schema))]
        leaves = [at for at, path in enumerate(paths) if f"{path}.".startswith(wanted)]
        for group in map(self._metadata.row_group, range(len(self.edges) - 1)):
            for found in (group.column(leaf).statistics for leaf in leaves if group.num_rows):
                if found is None or not found.has_null_count or found.null_count:
                    return True
        return False


class ColumnReader:
    """Some columns of the file, for any thread to read."""

    def __init__(self, groups: RowGroups, columns: Sequence[str], row_bytes: int) -> None:
        self._groups, self._columns, self._row_bytes = groups, columns, max(row_bytes, 1)
        # Each column costs a call in each batch, so very many columns need larger ones.
        part = min(PART_BYTES * min(1 + len(columns) // 64, 4), groups.whole_bytes // 2)
        self._step = max(part // self._row_bytes, 1)
        self._cursors: dict[int, _RowGroupCursor] = {}  # Of huge groups, the oldest first.
        self._lock = threading.Lock()

    def read_bytes(self) -> int:
        """The memory that a thread needs. A cursor holds a page and a dictionary of each column."""
        largest = max(np.diff(self._groups.edges).tolist(), default=0) * self._row_bytes
        if largest <= self._groups.whole_bytes:
            return PER_DECODED_BYTE * largest
        pages = min(3 * PAGE_BYTES * len(self._columns), 2 * largest)
        return PER_DECODED_BYTE * self._step * self._row_bytes + pages

    def segment_starts(self) -> list[int]:
        extents = (range(*pair) for pair in pairwise(self._groups.edges))
        return [
            cut
            for rows in extents
            for cut in (rows[:: self._step] if self._is_huge(rows) else rows[:1])
        ]

    def read(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """Batches that make up these rows."""
        edges = self._groups.edges
        while start < stop:
            group = bisect_right(edges, start) - 1
            rows = range(edges[group], edges[group + 1])
            end = min(stop, rows.stop)
            if self._is_huge(rows):
                yield from self._read_parts(group, start, end)
            else:
                whole = self._groups.whole(group, self._columns)
                yield from whole.slice(start - rows.start, end - start).to_batches()
            start = end

    def _read_parts(self, group: int, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        while start < stop:
            if (batch := self._cursor(group).fetch(start)) is None:
                self._forget(group)
                continue
            yield batch.slice(0, stop - start)
            start += len(batch)
        if stop == self._groups.edges[group + 1]:
            self._forget(group)

    def _is_huge(self, rows: range) -> bool:
        return len(rows) * self._row_bytes > self._groups.whole_bytes

    def _cursor(self, group: int) -> "_RowGroupCursor":
        with self._lock:
            if group not in self._cursors:
                batches = self._groups.batches(group, self._columns, self._step)
                self._cursors = dict(list(self._cursors.items())[1 - _CURSORS :])
                self._cursors[group] = _RowGroupCursor(batches, self._groups.edges[group])
            return self._cursors[group]

    def _forget(self, group: int) -> None:
        with self._lock:
            self._cursors.pop(group, None)


class _RowGroupCursor:
    """A place in a row group. It keeps the batches that it passes while threads wait for them."""

    def __init__(self, batches: Iterator[pa.RecordBatch], first_row: int) -> None:
        self._batches, self._next_row = batches, first_row
        self._kept: list[tuple[range, pa.RecordBatch]] = []
        self._awaited: list[int] = []
        self._lock = threading.Lock()

    def fetch(self, row: int) -> pa.RecordBatch | None:
        """The rest of the batch that holds a row, unless that has gone by."""
        self._awaited.append(row)
        with self._lock:
            while self._next_row <= row:
                self._advance()
            self._awaited.remove(row)
            found = (batch.slice(row - rows.start) for rows, batch in self._kept if row in rows)
            return next(found, None)

    def _advance(self) -> None:
        older, recent = self._kept[:-_KEPT_PARTS], self._kept[-_KEPT_PARTS:]
        self._kept = [
            kept for kept in older if any(row in kept[0] for row in self._awaited)
        ] + recent
        if (batch := next(self._batches, None)) is None:
            raise pa.ArrowInvalid("a row group has fewer rows than it states")
        self._kept.append((range(self._next_row, self._next_row + len(batch)), batch))
        self._next_row += len(batch)


class _OpenPerReadFile(io.RawIOBase):
    """A file that is open only during each read."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (self._path.stat().st_size if whence == io.SEEK_END else 0)
        return self._offset

    def read(self, size: int = -1) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read(size)
        self._offset += len(data)
        return data
