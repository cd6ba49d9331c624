"""The `Table` over any source of Arrow's batches: one column of vectors, or numeric columns."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkm.core.arrays import Array, row_type
from streamkm.core.byte_sizes import MIB
from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions, listed_items
from streamkm.core.sparse_rows import Rows, SparseRows, joined, with_missing_rows
from streamkm.runtime.comm import Comm
from streamkm.runtime.context import Runtime
from streamkm.storage.arrays.checksums import crc32c
from streamkm.storage.arrays.fingerprints import checksum_of_rows, fingerprint_bytes
from streamkm.storage.columns.arrow_values import as_arrow, fixed_width, values_of
from streamkm.storage.columns.records import Records
from streamkm.storage.columns.roles import IDS, MAX_ID, checked_id_width, interned
from streamkm.storage.formats.arrow import column_types as kinds
from streamkm.storage.formats.arrow.batch_records import batch_records
from streamkm.storage.formats.arrow.column_choice import select_columns
from streamkm.storage.formats.arrow.source import BatchSource, arrow_errors
from streamkm.storage.formats.arrow.vectors import flattened, has_sparse, spark_entries
from streamkm.storage.formats.python_objects import NumpyTable
from streamkm.storage.table import Table
from streamkm.storage.table_views import with_chosen_columns

PRINTED_BYTES = 24  # Of a number in text.
HEAD_ROWS = 256
IDS_AT_ONCE = 1 << 16


def open_batches(source: BatchSource, options: ReadOptions, comm: Comm) -> Table:
    """With --dataset, the options for columns pick among a vector's numbers."""
    options.refuse_features(source.name)
    if not source.rows:  # Its columns may have no types yet.
        return NumpyTable(np.empty((0, 0)), [], name=source.name)
    with arrow_errors(source.name, source.facts["format"]):
        table = ArrowTable(source, options, comm)
    if options.dataset is None:
        return table
    of_columns = {*listed_items(options.exclude or ())} <= {*source.schema.names}
    return with_chosen_columns(
        table, ReadOptions(options.columns, None if of_columns else options.exclude)
    )


