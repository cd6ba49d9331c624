"""Writing batches of NumPy records as CSV or Parquet, one column for each field."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamkm.base.arrays import Array
from streamkm.base.workers import Workers

# What a spreadsheet would run. Apostrophes in front count too, so that guarding can be undone.
_FORMULA = r"^'*(?:[ \n]*[=+\-@]|[\t\r])"
_NEGATIVE_NUMBER = r"^-[0-9]+$"


def write_csv(file: BinaryIO, dtype: np.dtype, batches: Iterable[Array], workers: Workers) -> int:
    """Floats get the fewest digits that read back exactly. Returns how many cells were guarded."""

    def encode(records: Array) -> tuple[pa.Buffer, int]:
        batch, guarded = _as_arrow(records), 0
        for at, column in enumerate(batch.columns):
            if pa.types.is_string(column.type):
                column, count = _guard(column)
                batch, guarded = batch.set_column(at, batch.field(at), column), guarded + count
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
        return text.getvalue(), guarded

    file.write(",".join(dtype.names or ()).encode() + b"\n")
    total = 0
    for text, guarded in workers.stream(encode, batches):
        file.write(text)
        total += guarded
    return total


def write_parquet(
    file: BinaryIO, dtype: np.dtype, batches: Iterable[Array], workers: Workers, group_rows: int
) -> None:
    from pyarrow.parquet import ParquetWriter

    schema = _as_arrow(np.empty(0, dtype)).schema
    repeating = [field.name for field in schema if field.type == pa.int32()]
    with ParquetWriter(file, schema, use_dictionary=repeating) as writer:
        for group in _regrouped(workers.stream(_as_arrow, batches), group_rows):
            writer.write_table(pa.Table.from_batches(group))


def guard_names(names: Sequence[str]) -> list[str]:
    """Column names as `write_csv` would write them in cells."""
    return [
        "'" + name if re.match(_FORMULA, name) and not re.match(_NEGATIVE_NUMBER, name) else name
        for name in names
    ]


def _guard(texts: pa.Array) -> tuple[pa.Array, int]:
    """An apostrophe in front keeps a spreadsheet from taking text for a formula."""
    risky = pc.match_substring_regex(texts, _FORMULA)
    if not risky.true_count:
        return texts, 0
    risky = pc.and_not(risky, pc.match_substring_regex(texts, _NEGATIVE_NUMBER))
    return pc.if_else(risky, pc.binary_replace_slice(texts, 0, 0, "'"), texts), risky.true_count


def _regrouped(batches: Iterator[pa.RecordBatch], rows: int) -> Iterator[list[pa.RecordBatch]]:
    group: list[pa.RecordBatch] = []
    for batch in batches:
        group.append(batch)
        if sum(map(len, group)) >= rows:
            yield group
            group = []
    if group:
        yield group


def _as_arrow(records: Array) -> pa.RecordBatch:
    names = list(records.dtype.names or ())
    return pa.record_batch([_column(np.ascontiguousarray(records[name])) for name in names], names)


def _column(values: Array) -> pa.Array:
    """Bytes become text, and NaN null. `pa.array` would first import pandas, which is slow."""
    if values.dtype.kind == "S":
        lengths, width = np.strings.str_len(values), values.itemsize
        content = values.view(np.uint8).reshape(-1, width)[np.arange(width) < lengths[:, None]]
        offsets = np.concatenate([[0], lengths]).cumsum(dtype=np.int32)
        return pa.StringArray.from_buffers(len(values), *map(pa.py_buffer, (offsets, content)))
    valid = np.packbits(~np.isnan(values), bitorder="little")
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [*map(pa.py_buffer, (valid, values))])
