"""Parquet: rows from one list column of vectors, or from numeric columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkm.core.arrays import Array, row_type
from streamkm.core.errors import StreamkmError, file_errors
from streamkm.core.read_options import ReadOptions, pick_columns
from streamkm.runtime.memory_plan import MemoryPlan
from streamkm.storage.arrays.fingerprints import fingerprint_bytes, fingerprint_files
from streamkm.storage.columns.arrow_values import fixed_width, values_of
from streamkm.storage.columns.roles import MAX_ID, checked_id_width, interned
from streamkm.storage.columns.typed_columns import HEAD_ROWS, select_columns
from streamkm.storage.formats.parquet.column_types import columns_of, item_type, numpy_type
from streamkm.storage.formats.parquet.row_groups import ColumnReader, RowGroups, footer_bytes
from streamkm.storage.table import Table


def open_parquet(path: Path, options: ReadOptions, memory: MemoryPlan) -> Table:
    with _read_options(path):
        memory.require({f"the metadata of {path}": 0}, working=(footer := footer_bytes(path)))
        table = ParquetTable(path, options, memory.decoded_bytes)
    table.read_bytes += footer
    return table


class ParquetTable(Table):
    decoded = True

    def __init__(self, path: Path, options: ReadOptions, whole_bytes: int) -> None:
        self.name, self._groups = str(path), RowGroups(path, whole_bytes)
        self._path = path.absolute()
        self._identity = fingerprint_files([path]) | {"reading": options.given()}
        columns = columns_of(self.name, self._groups.schema)
        self._layout = layout = select_columns(self.name, columns, self._head, options)
        self._names = interned(tuple(columns[at].name for at in layout.values))
        self.dtype = self._row_type()
        self._width = self._vector_width() if layout.listed else len(self._names)
        self.shape = (self._groups.rows, self._width)
        self.column_names = None if layout.listed else self._names
        row_bytes = self._width * self.dtype.itemsize
        self._values = ColumnReader(self._groups, self._names, row_bytes)
        self.segment_starts, self.read_bytes = (
            self._values.segment_starts(),
            self._values.read_bytes(),
        )
        self._picked = None  # Of a vector's numbers.
        if layout.within is not None and self._width:
            self._picked = interned(tuple(pick_columns(layout.within, self._width)))
            self.shape = (self._groups.rows, len(self._picked))
        self.facts = facts = {"format": "Parquet"} | layout.facts
        if layout.ids is not None:
            named = columns[layout.ids].name
            longest, mean = self._id_lengths(named)
            self.id_width = checked_id_width(longest, options, facts)
            self._ids = ColumnReader(self._groups, [named], max(row_bytes, mean + 8))
            if self.id_width:
                self.read_bytes = max(self.read_bytes, self._ids.read_bytes())

    def identity(self) -> dict[str, Any]:
        return self._identity

    def files(self) -> list[Path]:
        return [self._path]

    def content(self, share: float) -> int:
        return fingerprint_bytes(self.files(), share)

    def read(self, start: int, stop: int) -> Array:
        parts = []
        with _read_options(self.name):
            for batch in self._values.read(start, stop):
                parts.append(
                    self._vectors(batch.column(0), start)
                    if self._layout.listed
                    else self._columns(batch)
                )
                start += len(batch)
        rows = (
            parts[0]
            if len(parts) == 1
            else np.concatenate([np.empty((0, self._width), self.dtype), *parts])
        )
        return rows if self._picked is None else rows.take(self._picked, axis=1)

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        with _read_options(self.name):
            for batch in self._ids.read(start, stop):
                yield from fixed_width(_as_ids(batch.column(0)))

    def _id_lengths(self, name: str) -> tuple[int, int]:
        """The longest, and the highest mean of a batch. Whole documents end the search early."""
        longest, mean = 1, 0
        first = islice(self._groups.scan([name], 64), int(self._groups.rows > 1024))
        for batch in chain(first, self._groups.scan([name], 2048)):
            lengths = values_of(pc.binary_length(_as_ids(batch.column(0))), np.int32)
            longest = max(longest, int(lengths.max(initial=0)))
            mean = max(mean, int(lengths.sum()) // max(len(lengths), 1))
            if longest > MAX_ID:
                break
        return longest, mean

    def _vectors(self, vectors: pa.Array, first_row: int) -> Array:
        """A null or empty list is a missing vector."""
        lengths = _lengths(vectors)
        if len(wrong := np.flatnonzero((lengths != self._width) & (lengths > 0))):
            raise StreamkmError(
                f"{self.name}, row {first_row + wrong[0] + 1}: {self._names[0]!r} has "
                f"{lengths[wrong[0]]} numbers, but the first vector has {self._width}."
            )
        values = self._numbers(vectors.flatten()).reshape(-1, self._width)
        if len(values) == len(vectors):
            return values
        rows = np.full((len(vectors), self._width), np.nan, self.dtype)
        rows[lengths > 0] = values
        return rows

    def _columns(self, batch: pa.RecordBatch) -> Array:
        columns = batch.select([*self._names]).columns
        kind = pa.from_numpy_dtype(self.dtype)
        if any(column.type != kind or column.null_count for column in columns):
            columns = [
                pa.Array.from_buffers(kind, len(batch), [None, pa.py_buffer(self._numbers(column))])
                for column in columns
            ]
        return pa.RecordBatch.from_arrays(columns, [*self._names]).to_tensor().to_numpy()

    def _numbers(self, array: pa.Array) -> Array:
        if array.type != (kind := pa.from_numpy_dtype(self.dtype)):
            array = array.cast(kind, safe=False)
        values = values_of(array, self.dtype)
        return np.where(_is_null(array), np.nan, values) if array.null_count else values

    def _head(self, columns: list[int]) -> list[Array]:
        names = self._groups.schema.names
        head = next(self._groups.scan([names[at] for at in columns], HEAD_ROWS), None)
        return [np.array(head[names[at]].to_pylist() if head else [], float) for at in columns]

    def _row_type(self) -> np.dtype[Any]:
        schema = self._groups.schema
        stored = {item_type(schema.field(name).type) for name in self._names}
        dtype = row_type(np.result_type(*map(numpy_type, stored)))
        needs_nan = dtype.kind != "f" and self._groups.may_have_nulls(self._names)
        return np.dtype("float32") if needs_nan else dtype

    def _vector_width(self) -> int:
        name = self._names[0]
        if pa.types.is_fixed_size_list(kind := self._groups.schema.field(name).type):
            return kind.list_size
        for batch in self._groups.scan([name], batch_rows=64):
            if (lengths := _lengths(batch.column(0))).any():
                return int(lengths[lengths > 0][0])
        if self._groups.rows:
            raise StreamkmError(f"Every list in {name!r} of {self.name} is empty.")
        return 0


@contextmanager
def _read_options(name: Path | str) -> Iterator[None]:
    with file_errors(name, "read"):
        try:
            yield
        except pa.ArrowException as error:
            cause = str(error).splitlines()[0].rstrip(".")
            raise StreamkmError(f"Cannot read {name} as Parquet: {cause}.") from error


def _is_null(array: pa.Array) -> Array:
    return values_of(array.is_null().cast(pa.uint8()), bool)


def _lengths(vectors: pa.Array) -> Array:
    lengths = values_of(pc.list_value_length(vectors).cast(pa.int64()), np.int64)
    return np.where(_is_null(vectors), 0, lengths) if vectors.null_count else lengths


def _as_ids(array: pa.Array) -> pa.Array:
    strings = array.cast(pa.string())
    return strings.fill_null("") if strings.null_count else strings
