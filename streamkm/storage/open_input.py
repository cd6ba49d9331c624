"""The one way of opening input, whatever its form."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from streamkm.core.arrays import MAX_COLUMNS, MAX_ROWS
from streamkm.core.errors import StreamkmError, file_errors
from streamkm.core.messages import counted
from streamkm.core.read_options import ReadOptions
from streamkm.runtime.context import Runtime
from streamkm.runtime.memory_plan import PER_SHARD
from streamkm.storage.arrays.array_table import ArrayTable
from streamkm.storage.container.manifest import MANIFEST
from streamkm.storage.container.reader import is_container, open_group
from streamkm.storage.container.store_table import open_store
from streamkm.storage.files.byte_ranges import should_map
from streamkm.storage.files.paths import STDIN, check_exists, is_staging_folder, unfinished
from streamkm.storage.formats import flat_binary as flat
from streamkm.storage.formats.array_group import open_member
from streamkm.storage.formats.dataframe import open_frame
from streamkm.storage.formats.python_objects import (
    files_behind,
    folder_of,
    is_instance,
    open_object,
)
from streamkm.storage.formats.shards import ShardedTable, holds_shards, list_shards
from streamkm.storage.formats.zarr_folder import is_zarr
from streamkm.storage.table import Table

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".loom", ".nc", ".nc4")
SIGNATURES = {b"\x93NUMPY": ".npy", b"\x89HDF\r\n": ".h5", b"PAR1\x15": ".parquet"}


def open_input(
    data: Any, options: ReadOptions, runtime: Runtime, spool: Callable[[], Path]
) -> Table:
    """The rows in a file, in shards or in an object. Collective.

    `spool` gives a folder for text that can be read only once.
    """
    if paths := named_paths(data):
        table = _open_paths(paths, options, runtime, spool)
    elif is_instance(data, "pandas", "DataFrame"):
        table = open_frame(data, options)
    else:
        table = _selected(open_object(data, runtime.io), options)
    rows, width = table.shape
    if not rows or not width:
        raise StreamkmError(f"There is nothing in {table.name}: {rows} rows of {width} columns.")
    if rows > MAX_ROWS:
        raise StreamkmError(
            f"There are {rows:,} rows in {table.name}, and the limit is {MAX_ROWS:,}."
        )
    if width > MAX_COLUMNS:
        raise StreamkmError(
            f"There are {width:,} columns in {table.name}, and the limit is {MAX_COLUMNS:,}. "
            "Are rows and columns the wrong way round?"
        )
    return table


def input_paths(data: Any) -> list[Path]:
    """The files or folders that `data` names, or is known to read from."""
    return [path for path in named_paths(data) if path != STDIN] or files_behind(data)


def named_paths(data: Any) -> list[Path]:
    items = data if isinstance(data, list | tuple) else [folder_of(data) or data]
    named = all(isinstance(item, str | os.PathLike) for item in items)
    return [Path(item) for item in items] if named else []


def _open_paths(
    paths: list[Path], options: ReadOptions, runtime: Runtime, spool: Callable[[], Path]
) -> Table:
    name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if paths[1:] else "")
    if len(paths) == 1 and not holds_shards(paths[0]) and not _is_blank(paths[0]):
        return _open_file(paths[0], options, runtime, spool)
    # One rank looks, so that all agree even while somebody adds a file.
    files = runtime.comm.on_root(lambda: _labelled_files(paths))
    runtime.memory.require({counted(len(files), "shard"): 0}, working=len(files) * PER_SHARD)
    runtime.memory.take(len(files) * PER_SHARD)
    opened = [(label, _open_file(path, options, runtime, spool)) for label, path in files]
    if shards := [(label, table) for label, table in opened if table.shape[0]]:
        return ShardedTable(name, shards)
    raise StreamkmError(f"There are no rows in {name}.")


def _labelled_files(paths: list[Path]) -> list[tuple[str, Path]]:
    files = []
    for path in paths:
        if holds_shards(path):
            files += [(str(shard.relative_to(path)), shard) for shard in list_shards(path)]
        else:
            files.append((path.name, path))
    return [(label, path) for label, path in files if not _is_blank(path)]


def _is_blank(path: Path) -> bool:
    with file_errors(path, "read"):
        return path != STDIN and path.is_file() and not path.stat().st_size


def _open_file(
    path: Path, options: ReadOptions, runtime: Runtime, spool: Callable[[], Path]
) -> Table:
    kind = "" if path == STDIN else _kind(path)
    if table := _open_binary(path, kind, options, runtime.io):
        return _selected(table, options)
    if kind in (".parquet", ".pq"):
        from streamkm.storage.formats.parquet.parquet_table import open_parquet

        return open_parquet(path, options, runtime.memory)
    from streamkm.storage.formats.text.text_table import open_text

    return open_text(path, options, runtime, spool)


def _kind(path: Path) -> str:
    """The suffix that the file has, or should have by its first bytes. Empty for a pipe."""
    with file_errors(path, "read"):
        check_exists(path)
        target = next(filter(is_staging_folder, path.absolute().parents), None)
        if target and not is_container(path):  # Our own containers say whether they are complete.
            raise unfinished(target.with_suffix(""))
        if path.is_dir():
            return ".zarr"
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            head = file.read(8)
    known = (kind for signature, kind in SIGNATURES.items() if head.startswith(signature))
    return next(known, path.suffix.lower())


def _open_binary(path: Path, kind: str, options: ReadOptions, io: str) -> ArrayTable | None:
    mapped = should_map(path, io)
    if options.raw_type is not None or options.raw_width is not None:
        if not path.is_file():
            raise StreamkmError(f"--raw-type needs an ordinary file, and {path} is none.")
        return flat.open_raw(path, mapped, options)
    if kind == ".npy":
        return flat.open_npy(path, mapped)
    if kind in flat.VECS_TYPES:
        return flat.open_vecs(path, mapped)
    if kind in flat.BIN_TYPES:
        return flat.open_bin(path, mapped)
    if kind == ".npz":
        raise StreamkmError(f"{path} is an archive. Unzip it, and give the .npy file inside.")
    if kind == ".zarr" or kind in HDF5_SUFFIXES:
        return _open_in_group(path, options.dataset, mapped)
    return None


def _open_in_group(path: Path, dataset: str | None, mapped: bool) -> ArrayTable:
    if path.is_dir() and is_zarr(path.parent) and is_container(path.parent):
        path, dataset = path.parent, path.name  # Only the container knows the array's checksums.
    if group := open_group(path):
        return (open_store if MANIFEST in group.attributes else open_member)(group, dataset, mapped)
    raise StreamkmError(
        f"{path} is neither a Zarr folder nor an HDF5 file. "
        "If it is classic netCDF, convert it with: nccopy -k netCDF-4"
    )


def _selected(table: ArrayTable, options: ReadOptions) -> Table:
    table.select(options)
    return table
