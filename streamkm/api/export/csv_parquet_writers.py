"""Writing batches of NumPy records as CSV or Parquet, one column for each field."""

from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamkm.core.arrays import Array
from streamkm.runtime.thread_pool import ThreadPool
from streamkm.storage.columns.arrow_values import as_arrow

# What a spreadsheet would run. Apostrophes in front count too, so that guarding can be undone.
_FORMULA = r"^'*(?:[ \n]*[=+\-@]|[\t\r])"
_NEGATIVE_NUMBER = r"^-[0-9]+$"


def write_csv(file: BinaryIO, dtype: np.dtype, batches: Iterable[Array], pool: ThreadPool) -> int:
    """Floats get the fewest digits that read back exactly. Returns how many cells were guarded."""

    def encode(records: Array) -> tuple[pa.Buffer, int]:
        batch, guarded = _as_batch(records), 0
        for at, column in enumerate(batch.columns):
            if pa.types.is_string(column.type):
                column, count = _guard(column)
                batch, guarded = batch.set_column(at, batch.field(at), column), guarded + count
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
        return text.getvalue(), guarded

    file.write(",".join(dtype.names or ()).encode() + b"\n")
    total = 0
    for text, guarded in pool.stream(encode, batches):
        file.write(text)
        total += guarded
    return total


def write_parquet(
    file: BinaryIO, dtype: np.dtype, batches: Iterable[Array], pool: ThreadPool, group_rows: int
) -> None:
    from pyarrow.parquet import ParquetWriter

    schema = _as_batch(np.empty(0, dtype)).schema
    repeating = [field.name for field in schema if field.type == pa.int32()]
    with ParquetWriter(file, schema, use_dictionary=repeating) as writer:
        for group in _regrouped(pool.stream(_as_batch, batches), group_rows):
            writer.write_table(pa.Table.from_batches(group))


def guard_names(names: Sequence[str]) -> list[str]:
    """Column names as `write_csv` would write them in cells."""
    return _guard(as_arrow(np.strings.encode(names, "utf-8")))[0].to_pylist()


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


def _as_batch(records: Array) -> pa.RecordBatch:
    names = list(records.dtype.names or ())
    return pa.record_batch([as_arrow(np.ascontiguousarray(records[name])) for name in names], names)
