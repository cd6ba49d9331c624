"""The one way of opening input, whatever its form."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from streamkm.base.arrays import MAX_COLUMNS, MAX_ROWS
from streamkm.base.errors import StreamkmError, naming
from streamkm.base.memory_plan import PER_SHARD
from streamkm.base.reading import Reading
from streamkm.base.runtime import Runtime
from streamkm.base.table import Table
from streamkm.base.wording import counted
from streamkm.storage import flat
from streamkm.storage.binary import BinaryTable
from streamkm.storage.byte_ranges import should_map
from streamkm.storage.containers import is_ours, open_group
from streamkm.storage.datasets import open_dataset
from streamkm.storage.frames import open_frame
from streamkm.storage.objects import files_behind, folder_of, is_instance, open_object
from streamkm.storage.shards import Shards, holds_shards, list_shards
from streamkm.storage.suffixes import STDIN, check_exists, is_workplace, unfinished
from streamkm.storage.zarr_group import is_zarr

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".loom", ".nc", ".nc4")
SIGNATURES = {b"\x93NUMPY": ".npy", b"\x89HDF\r\n": ".h5", b"PAR1\x15": ".parquet"}


def open_input(data: Any, reading: Reading, runtime: Runtime, spool: Callable[[], Path]) -> Table:
    """The rows in a file, in shards or in an object. Collective.

    `spool` gives a folder for text that can be read only once.
    """
    if paths := named_paths(data):
        table = _open_paths(paths, reading, runtime, spool)
    elif is_instance(data, "pandas", "DataFrame"):
        table = open_frame(data, reading)
    else:
        table = _selected(open_object(data, runtime.io), reading)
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
    paths: list[Path], reading: Reading, runtime: Runtime, spool: Callable[[], Path]
) -> Table:
    name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if paths[1:] else "")
    if len(paths) == 1 and not holds_shards(paths[0]) and not _is_blank(paths[0]):
        return _open_file(paths[0], reading, runtime, spool)
    # One rank looks, so that all agree even while somebody adds a file.
    files = runtime.comm.once(lambda: _labelled_files(paths))
    runtime.memory.require({counted(len(files), "shard"): 0}, working=len(files) * PER_SHARD)
    runtime.memory.take(len(files) * PER_SHARD)
    opened = [(label, _open_file(path, reading, runtime, spool)) for label, path in files]
    if shards := [(label, table) for label, table in opened if table.shape[0]]:
        return Shards(name, shards)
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
    with naming(path, "read"):
        return path != STDIN and path.is_file() and not path.stat().st_size


def _open_file(path: Path, reading: Reading, runtime: Runtime, spool: Callable[[], Path]) -> Table:
    kind = "" if path == STDIN else _kind(path)
    if table := _open_binary(path, kind, reading, runtime.io):
        return _selected(table, reading)
    if kind in (".parquet", ".pq"):
        from streamkm.storage.parquet import open_parquet

        return open_parquet(path, reading, runtime.memory)
    from streamkm.storage.text.table import open_text

    return open_text(path, reading, runtime, spool)


def _kind(path: Path) -> str:
    """The suffix that the file has, or should have by its first bytes. Empty for a pipe."""
    with naming(path, "read"):
        check_exists(path)
        workplace = next(filter(is_workplace, path.absolute().parents), None)
        if workplace and not is_ours(path):  # Our own containers say whether they are complete.
            raise unfinished(workplace.with_suffix(""))
        if path.is_dir():
            return ".zarr"
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            head = file.read(8)
    known = (kind for signature, kind in SIGNATURES.items() if head.startswith(signature))
    return next(known, path.suffix.lower())


def _open_binary(path: Path, kind: str, reading: Reading, io: str) -> BinaryTable | None:
    mapped = should_map(path, io)
    if reading.raw_type is not None or reading.raw_width is not None:
        if not path.is_file():
            raise StreamkmError(f"--raw-type needs an ordinary file, and {path} is none.")
        return flat.open_raw(path, mapped, reading)
    if kind == ".npy":
        return flat.open_npy(path, mapped)
    if kind in flat.VECS_TYPES:
        return flat.open_vecs(path, mapped)
    if kind in flat.BIN_TYPES:
        return flat.open_bin(path, mapped)
    if kind == ".npz":
        raise StreamkmError(f"{path} is an archive. Unzip it, and give the .npy file inside.")
    if kind == ".zarr" or kind in HDF5_SUFFIXES:
        return _open_in_group(path, reading.dataset, mapped)
    return None


def _open_in_group(path: Path, dataset: str | None, mapped: bool) -> BinaryTable:
    if path.is_dir() and is_zarr(path.parent) and is_ours(path.parent):
        path, dataset = path.parent, path.name  # Only the container knows the array's checksums.
    if group := open_group(path):
        return open_dataset(group, dataset, mapped)
    raise StreamkmError(
        f"{path} is neither a Zarr folder nor an HDF5 file. "
        "If it is classic netCDF, convert it with: nccopy -k netCDF-4"
    )


def _selected(table: BinaryTable, reading: Reading) -> Table:
    table.select(reading)
    return table
