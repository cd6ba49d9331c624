"""Several files or arrays as one table: end to end as shards, or side by side as bands."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from streamkm.core.errors import StreamkmError, file_errors
from streamkm.core.messages import counted, listed
from streamkm.core.read_options import ReadOptions, listed_items
from streamkm.runtime.memory_plan import PER_SHARD
from streamkm.storage.columns.bookkeeping import without_totals
from streamkm.storage.files.paths import STDIN
from streamkm.storage.formats.deferred import DeferredTable, description
from streamkm.storage.formats.flat_binary import BIN_TYPES, VECS_TYPES
from streamkm.storage.formats.folders import Listing, check_not_parallel, list_shards
from streamkm.storage.formats.shards import ShardedTable
from streamkm.storage.grid import Grid
from streamkm.storage.open_file import HDF5_SUFFIXES, RASTER_SUFFIXES, Opener
from streamkm.storage.table import Table
from streamkm.storage.table_views import SideBySide, with_chosen_columns

FILE_AXIS = "file"  # In --features, it makes the files bands.
MANY_VECTORS, LONGEST_VECTOR = 16, 1 << 14
MOST_BANDS = 1000
# Those that one rank can open without the others.
IN_PLACE = {".npy", ".parquet", ".pq", ".zarr", ".safetensors", *HDF5_SUFFIXES, *RASTER_SUFFIXES}
IN_PLACE |= {*VECS_TYPES, *BIN_TYPES}

OpenAll = Callable[[ReadOptions], list[Table]]


def open_files(paths: Sequence[Path], options: ReadOptions, opener: Opener) -> Table:
    name = str(paths[0]) + (f" and {len(paths) - 1:,} more" if paths[1:] else "")
    runtime = opener.runtime
    # One rank looks, so that all agree even while somebody adds a file.
    listing = runtime.comm.on_root(lambda: _without_blanks(list_shards(paths)))
    if not listing.shards:
        aside = f", only {listed(listing.side_files, 3)}, which are read only if given by name"
        raise StreamkmError(f"There are no rows in {name}{aside * bool(listing.side_files)}.")
    labels, files = zip(*listing.shards, strict=True)
    runtime.memory.require({counted(len(files), "shard"): 0}, working=len(files) * PER_SHARD)
    runtime.memory.take(len(files) * PER_SHARD)
    if len(paths) == 1:
        check_not_parallel(paths[0], labels, [file.suffix for file in files])

    def open_all(reading: ReadOptions) -> list[Table]:
        if runtime.comm.size > 1 and all(file.suffix.lower() in IN_PLACE for file in files):
            return _open_in_shares(files, reading, opener)
        return [_open_shard(opener, file, reading) for file in files]

    are_rasters = all(file.suffix.lower() in RASTER_SUFFIXES for file in files)
    may_be_bands = options.features is None and 1 < len(files) <= MOST_BANDS and are_rasters
    if may_be_bands and _are_bands(name, open_all(ReadOptions())):
        options = replace(options, features=(FILE_AXIS, "band"))
    table = join(name, labels, open_all, options, paths[0] if len(paths) == 1 else None)
    table.facts = listing.facts(dict(table.facts))
    return table


def join(
    name: str, labels: Sequence[str], open_all: OpenAll, options: ReadOptions, folder: Path | None
) -> Table:
    features = options.features if options.features is not None else options.fallback("features")
    if features is not None and FILE_AXIS in (axes := listed_items(features)):
        own = tuple(axis for axis in axes if axis != FILE_AXIS)
        bands = SideBySide(
            name, open_all(ReadOptions(dataset=options.dataset, features=own)), _band_names(labels)
        )
        bands.facts = {"bands": ", ".join(labels)}
        return with_chosen_columns(bands, options)
    tables = open_all(options)
    if _are_vectors(name, tables, options):
        tables = open_all(replace(options, features=0))
    elif folder and any(table.shape[0] > 1 for table in tables):
        check_not_parallel(folder, labels, [table.shape[0] for table in tables])
    variables = {table.facts.get("dataset") for table in tables if table.grid}
    if len(variables) > 1 and options.dataset is None:
        raise StreamkmError(
            f"The files in {name} hold different variables: "
            f"{listed(sorted(map(str, variables)))}. For bands, add {FILE_AXIS} to --features."
        )
    with_shared_indices(tables, options)
    if shards := [pair for pair in zip(labels, tables, strict=True) if pair[1].shape[0]]:
        return ShardedTable(name, shards)
    raise StreamkmError(f"There are no rows in {name}.")


def with_shared_indices(tables: list[Table], options: ReadOptions) -> list[Table]:
    if any(table.first_index is not None and table.is_slow for table in tables):
        from streamkm.storage.formats.text.text_table import share_indices  # Late: it needs Arrow.

        share_indices(tables, options)
    return tables


def _open_shard(opener: Opener, file: Path, options: ReadOptions) -> Table:
    return without_totals(opener.file(file, options), opener.runtime.comm, is_shard=True)


def _open_in_shares(files: Sequence[Path], options: ReadOptions, opener: Opener) -> list[Table]:
    """Each rank opens its share, so that the files opened do not grow with the ranks."""
    comm, alone = opener.runtime.comm, opener.alone()
    if any(file.suffix.lower() in (".zarr", *HDF5_SUFFIXES) for file in files):
        alone = replace(alone, spool=partial(Path, opener.spool()))  # For a matrix by columns.
    own = {}
    for at in comm.share(len(files)):
        comm.check()
        own[at] = _open_shard(alone, files[at], options)
    described = chain.from_iterable(comm.allgather([*map(description, own.values())]))
    return [
        own.get(at)
        or DeferredTable(found, partial(_open_shard, alone, files[at].absolute(), options))
        for at, found in enumerate(described)
    ]


def _are_bands(name: str, rasters: Sequence[Table]) -> bool:
    """Rasters of one place are bands, and those of different places tiles."""
    grid, *others = (raster.grid or Grid([], []) for raster in rasters)
    if grid.transform and all(other.transform and other.crs == grid.crs for other in others):
        near = abs(grid.bounds[1] - grid.bounds[0]) / 100
        return np.allclose([other.bounds for other in others], grid.bounds, 0, near)
    if any(other != grid for other in others):
        return False
    if all(raster.shape[1] == 1 for raster in rasters):
        raise StreamkmError(
            f"The images in {name} have one size and no coordinates. If they are bands of one "
            f"scene, pass `--features {FILE_AXIS}`; if they are several, `--features band`."
        )
    return False


def _band_names(labels: Sequence[str]) -> list[str]:
    """The words in which the files' names differ, since another scene has the same."""
    words = [re.split(r"[\W_]+", label) for label in labels]
    common = set.intersection(*map(set, words))
    return ["_".join(word for word in own if word not in common) for own in words]


def _are_vectors(name: str, tables: Sequence[Table], options: ReadOptions) -> bool:
    """Whether each file is one row, and not a part of one column."""
    shapes = {table.shape[: table.is_flat] for table in tables}
    if options.features is not None or len(tables) < 2 or len(shapes) > 1:
        return False
    if len(shape := shapes.pop()) != 1 or not 1 < shape[0] <= LONGEST_VECTOR:
        return False
    if (features := options.fallback("features")) is not None:
        return features in (0, "0")
    if options.fallback("width") is not None:
        return options.fallback("width") > 1
    if len(tables) < MANY_VECTORS:
        raise StreamkmError(
            f"Each file in {name} has {shape[0]:,} numbers. If those are one row, pass "
            "`--features 0`; if the files are parts of one column, `--features none`."
        )
    return True


def _without_blanks(listing: Listing) -> Listing:
    return replace(listing, shards=[shard for shard in listing.shards if not is_blank(shard[1])])


def is_blank(path: Path) -> bool:
    with file_errors(path, "read"):
        return path != STDIN and path.is_file() and not path.stat().st_size
