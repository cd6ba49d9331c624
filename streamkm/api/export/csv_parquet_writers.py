"""Writing Arrow's tables as CSV, as Parquet, or as a folder of Parquet files for each cluster."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from streamkm.core.byte_sizes import MIB
from streamkm.core.errors import StreamkmError
from streamkm.jobs.cluster_sort import Batch, regrouped
from streamkm.runtime.thread_pool import ThreadPool
from streamkm.storage.columns.arrow_values import as_arrow, column_of
from streamkm.storage.files.atomic_writes import building
from streamkm.storage.formats.arrow import column_types as kinds

LARGEST_ROW_GROUP = 64 * MIB
_PARTITION_FILE = re.compile(r"cluster=-?\d+(/part-\d{7}\.parquet)?")
# What a spreadsheet would run. Apostrophes in front count too, so that guarding can be undone.
_FORMULA = r"^'*(?:[ \n]*[=+\-@]|[\t\r])"
_NEGATIVE_NUMBER = r"^-[0-9]+$"


def write_csv(
    file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table], pool: ThreadPool
) -> int:
    """Floats get the fewest digits that read back exactly. Returns how many cells were guarded."""

    def encode(table: pa.Table) -> tuple[pa.Buffer, int]:
        text, guarded = pa.BufferOutputStream(), 0
        for batch in table.to_batches():
            cells = [*map(_as_cells, schema.names, batch.columns)]
            guarded += sum(count for _, count in cells)
            plain = pa.table([column for column, _ in cells], schema.names)
            pyarrow.csv.write_csv(plain, text, pyarrow.csv.WriteOptions(include_header=False))
        return text.getvalue(), guarded

    header = io.StringIO()
    csv.writer(header).writerow(guard_names(schema.names))
    file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    total = 0
    for text, guarded in pool.stream(encode, filter(len, tables)):
        file.write(text)
        total += guarded
    return total


def write_parquet(
    file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table], group_bytes: int = 0
) -> None:
    with pq.ParquetWriter(file, schema, use_dictionary=_repeating(schema)) as writer:
        for table in regrouped(tables, min(group_bytes, LARGEST_ROW_GROUP)):
            writer.write_table(table)


def write_partitions(path: Path, batches: Iterable[Batch], label: str, pool: ThreadPool) -> None:
    """As in Hive, the column `cluster` is in the folders' names, and not in the files."""

    def write(numbered: tuple[int, Batch]) -> None:
        number, batch = numbered
        labels = column_of(table := batch(), label, np.int32)
        table = table.drop_columns(label) if label == "cluster" else table
        repeating = _repeating(table.schema)
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(labels)) + 1, len(labels)]):
            (own := folder / f"cluster={labels[start]}").mkdir(exist_ok=True)
            with (
                pa.OSFile(str(own / f"part-{number:07}.parquet"), "wb") as file,
                pq.ParquetWriter(file, table.schema, use_dictionary=repeating) as writer,
            ):
                writer.write_table(table[start:stop])

    with building(path) as folder:
        folder.mkdir()
        for _ in pool.stream(write, enumerate(batches)):
            pass


def holds_only_partitions(folder: Path) -> bool:
    paths = (str(path.relative_to(folder)) for path in folder.rglob("*"))
    return folder.is_dir() and all(map(_PARTITION_FILE.fullmatch, paths))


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


def _as_cells(name: str, column: pa.Array) -> tuple[pa.Array, int]:
    """A vector becomes [1,2,3], which streamkm reads back."""
    column = kinds.undictionaried(getattr(column, "storage", column))
    if kinds.is_list(kind := column.type) and kinds.is_number(kind.value_type):
        comma, opening, closing = as_arrow(np.array([b",", b"[", b"]"]))
        numbers = pc.binary_join(column.cast(pa.list_(pa.string())), comma)
        return pc.binary_join_element_wise(opening, closing, numbers), 0
    if pa.types.is_nested(kind) or "binary" in str(kind):
        raise StreamkmError(f"CSV cannot hold the column {name!r}, of {kind}. Write .parquet.")
    return _guard(column) if kinds.is_text(kind) else (column, 0)


def _repeating(schema: pa.Schema) -> list[str]:
    """Building a dictionary of fractions or vectors costs much, and then gains nothing."""
    return [
        field.name
        for field in schema
        if not (pa.types.is_floating(field.type) or pa.types.is_nested(field.type))
        and field.name not in ("id", "row")
    ]
