"""Tables that Python code hands over: pandas, Polars, Dask, `datasets`, and any Arrow stream."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamkm.core.read_options import ReadOptions
from streamkm.runtime.context import Runtime
from streamkm.storage.arrays.chunked import library_errors
from streamkm.storage.formats.arrow.arrow_table import open_batches
from streamkm.storage.formats.arrow.column_choice import HEAD_ROWS, UNNAMED_INDEX
from streamkm.storage.formats.arrow.column_types import item_type
from streamkm.storage.formats.arrow.ipc import copied
from streamkm.storage.formats.arrow.source import BatchSource, SlicedSource, in_memory
from streamkm.storage.formats.python_objects import is_instance
from streamkm.storage.table import Table

NAME = "the data frame"


def open_frame(
    data: Any, options: ReadOptions, runtime: Runtime, spool: Callable[[], Path]
) -> Table | None:
    """None for a single column of plain numbers, which is an array."""
    source: BatchSource
    with library_errors(NAME):
        is_series = any(is_instance(data, module, "Series") for module in ("pandas", "polars"))
        is_column = is_series or isinstance(data, pa.Array | pa.ChunkedArray)
        if is_column and (data := _column_of_vectors(data)) is None:
            return None
        if is_instance(data, "pandas", "DataFrame"):
            source = _from_pandas(data)
        elif is_instance(data, "datasets", "Dataset"):
            source = _from_datasets(data)
        elif isinstance(data, pa.Table | pa.RecordBatch) or is_instance(
            data, "polars", "DataFrame"
        ):
            source = in_memory(NAME, pa.table(data))
        else:
            source = copied(NAME, lambda: _batches_of(data), runtime, spool())
    return open_batches(source, options, runtime.comm)


def _column_of_vectors(column: Any) -> Any:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return None if item_type(column.type) is None else pa.table({"vectors": column})
    is_plain = np.ndim(first := next(iter(column), 0)) == 0 and not isinstance(first, str)
    return None if is_plain else column.to_frame()


def _batches_of(data: Any) -> Iterable[pa.Table]:
    if is_instance(data, "dask.dataframe", "DataFrame"):
        named = data.index.name is not None
        parts = (part.compute() for part in data.partitions)
        return (pa.Table.from_pandas(part, preserve_index=named) for part in parts if len(part))
    if is_instance(data, "polars", "LazyFrame"):
        return map(pa.table, data.collect_batches())
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        return data.to_batches()
    return pa.RecordBatchReader.from_stream(data)


def _from_datasets(dataset: Any) -> SlicedSource:
    """Its table alone would still hold the rows that `select` or `filter` took out."""
    rows = dataset.with_format("arrow")
    return SlicedSource(NAME, rows[:0].schema, len(rows), lambda at, a, b: rows[a:b].select(at))


def _from_pandas(frame: Any) -> SlicedSource:
    """Converted a block at a time, since the whole may be a copy."""
    names, columns = [*map(str, frame.columns)], [column for _, column in frame.items()]
    index, marked = frame.index, []
    if (
        index.name
        or index.dtype.kind not in "iu"
        or not np.array_equal(index, np.arange(len(index)))
    ):
        marked = [str(index.name or f"{UNNAMED_INDEX}0__")]
        columns.append(index.to_flat_index())
    converters = [_converter(column, at >= len(names)) for at, column in enumerate(columns)]
    fields = zip(names + marked, (convert(0, 0).type for convert in converters), strict=True)
    schema = pa.schema(fields, {"pandas": json.dumps({"index_columns": marked})})

    def slice_of(wanted: list[int], start: int, stop: int) -> pa.Table:
        return pa.table([converters[at](start, stop) for at in wanted], [*map(str, wanted)])

    return SlicedSource(NAME, schema, len(frame), slice_of)


def _converter(column: Any, is_index: bool) -> Callable[[int, int], pa.Array]:
    """What Arrow has no type for becomes text."""
    dtype, values = column.dtype, column.array
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        numbers = column.to_numpy()
        native = np.dtype("float64") if dtype.itemsize > 8 else dtype.newbyteorder("=")
        return lambda start, stop: pa.array(numbers[start:stop].astype(native, copy=False))
    if hasattr(dtype, "fill_value"):  # Sparse.
        return lambda start, stop: pa.array(np.asarray(values[start:stop]))
    with suppress(pa.ArrowException, TypeError, OverflowError):
        if not is_index:
            kind = _widened(
                pa.array(values[~values.isna()][:HEAD_ROWS], from_pandas=True).type, dtype
            )
            return lambda start, stop: pa.array(values[start:stop], kind, from_pandas=True)
    head = [] if is_index else column.dropna().iloc[:HEAD_ROWS].tolist()
    if 2 * sum(isinstance(cell, Real) for cell in head) > len(head):  # With words for "missing".
        return lambda start, stop: pa.array(
            [cell if isinstance(cell, Real) else None for cell in values[start:stop]], pa.float64()
        )
    if dtype == "str":
        return lambda start, stop: pa.array(values[start:stop], pa.large_string())
    return lambda start, stop: pa.array([*map(str, values[start:stop])], pa.large_string())


def _widened(kind: pa.DataType, dtype: Any) -> pa.DataType | None:
    """Among Python's objects, the first rows do not show how long a number can be."""
    if dtype != np.dtype(object):
        return None
    if pa.types.is_decimal(kind):
        return pa.decimal256(76, 38)
    if pa.types.is_list(kind):
        whole = pa.types.is_int64(kind.value_type)
        return pa.large_list(pa.float64() if whole else _widened(kind.value_type, dtype))
    return kind
