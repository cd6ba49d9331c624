"""An input's own rows: all its columns in their own types, not only the clustered ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamkm.core.sparse_rows import SparseRows
from streamkm.runtime.context import Runtime
from streamkm.storage.columns.arrow_values import as_arrow, whole_numbers
from streamkm.storage.columns.names import distinct
from streamkm.storage.table import Table


@dataclass(frozen=True)
class Records:
    schema: pa.Schema
    read: Callable[[int, int], pa.Table]  # Rows within one segment, from any thread.
    segment_starts: Sequence[int]
    row_bytes: int  # Roughly, in memory.

    def segments(self, count: int) -> list[range]:
        """Of the first `count` rows. The input may have more, such as a row of totals."""
        starts = (start for start in self.segment_starts if start < count)
        return [range(*pair) for pair in pairwise(dict.fromkeys([0, *starts, count]))]


def records_of(table: Table, runtime: Runtime, others_only: bool = False) -> Records:
    """Not collective."""
    return table.records(runtime, others_only) or _of_array(table, runtime, others_only)


def _of_array(table: Table, runtime: Runtime, others_only: bool) -> Records:
    """The ids, and then the named columns or else one column of vectors."""
    has_ids, count = bool(table.id_width) and not others_only, table.shape[0]
    is_named = table.column_names and not table.is_sparse
    names = [] if others_only else [*(table.column_names or ())] if is_named else ["vector"]
    names = distinct(["id"] * has_ids + names)

    def read(start: int, stop: int) -> pa.Table:
        columns = []
        if has_ids:
            ids = pa.concat_arrays([as_arrow(part.copy()) for part in table.read_ids(start, stop)])
            is_text = table.id_type in (None, "string")
            columns.append(ids if is_text else whole_numbers(ids, table.id_type or ""))
        if table.is_sparse and not others_only:
            columns.append(_as_spark_vectors(table.read(start, stop)))
        elif is_named and not others_only:
            columns += map(as_arrow, table.read(start, stop).T)
        elif not others_only:
            values = (rows := table.read(start, stop)).ravel()
            numbers = as_arrow(values, np.ones(1, bool))
            columns.append(pa.FixedSizeListArray.from_arrays(numbers, rows.shape[1]))
        return pa.table(columns, names)

    row_bytes = table.row_bytes + table.id_width
    segments = table.segments(range(count), runtime.memory.block_bytes // row_bytes + 1)
    return Records(read(0, 1).schema, read, [rows.start for rows in segments], row_bytes)


def _as_spark_vectors(rows: SparseRows) -> pa.Array:
    starts, values = as_arrow(rows.starts.astype(np.int32)), rows.values.astype(np.float64)
    lists = (as_arrow(items, np.ones(1, bool)) for items in (rows.columns, values))
    kinds, sizes = np.zeros(len(rows), np.int8), np.full(len(rows), rows.width, np.int32)
    fields = as_arrow(kinds), as_arrow(sizes), *(pa.ListArray.from_arrays(starts, x) for x in lists)
    return pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])
