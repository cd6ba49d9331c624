"""Many files as one table."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import listed
from streamkm.core.sparse_rows import Rows, SparseRows, joined
from streamkm.storage.arrays.chunked import USUAL_SEGMENT
from streamkm.storage.arrays.text_ids import encoded
from streamkm.storage.columns.roles import IDS, PASSED_OVER, SET_ASIDE
from streamkm.storage.table import Table
from streamkm.storage.table_views import Narrowed

if TYPE_CHECKING:
    from streamkm.runtime.context import Runtime
    from streamkm.storage.columns.records import Records

MOST_LISTED = 6


class ShardedTable(Table):
    """Tables of one width, one after the other, each given with a name that is not a full path."""

    def __init__(self, name: str, shards: list[tuple[str, Table]]) -> None:
        self._labels = [label for label, _ in shards]
        self._tables = tables = _in_one_order([table for _, table in shards])
        self.first_shard, self.first_index = tables[0], tables[0].first_index
        self.has_header = all(table.has_header for table in tables)
        self.resident = all(table.resident for table in tables)
        self._starts = [0, *accumulate(table.shape[0] for table in tables)]
        self.name, self.column_names = name, _common_columns(tables)
        self.join_traits(tables)
        self.decoded = any(table.decoded for table in tables)
        placed = zip(self._starts, tables, strict=False)
        self.segment_starts = [
            start + cut for start, table in placed for cut in self._cuts_within(table)
        ]
        self.is_slow = any(table.is_slow for table in tables)
        self.facts: dict[str, str] = {"shards": _summary(self._labels), **_common_facts(tables)}
        self._names = None
        if self.shape[0] == len(tables) > 1 and all(t.files() and not t.id_width for t in tables):
            self._names = encoded(np.array(self._labels))
            self.id_width, self.facts[IDS] = self._names.itemsize, "the files' names"
            self.id_type = "string"

    def read(self, start: int, stop: int) -> Rows:
        return self._joined([table.read(*own) for table, *own in self._parts(start, stop)])

    def head(self, count: int) -> Rows:
        return self._joined([table.head(last) for table, _, last in self._parts(0, count)])

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        if self._names is not None:
            yield self._names[start:stop]
            return
        for table, first, last in self._parts(start, stop):
            yield from table.read_ids(first, last)

    def records(self, runtime: "Runtime", others_only: bool) -> "Records | None":
        from streamkm.storage.columns.shard_records import joined_records  # Late: it needs Arrow.

        if self._names is not None:
            return None
        return joined_records(self.name, self._labels, self._tables, runtime, others_only)

    def files(self) -> list[Path]:
        return [file for table in self._tables for file in table.files()]

    def content(self, share: float) -> Any:
        parts = [table.content(share) for table in self._tables]
        return zlib.crc32(repr(parts).encode())

    def take(self, indices: Array) -> Rows:
        shard = bisect_right(self._starts, indices[0]) - 1
        return self._joined([self._tables[shard].take(indices - self._starts[shard])])

    def identity(self) -> dict[str, Any]:
        shards = zip(self._labels, self._tables, strict=True)
        return {"shards": [{"name": label, **table.identity()} for label, table in shards]}

    def _joined(self, parts: list[Rows]) -> Rows:
        rows = joined(parts or [np.empty((0, self.shape[1]))]).astype(self.dtype, copy=False)
        return SparseRows.of(rows) if self.is_sparse else rows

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


def _in_one_order(tables: list[Table]) -> list[Table]:
    """Named columns are matched by name."""
    wanted = next((table.column_names for table in tables if table.column_names), ())

    def matched(table: Table) -> Table:
        names = table.column_names or wanted
        if names == wanted or len(set(names)) < len(names) or sorted(names) != sorted(wanted):
            return table
        places = {name: at for at, name in enumerate(names)}
        return Narrowed(table, [places[name] for name in wanted])

    return [*map(matched, tables)]


def _common_columns(tables: list[Table]) -> list[str] | None:
    first, named = tables[0], next((table for table in tables if table.column_names), tables[0])
    for table in tables:
        unshared = sorted({*(table.column_names or ())} ^ {*(named.column_names or ())})
        if unshared and table.column_names:
            raise StreamkmError(
                f"Only one of {named.name} and {table.name} has numbers in {listed(unshared)}. "
                "Name the columns that they share with --columns."
            )
        if table.shape[1] != first.shape[1]:
            raise StreamkmError(
                f"{table.name} has {table.shape[1]:,} columns, but {first.name} has "
                f"{first.shape[1]:,}. All shards must have one width."
            )
        for own, other in zip(table.column_names or (), named.column_names or (), strict=False):
            if own != other:
                raise StreamkmError(
                    f"{table.name} has the column {own!r} where {named.name} has {other!r}. "
                    "Columns that share a name must be in one order."
                )
    return list(named.column_names) if named.column_names else None


def _common_facts(tables: list[Table]) -> Mapping[str, str]:
    """What all share, and all that any of them leaves out."""
    facts = tables[0].facts.items()
    found = {key: fact for key, fact in facts if all(t.facts.get(key) == fact for t in tables)}
    for key in (SET_ASIDE, PASSED_OVER):
        if said := [*dict.fromkeys(filter(None, (table.facts.get(key) for table in tables)))]:
            found[key] = "; ".join(said[:2]) + "; and more" * (len(said) > 2)
    return found


def _summary(labels: list[str]) -> str:
    shown = labels if len(labels) <= MOST_LISTED else [*labels[:3], "...", labels[-1]]
    return f"{len(labels):,} ({', '.join(shown)})"
