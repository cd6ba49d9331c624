"""Some of a rank's sparse rows, as a table that reads them where they are."""

from collections.abc import Callable, Sequence
from typing import Any

from streamkm.core.arrays import Array
from streamkm.core.sparse_rows import Rows
from streamkm.runtime.scratch import ScratchArray
from streamkm.storage.table import Table


class PickedRows(Table):
    is_sparse = decoded = True
    name = "the sample"

    def __init__(
        self,
        table: Table,
        rows_at: Callable[[Array], Rows],
        indices: Array | ScratchArray,
        edges: Sequence[int],
    ) -> None:
        """`edges` are where the table's segments begin among the indices."""
        self._rows_at, self._indices = rows_at, indices
        self.shape, self.dtype = (len(indices), table.shape[1]), table.dtype
        self.row_entries = table.row_entries
        self.segment_starts = [*dict.fromkeys(edges)]  # Only those are known to fit in memory.

    def read(self, start: int, stop: int) -> Rows:
        return self._rows_at(self._indices[start:stop])

    def take(self, indices: Array) -> Rows:
        return self._rows_at(self._indices[indices])

    def identity(self) -> dict[str, Any]:
        return {}

    def content(self, share: float) -> None:
        """A sample is never saved."""
