"""Arrow's own files and streams, as Feather and `datasets` save them, and our copies of others."""

import os
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamkm.core.errors import StreamkmError, file_errors
from streamkm.core.read_options import ReadOptions
from streamkm.runtime.context import Runtime
from streamkm.runtime.memory_plan import PER_DECODED_BYTE
from streamkm.storage.arrays.chunked import LEAST_CHUNK_IN_PLACE
from streamkm.storage.arrays.fingerprints import fingerprint_files
from streamkm.storage.formats.arrow.arrow_table import open_batches
from streamkm.storage.formats.arrow.column_types import is_number, is_text, undictionaried
from streamkm.storage.formats.arrow.source import BatchReader, BatchSource, arrow_errors
from streamkm.storage.table import Table

FILE_MARK = b"ARROW1"


class BatchIndex(NamedTuple):
    schema: pa.Schema
    edges: list[int]  # Rows.
    offsets: list[int] | None  # Of a stream's batches. A file has its own index.
    is_compressed: bool


def open_ipc(
    path: Path, options: ReadOptions, runtime: Runtime, spool: Callable[[], Path]
) -> Table:
    with arrow_errors(path, "Arrow"):
        source = IpcSource(str(path), path, runtime)
        if source.needs_copy:
            source = copied(str(path), lambda: pa.ipc.open_stream(path), runtime, spool())
    source.files, source.identity = [path.absolute()], fingerprint_files([path])
    return open_batches(source, options, runtime.comm)


def copied(
    name: str, produce: Callable[[], Iterable[pa.Table]], runtime: Runtime, folder: Path
) -> "IpcSource":
    """Batches that come only once and in order, saved by the first rank. Collective."""

    def write() -> Path:
        tables = iter(produce())
        if (first := next(tables, None)) is None:
            raise StreamkmError(f"There are no rows in {name}.")
        plain = (_without_dictionary(field) for field in first.schema)
        schema = pa.schema(plain, first.schema.metadata)
        with file_errors(folder, "write in"):
            descriptor, path = tempfile.mkstemp(".arrow", dir=folder.absolute())
            os.close(descriptor)
        runtime.progress.begin(f"copying {name}")
        with pa.OSFile(path, "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for table in chain([first], tables):
                runtime.comm.check()
                with file_errors(path, "write"):
                    for batch in pa.table(table).to_batches():
                        columns = [*map(undictionaried, batch.columns)]
                        writer.write(pa.record_batch(columns, batch.schema.names).cast(schema))
                runtime.progress.advance(len(table))
        pa.default_memory_pool().release_unused()
        return Path(path)

    return IpcSource(name, runtime.comm.on_root(write), runtime)


def _without_dictionary(field: pa.Field) -> pa.Field:
    if not pa.types.is_dictionary(field.type):
        return field
    return field.with_type(pa.large_string() if is_text(field.type) else field.type.value_type)


class IpcSource(BatchSource):
    """The file is mapped for each read, so its pages leave memory with the rows."""

    def __init__(self, name: str, path: Path, runtime: Runtime) -> None:
        self.name, self._path, self.facts = name, str(path.absolute()), {"format": "Arrow"}
        self._index = index = runtime.comm.on_root(self._find_batches)
        self.rows, self.decoded = index.edges[-1], index.is_compressed
        # A stream's batch depends on the dictionaries before it.
        self.needs_copy = index.offsets is not None and "dictionary<" in str(index.schema.types)

    @property
    def schema(self) -> pa.Schema:
        return self._index.schema

    def reader(self, columns: Sequence[int], row_bytes: int) -> BatchReader:
        edges, read = self._index.edges, partial(self._read, columns)
        largest = max(np.diff(edges).tolist(), default=0) * row_bytes
        starts = sorted(set(edges[:-1]) - {self.rows})
        if self.decoded:
            return BatchReader(read, starts, (PER_DECODED_BYTE - 1) * largest)
        return BatchReader(read, starts if largest >= LEAST_CHUNK_IN_PLACE else ())

    def scan(self, columns: Sequence[int], batch_rows: int) -> Iterator[pa.RecordBatch]:
        if not self.decoded:
            return super().scan(columns, batch_rows)
        batches = self._read(columns, 0, self.rows)
        return (
            one.slice(at, batch_rows) for one in batches for at in range(0, len(one), batch_rows)
        )

    def _read(self, columns: Sequence[int], start: int, stop: int) -> Iterator[pa.RecordBatch]:
        edges, offsets = self._index.edges, self._index.offsets
        wanted = sorted(columns) if self.decoded else []  # Empty for all.
        with pa.memory_map(self._path) as file:
            content = file.read_buffer()
        if offsets is None:
            reader, places = _open_file(content, wanted), {c: at for at, c in enumerate(wanted)}
        while start < stop:
            number = bisect_right(edges, start) - 1
            if offsets is None:
                batch = reader.get_batch(number).select(
                    [places.get(column, column) for column in columns]
                )
            else:
                message = pa.ipc.read_message(content.slice(offsets[number]))
                batch = pa.ipc.read_record_batch(message, self.schema).select([*columns])
            batch = batch.slice(start - edges[number], stop - start)
            batch.validate(full=True)  # Faulty offsets would be followed out of the file.
            yield batch
            start = edges[number + 1]

    def _find_batches(self) -> BatchIndex:
        with pa.memory_map(self._path) as file:
            content, lengths = file.read_buffer(), []
        if content[: len(FILE_MARK)] != FILE_MARK:
            batches = pa.ipc.open_stream(stream := pa.BufferReader(content))
            offsets, is_compressed = [stream.tell()], False
            for batch in batches:
                lengths.append(len(batch))
                offsets.append(stream.tell())
                is_compressed |= _is_unpacked(batch, content)
            return BatchIndex(batches.schema, [0, *accumulate(lengths)], offsets, is_compressed)
        reader = pa.ipc.open_file(content)
        schema, numbers = reader.schema, range(reader.num_record_batches)
        if is_compressed := any(
            _is_unpacked(reader.get_batch(at), content) for at in numbers[::-1]
        ):
            reader = _open_file(
                content, [min(range(len(schema)), key=lambda at: _cost(schema.types[at]))]
            )
        lengths = [len(reader.get_batch(at)) for at in numbers]
        return BatchIndex(schema, [0, *accumulate(lengths)], None, is_compressed)


def _is_unpacked(batch: pa.RecordBatch, content: pa.Buffer) -> bool:
    """Whether its values lie outside the mapped file."""
    inside = range(content.address, content.address + content.size)
    values = (column.buffers()[-1] for column in batch.columns[:8])
    return any(part and part.address not in inside for part in values)


def _open_file(content: pa.Buffer, columns: Sequence[int]) -> pa.ipc.RecordBatchFileReader:
    """Leaving columns out spares unpacking them, but makes Arrow copy the others."""
    options = pa.ipc.IpcReadOptions(included_fields=[*columns], use_threads=False)
    return pa.ipc.open_file(content, options=options)


def _cost(kind: pa.DataType) -> int:
    """Of unpacking a column, only to learn its length."""
    return 0 if is_number(kind) else 1 if is_text(kind) else 2 + pa.types.is_null(kind)
