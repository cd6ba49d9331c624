"""The one way of opening input, whatever its form."""

import os
from collections.abc import Callable, Sized
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import MAX_COLUMNS, MAX_ROWS, MAX_SPARSE_COLUMNS
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import counted, listed
from streamkm.core.read_options import ReadOptions
from streamkm.runtime.comm import Comm
from streamkm.runtime.context import Runtime
from streamkm.storage.columns.bookkeeping import without_counters, without_totals
from streamkm.storage.columns.roles import USING
from streamkm.storage.files.paths import STDIN
from streamkm.storage.formats.folders import holds_shards
from streamkm.storage.formats.group_members import open_members
from streamkm.storage.formats.python_objects import (
    files_behind,
    folder_of,
    is_frame,
    is_instance,
    is_list_of_shards,
    is_scipy_sparse,
    is_sparse_frame,
    open_object,
)
from streamkm.storage.formats.xarray_objects import XarrayGroup
from streamkm.storage.local_rows import LocalRows
from streamkm.storage.open_file import Opener
from streamkm.storage.open_shards import is_blank, join, open_files, with_shared_indices
from streamkm.storage.table import Table
from streamkm.storage.table_views import as_dense, with_chosen_columns

HEAD_ROWS, HEAD_VALUES = 256, 1 << 24
NARROWEST, DENSEST = 32, 1 / 3  # Of the rows that stay sparse.


def open_input(
    data: Any, options: ReadOptions, runtime: Runtime, spool: Callable[[], Path]
) -> Table:
    """The rows in a file, in shards or in an object. Collective.

    `spool` gives a folder for copies of what can be read only once.
    """
    table = _open(data, options, Opener(runtime, spool))
    _check_size(table)
    has_facts, first_shard = bool(table.facts), getattr(table, "first_shard", table)
    table = without_totals(table, runtime.comm)
    if table.has_header and options.choice_among(table.shape[1], table.column_names) is None:
        table = without_counters(table, first_shard, runtime.comm)
    table.facts = {**table.facts, USING: _what_is_used(table)} if has_facts else table.facts
    return _dense_if_quicker(table, runtime.comm)


def open_local(data: Any, options: ReadOptions, runtime: Runtime) -> Table:
    """Each rank passes rows that it holds in memory, or None. Collective."""
    if named_paths(data):
        raise StreamkmError(
            "With local=True, pass rows that are in memory. Give files to all ranks."
        )

    def no_spool() -> Path:
        raise StreamkmError("With local=True, pass an array or a whole frame, and not a stream.")

    comm, alone = runtime.comm, Opener(runtime, no_spool).alone()
    lacks_rows = (
        not data.shape[0] if is_scipy_sparse(data) else isinstance(data, Sized) and not len(data)
    )
    is_empty = data is None or lacks_rows
    part = None if is_empty else _open(data, options, alone)
    names = None
    if part and part.has_header and options.choice_among(part.shape[1], part.column_names) is None:
        names = without_counters(part, part, alone.runtime.comm).column_names
    # As among shards, the first part decides what counts up.
    names = next(
        (found for has_rows, found in comm.allgather((bool(part), names)) if has_rows), None
    )
    if part and names and {*names} < {*(part.column_names or ())}:
        part = with_chosen_columns(part, ReadOptions(columns=names))
    _check_size(table := LocalRows(part, comm))
    return _dense_if_quicker(table, comm)


def _dense_if_quicker(table: Table, comm: Comm) -> Table:
    """By the first rows' values alone, so that every sparse format gives one answer."""
    (count, width), own = table.shape, table.owned
    if not table.is_sparse or width > MAX_COLUMNS:
        return table
    head = range(min(count, HEAD_ROWS, HEAD_VALUES // width))
    rows = head[: len(head) * (comm.rank == 0)] if own is None else head[own.start : own.stop]
    held = np.count_nonzero(table.read(rows.start, rows.stop).values) if rows else 0
    is_full = sum(comm.allgather(held)) > DENSEST * width * len(head)
    return as_dense(table) if is_full or width < NARROWEST else table


def _open(data: Any, options: ReadOptions, opener: Opener) -> Table:
    if paths := named_paths(data):
        is_one = len(paths) == 1 and not holds_shards(paths[0]) and not is_blank(paths[0])
        if not is_one:
            return open_files(paths, options, opener)
        return with_shared_indices([opener.file(paths[0], options)], options)[0]
    if is_list_of_shards(data):
        labels = [*map(str, range(len(data)))]

        def open_all(reading: ReadOptions) -> list[Table]:
            return [
                without_totals(_open(item, reading, opener), opener.runtime.comm) for item in data
            ]

        return join("the list", labels, open_all, options, None)
    if any(is_instance(data, "xarray", name) for name in ("DataArray", "Dataset")):
        return open_members(XarrayGroup(data), options, False, opener.segment_bytes, opener.sorter)
    if is_frame(data) and not is_sparse_frame(data):
        from streamkm.storage.formats.arrow.frames import open_frame

        if table := open_frame(data, options, opener.runtime, opener.spool):
            return table
    return open_object(data, opener.runtime.io).select(options, opener.segment_bytes)


def _what_is_used(table: Table) -> str:
    facts, names = table.facts, table.column_names
    text = counted(table.shape[1], "column") + (f" ({listed(names)})" if names else "")
    if "features" in facts:
        text += f" along {facts['features']}" * (facts["features"] != "none")
    for key, words in {
        "vectors": "the vectors in",
        "dataset": "the array",
        "bands": "the bands",
    }.items():
        if key in facts:
            text = f"{words} {facts[key]}, with {text}"
    if table.grid:
        text += f", for each of {' × '.join(map('{:,}'.format, table.grid.shape))} cells"
    return text


def _check_size(table: Table) -> None:
    rows, width = table.shape
    if not rows or not width:
        raise StreamkmError(f"There is nothing in {table.name}: {rows} rows of {width} columns.")
    if rows > MAX_ROWS:
        raise StreamkmError(
            f"There are {rows:,} rows in {table.name}, and the limit is {MAX_ROWS:,}."
        )
    if width > (widest := MAX_SPARSE_COLUMNS if table.is_sparse else MAX_COLUMNS):
        raise StreamkmError(
            f"There are {width:,} columns in {table.name}, and the limit is {widest:,}. "
            "Are rows and columns the wrong way round?"
        )


def input_paths(data: Any) -> list[Path]:
    """The files or folders that `data` names, or is known to read from."""
    return [path for path in named_paths(data) if path != STDIN] or files_behind(data)


def named_paths(data: Any) -> list[Path]:
    items = data if isinstance(data, list | tuple) else [folder_of(data) or data]
    named = all(isinstance(item, str | os.PathLike) for item in items)
    return [Path(item) for item in items] if named else []