class ArrowTable(Table):
    def __init__(self, source: BatchSource, options: ReadOptions, comm: Comm) -> None:
        self._source, self._reading, schema = source, options.given(), source.schema
        self.name, self.decoded, self.resident = source.name, source.decoded, source.resident
        self._index_name, self._numbered = _range_index(source, options)
        self._chosen = chosen = select_columns(source, options, has_ids=bool(self._numbered))
        self._names = names = interned(tuple(schema.field(at).name for at in chosen.values))
        types = {schema.field(at).type for at in chosen.values}
        self.dtype, self.is_slow = self._row_type(types), any(map(kinds.is_text, types))
        self.shape = (source.rows, self._vector_width(*types) if chosen.listed else len(names))
        if not chosen.listed:  # pandas numbers the columns that have no names.
            self.column_names, self.has_header = names, not all(map(str.isdigit, names))
        is_spark = chosen.listed and kinds.is_spark_vector(*types)
        if is_spark and has_sparse(head := pa.concat_arrays([b[0] for b in self._head(HEAD_ROWS)])):
            self.is_sparse, self.dtype = True, np.dtype(np.float64)
            self.row_entries = len(spark_entries(head).rows) / len(head)
        row_bytes = self.shape[1] * PRINTED_BYTES if self.is_slow else self.row_bytes
        self._read, self.segment_starts, self.read_bytes = source.reader(chosen.values, row_bytes)
        if self.is_slow and not self.decoded:  # Parsing takes several times the text's size.
            self.segment_starts = range(0, source.rows, MIB // max(row_bytes, 1) + 1)
            self.decoded, self.read_bytes = True, 16 * MIB
        self.facts = facts = {**source.facts, **chosen.facts}
        if self._numbered:
            self.id_width = max(len(str(self._numbered[end])) for end in (0, -1))
            facts[IDS], self.id_type = repr(self._index_name), "int64"
        elif chosen.ids is not None:
            longest, mean = comm.on_root(partial(self._id_lengths, chosen.ids))
            self.id_width = checked_id_width(longest, options, facts)
            kind = kinds.plain_type(schema.types[chosen.ids])
            self.id_type = str(kind) if pa.types.is_integer(kind) else "string"
            self._ids = source.reader([chosen.ids], max(row_bytes, mean + 8))
            self.read_bytes = max(self.read_bytes, self._ids.read_bytes * bool(self.id_width))

    def identity(self) -> dict[str, Any]:
        if self._source.identity is not None:
            return self._source.identity | {"reading": self._reading}
        checksum = checksum_of_rows(self, range(self.shape[0]))
        return {"shape": [*self.shape], "type": self.dtype.str, "crc32c": checksum}

    def files(self) -> list[Path]:
        return [*self._source.files]

    def content(self, share: float) -> int:
        checksum = fingerprint_bytes(self.files(), share)
        for ids in self.read_ids(0, self.shape[0]) if self.id_width and not self.files() else ():
            checksum = crc32c(ids.astype(f"S{self.id_width}"), checksum)
        return checksum

    def read(self, start: int, stop: int) -> Rows:
        with self._errors():
            return self._rows(self._read(start, stop), start)

    def head(self, count: int) -> Rows:
        with self._errors():
            return self._rows(self._head(count), 0)[:count]

    def _head(self, count: int) -> Iterator[pa.RecordBatch]:
        found = 0
        for batch in self._source.scan(self._chosen.values, count):
            yield batch
            if (found := found + len(batch)) >= count:
                return

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        step = stop - start if self.decoded else IDS_AT_ONCE
        with self._errors():
            for first in range(start, stop, step or 1):
                last = min(first + step, stop)
                if own := self._numbered[first:last]:
                    yield from fixed_width(
                        _as_ids(as_arrow(np.arange(own.start, own.stop, own.step)))
                    )
                for batch in () if own else self._ids.read(first, last):
                    yield from fixed_width(_as_ids(batch.column(0)))

    def records(self, runtime: Runtime, others_only: bool) -> Records:
        left_out = {*self._chosen.values} if others_only else ()
        columns = [at for at in range(len(self._source.schema)) if at not in left_out]
        index = self._index_name, range(0) if others_only else self._numbered
        return batch_records(self._source, columns, index, runtime.memory.block_bytes)

    def _errors(self) -> AbstractContextManager[None]:
        return arrow_errors(self.name, self._source.facts["format"])

    def _rows(self, batches: Iterable[pa.RecordBatch], start: int) -> Rows:
        parts = []
        for batch in filter(len, batches):
            listed = self._chosen.listed
            parts.append(self._vectors(batch.column(0), start) if listed else self._columns(batch))
            start += len(batch)
        rows = joined(parts or [np.empty((0, self.shape[1]), self.dtype)])
        return SparseRows.of(rows) if self.is_sparse else np.require(rows, requirements="A")

    def _vectors(self, vectors: pa.Array, first_row: int) -> Rows:
        """A null or empty list is a missing vector."""
        if self.is_sparse:
            return self._sparse_vectors(vectors, first_row)
        (values, lengths), width = flattened(vectors, self.dtype), self.shape[1]
        self._check_lengths(lengths, first_row)
        if lengths.all():
            return values.reshape(-1, width)
        rows = np.full((len(vectors), width), np.nan, self.dtype)
        rows[lengths > 0] = values.reshape(-1, width)
        return rows

    def _sparse_vectors(self, vectors: pa.Array, first_row: int) -> SparseRows:
        *entries, lengths = spark_entries(vectors)
        self._check_lengths(lengths, first_row)
        shape = len(vectors), self.shape[1]
        return with_missing_rows(entries, np.flatnonzero(lengths == 0), shape)

    def _check_lengths(self, lengths: Array, first_row: int) -> None:
        width = self.shape[1]
        if len(wrong := np.flatnonzero((lengths != width) & (lengths > 0))):
            raise StreamkmError(
                f"{self.name}, row {first_row + wrong[0] + 1}: {self._names[0]!r} has "
                f"{lengths[wrong[0]]} numbers, but the first vector has {width}."
            )

    def _columns(self, batch: pa.RecordBatch) -> Array:
        columns, kind = batch.columns, pa.from_numpy_dtype(self.dtype)
        for at, column in enumerate(columns):
            if column.type != kind or column.null_count:
                values = pa.py_buffer(kinds.numbers_of(column, self.dtype))
                columns[at] = pa.Array.from_buffers(kind, len(batch), [None, values])
        return pa.RecordBatch.from_arrays(columns, [*self._names]).to_tensor().to_numpy()

    def _id_lengths(self, column: int) -> tuple[int, int]:
        """The longest, and the highest mean of a batch. Whole documents end the search early."""
        longest, mean = 1, 0
        is_whole = pa.types.is_integer(kind := self._source.schema.field(column).type)
        first = islice(
            self._source.scan([column], 64), int(self._source.rows > 1024 and not is_whole)
        )
        for batch in chain(first, self._source.scan([column], IDS_AT_ONCE if is_whole else 2048)):
            ids = batch.column(0)
            if is_whole and len(numbers := values_of(ids.drop_null(), kinds.numpy_type(kind))):
                ids = as_arrow(np.array([numbers.min(), numbers.max()]))
            lengths = values_of(pc.binary_length(_as_ids(ids)), np.int32)
            longest = max(longest, int(lengths.max(initial=0)))
            mean = max(mean, int(lengths.sum()) // max(len(lengths), 1))
            if longest > MAX_ID:
                break
        return longest, mean

    def _row_type(self, types: set[pa.DataType]) -> np.dtype[Any]:
        stored = (kinds.item_type(kind) or kind for kind in types)
        dtype = row_type(np.result_type(*map(kinds.numpy_type, stored)))
        needs_nan = dtype.kind != "f" and self._source.may_have_nulls(self._chosen.values)
        return np.dtype("float32") if needs_nan else dtype

    def _vector_width(self, kind: pa.DataType) -> int:
        if pa.types.is_fixed_size_list(kind) and kinds.is_number(kind.value_type):
            return kind.list_size
        for batch in self._source.scan(self._chosen.values, batch_rows=16):
            if (lengths := flattened(batch.column(0), np.dtype("float64"))[1]).any():
                return int(lengths[lengths > 0][0])
        raise StreamkmError(
            f"Every list in {self._names[0]!r} of {self.name} is empty. See --exclude."
        )


def _range_index(source: BatchSource, options: ReadOptions) -> tuple[str, range]:
    """pandas saves an index that counts up as a note, and not as a column."""
    for index in (source.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] and options.id_column in (None, index["name"]):
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == source.rows:
                return index["name"], numbers
    return "", range(0)


def _as_ids(array: pa.Array) -> pa.Array:
    strings = kinds.undictionaried(array).cast(pa.string())
    return strings.fill_null("") if strings.null_count else strings
