"""Many files as one table."""

import re
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array, row_type
from streamkm.core.errors import StreamkmError, file_errors
from streamkm.storage.arrays.chunked import USUAL_SEGMENT
from streamkm.storage.files.paths import ZARR_SUFFIX, is_staging_folder
from streamkm.storage.formats.zarr_folder import is_zarr
from streamkm.storage.table import Table

# What tools and people leave among shards: markers, hidden files, notes and checksums.
NOT_A_SHARD = re.compile(
    r"[._].*|(readme|licen[cs]e)(\..*)?|.*\.(md|json|ya?ml|log|crc|md5|sha\d+)", re.IGNORECASE
)
MOST_LISTED = 6


def list_shards(folder: Path) -> list[Path]:
    """The shards in a folder and those below it, with 2.npy before 10.npy."""
    with file_errors(folder, "list"):
        entries = [entry for entry in folder.iterdir() if not NOT_A_SHARD.fullmatch(entry.name)]
    entries.sort(key=lambda entry: (_natural(entry.name), entry.name))
    return [
        shard
        for entry in entries
        for shard in (list_shards(entry) if holds_shards(entry) else [entry])
    ]


def holds_shards(path: Path) -> bool:
    container = path.suffix.lower() == ZARR_SUFFIX or is_staging_folder(path)
    with file_errors(path, "read"):
        return path.is_dir() and not container and not is_zarr(path)


def _natural(name: str) -> list[Any]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", name))]


class ShardedTable(Table):
    """Tables of one width, one after the other, each given with a name that is not a full path."""

    def __init__(self, name: str, shards: list[tuple[str, Table]]) -> None:
        self._labels = [label for label, _ in shards]
        self._tables = tables = [table for _, table in shards]
        self._starts = [0, *accumulate(table.shape[0] for table in tables)]
        self.name, self.shape = name, (self._starts[-1], tables[0].shape[1])
        self.column_names = _common_columns(tables)
        self.dtype = row_type(np.result_type(*{table.dtype for table in tables}))
        self.decoded = any(table.decoded for table in tables)
        placed = zip(self._starts, tables, strict=False)
        self.segment_starts = [
            start + cut for start, table in placed for cut in self._cuts_within(table)
        ]
        self.read_bytes = max(table.read_bytes for table in tables)
        self.text = any(table.text for table in tables)
        widths = [table.id_width for table in tables]
        self.id_width = max(widths) if all(widths) else 0
        self.facts = {"shards": _summary(self._labels), **_common_facts(tables)}

    def read(self, start: int, stop: int) -> Array:
        parts = [table.read(first, last) for table, first, last in self._parts(start, stop)]
        if len(parts) == 1:
            return parts[0].astype(self.dtype, copy=False)
        return np.concatenate([np.empty((0, self.shape[1]), self.dtype), *parts], dtype=self.dtype)

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        for table, first, last in self._parts(start, stop):
            yield from table.read_ids(first, last)

    def files(self) -> list[Path]:
        return [file for table in self._tables for file in table.files()]

    def content(self, share: float) -> Any:
        parts = [table.content(share) for table in self._tables]
        return zlib.crc32(repr(parts).encode())

    def take(self, indices: Array) -> Array:
        shard = bisect_right(self._starts, indices[0]) - 1
        rows = self._tables[shard].take(indices - self._starts[shard])
        return rows.astype(self.dtype, copy=False)

    def identity(self) -> dict[str, Any]:
        shards = zip(self._labels, self._tables, strict=True)
        return {"shards": [{"name": label, **table.identity()} for label, table in shards]}

    def _parts(self, start: int, stop: int) -> Iterator[tuple[Table, int, int]]:
        while start < stop:
            shard = bisect_right(self._starts, start) - 1
            base, end = self._starts[shard], min(self._starts[shard + 1], stop)
            yield self._tables[shard], start - base, end - base
            start = end

    def _cuts_within(self, table: Table) -> list[int]:
        # Among decoded shards, a plain one must not pass for a single segment.
        mixed = self.decoded and not table.decoded
        step = max(USUAL_SEGMENT // max(self.row_bytes, 1), 1) if mixed else table.shape[0]
        return [segment.start for segment in table.segments(range(table.shape[0]), step)]


def _common_columns(tables: list[Table]) -> list[str] | None:
    first, named = tables[0], next((table for table in tables if table.column_names), tables[0])
    for table in tables:
        if table.shape[1] != first.shape[1]:
            raise StreamkmError(
                f"{table.name} has {table.shape[1]:,} columns, but {first.name} has "
                f"{first.shape[1]:,}. All shards must have one width."
            )
        for own, other in zip(table.column_names or (), named.column_names or (), strict=False):
            if own != other:
                raise StreamkmError(
                    f"{table.name} has the column {own!r} where {named.name} has {other!r}. "
                    "Name the columns that they share with --columns."
                )
    return list(named.column_names) if named.column_names else None


def _common_facts(tables: list[Table]) -> Mapping[str, str]:
    facts = tables[0].facts.items()
    return {key: fact for key, fact in facts if all(t.facts.get(key) == fact for t in tables)}


def _summary(labels: list[str]) -> str:
    shown = labels if len(labels) <= MOST_LISTED else [*labels[:3], "...", labels[-1]]
    return f"{len(labels):,} ({', '.join(shown)})"
