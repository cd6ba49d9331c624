"""The interface of every input: a matrix that is read by ranges of rows."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamkm.core.arrays import Array, row_type
from streamkm.core.sparse_rows import Rows
from streamkm.runtime.comm import Comm
from streamkm.storage.grid import Grid

if TYPE_CHECKING:
    from streamkm.runtime.context import Runtime
    from streamkm.storage.columns.records import Records

_TRAITS: tuple[str, ...] = ("name", "shape", "dtype", "decoded", "resident", "is_slow")
_TRAITS += ("read_bytes", "is_sparse", "row_entries", "id_width", "id_type", "column_names")
_TRAITS += ("has_header", "grid", "facts", "owned", "first_index")


@dataclass(frozen=True)
class DataStatistics:
    """What one pass learns. All fields but the last two are over the complete rows."""

    smallest: float  # The least magnitude but zero; 0 if there is none.
    largest: float
    mean: tuple[float, ...] | None  # Of each column, when asked for.
    deviation: tuple[float, ...] | None
    incomplete: int  # Rows with NaN or infinity.
    first_incomplete: int | None


class Table(ABC):
    """Any thread may read at any time. Open files stay few, however many there are."""

    name: str  # For messages.
    shape: tuple[int, int]
    dtype: np.dtype[Any]  # One of ROW_TYPES.
    segment_starts: Sequence[int] = ()  # Ascending. A segment is what is best read at once.
    decoded = False  # True if any read costs whole segments, which are decompressed or parsed.
    resident = False  # True for an array that is in the caller's memory already.
    is_slow = False  # True if reading, such as parsing text, is too slow to repeat on every pass.
    read_bytes = 0  # The memory that a thread needs to decode a segment.
    id_width = 0  # The bytes of the longest id; 0 if rows have no names.
    id_type: str | None = None  # "string" or an integer type, if the format says which.
    column_names: Sequence[str] | None = None
    has_header = False  # True for a table whose named columns may hold other things than data.
    is_sparse = False  # True if it gives `SparseRows`.
    row_entries = 0.0  # Then, about how many a row has.
    is_flat = False  # True for an array of one dimension.
    owned: range | None = None  # If each rank can read only its own rows: this rank's.
    grid: Grid | None = None  # If the rows are the cells of a raster or cube.
    first_index: int | None = None  # The index of libsvm's first column.
    statistics: DataStatistics | None = None  # Recorded by `convert`.
    facts: Mapping[str, str] = {}  # What was understood of the format, for people.

    @abstractmethod
    def read(self, start: int, stop: int) -> Rows:
        """Rows (stop − start, d), each contiguous. A view where that is possible: never write."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """JSON that changes when the rows or the way of reading them do."""

    def files(self) -> list[Path]:
        """Those that the rows are read from, and that must not change meanwhile."""
        return []

    @abstractmethod
    def content(self, share: float) -> Any:
        """JSON that changes with what `identity` misses: ids, and a share of the files' bytes."""

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        """The rows' names in UTF-8, in batches of fixed-width bytes. Needs an `id_width`."""
        raise NotImplementedError(f"{self.name} has no ids")

    def records(self, runtime: "Runtime", others_only: bool) -> "Records | None":
        """The input's own columns, or those that are not in the rows. None if it has no others."""
        return None

    def head(self, count: int) -> Rows:
        """The first rows, at less than the cost of a segment where that is possible."""
        return self.read(0, count)

    def take(self, indices: Array) -> Rows:
        """The rows at ascending `indices`, which lie in one segment."""
        return self.read(int(indices[0]), int(indices[-1]) + 1)[indices - indices[0]]

    def traits(self) -> dict[str, Any]:
        """What a view has in common with this table, and other ranks need to know of it."""
        return {name: getattr(self, name) for name in _TRAITS}

    def join_traits(self, parts: Sequence[Any]) -> None:
        """Of a table whose rows are those of these tables, end to end."""
        self.shape = (sum(part.shape[0] for part in parts), width := parts[0].shape[1])
        self.dtype = row_type(np.result_type(*{part.dtype for part in parts}))
        self.read_bytes = max(part.read_bytes for part in parts)
        self.is_sparse = any(part.is_sparse for part in parts)
        if self.is_sparse:
            self.row_entries = max(part.row_entries if part.is_sparse else width for part in parts)
        if all(part.id_width for part in parts):
            self.id_width = max(part.id_width for part in parts)
        kinds = {part.id_type for part in parts}
        self.id_type = "string" if "string" in kinds else None if len(kinds) > 1 else kinds.pop()

    def rows_of(self, comm: Comm) -> range:
        """This rank's."""
        return comm.share(self.shape[0]) if self.owned is None else self.owned

    @property
    def row_bytes(self) -> int:
        if self.is_sparse:
            return int(self.row_entries * (self.dtype.itemsize + 4)) + 8
        return self.shape[1] * self.dtype.itemsize

    def segments(self, rows: range, size: int) -> Iterator[range]:
        """`rows` by segments. Unless those are decoded whole, they are split to at most `size`."""
        starts = self.segment_starts
        inner = starts[bisect_right(starts, rows.start) : bisect_left(starts, rows.stop)]
        for start, stop in pairwise(dict.fromkeys([rows.start, *inner, rows.stop])):
            parts = 1 if self.decoded else -((start - stop) // size)
            edges = (start + (stop - start) * part // parts for part in range(parts + 1))
            yield from (range(*pair) for pair in pairwise(edges))
