"""Each rank's own rows as its part of one table, with no copy."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from streamkm.core.arrays import Array, row_type
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import counted
from streamkm.core.sparse_rows import Rows, SparseRows
from streamkm.runtime.comm import Comm
from streamkm.storage.arrays.checksums import crc32c
from streamkm.storage.arrays.fingerprints import checksum_of_rows
from streamkm.storage.table import Table


class LocalRows(Table):
    """A rank can read only the rows `owned`. Making one is collective, and so is `identity`."""

    owned: range

    def __init__(self, part: Table | None, comm: Comm) -> None:
        """`part` is None on a rank that has no rows."""
        own = part and (part.shape, part.dtype, [*(part.column_names or ())], part.id_width)
        found = comm.allgather(own)
        filled = {rank: one for rank, one in enumerate(found) if one}
        if not filled:
            raise StreamkmError("No rank has any rows.")
        first, ((_, width), _, names, _) = next(iter(filled.items()))
        for rank, (shape, _, its_names, _) in filled.items():
            if (shape[1], its_names) != (width, names):
                what = "other names" if shape[1] == width else counted(shape[1], "column")
                raise StreamkmError(
                    f"Rank {first} has {counted(width, 'column')}, and rank {rank} has {what}."
                )
        edges = [0, *accumulate(one[0][0] if one else 0 for one in found)]
        self.name = "the ranks' rows"
        self.shape = (edges[-1], width)
        self.column_names = names or None
        self.owned, self._comm = range(*edges[comm.rank : comm.rank + 2]), comm
        self.dtype = row_type(np.result_type(*(one[1] for one in filled.values())))
        widths = [one[3] for one in filled.values()]
        self.id_width = max(widths) if all(widths) else 0
        self.facts = comm.allgather(part and part.facts)[first] or {}
        self.id_type = comm.allgather(part.id_type if part else None)[first]
        self.read_bytes = max(comm.allgather(part.read_bytes if part else 0))
        self.is_sparse = any(comm.allgather(bool(part and part.is_sparse)))
        entries = 0 if not part else part.row_entries if part.is_sparse else width
        self.row_entries = max(comm.allgather(entries)) * self.is_sparse
        self._part = part
        if part:
            self.decoded, self.resident = part.decoded, part.resident
            self.segment_starts = [self.owned.start + start for start in part.segment_starts]

    def read(self, start: int, stop: int) -> Rows:
        own = start - self.owned.start, stop - self.owned.start
        rows = self._part.read(*own) if self._part else np.empty((0, self.shape[1]))
        return (SparseRows.of(rows) if self.is_sparse else rows).astype(self.dtype, copy=False)

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        assert self._part
        return self._part.read_ids(start - self.owned.start, stop - self.owned.start)

    def identity(self) -> dict[str, Any]:
        """That of the joined array, so that a run may resume with its rows divided otherwise."""
        checksum = self._in_turn(partial(checksum_of_rows, self, self.owned))
        identity = {"shape": [*self.shape], "type": self.dtype.str, "crc32c": checksum}
        if self.id_width:
            identity["ids"] = self._in_turn(self._checksum_of_ids)
        return identity

    def content(self, share: float) -> None:
        """The identity covers every value."""

    def _checksum_of_ids(self, checksum: int) -> int:
        for ids in self.read_ids(self.owned.start, self.owned.stop) if self.owned else ():
            checksum = crc32c(ids.astype(f"S{self.id_width}"), checksum)
        return checksum

    def _in_turn(self, go_on: Callable[[int], int]) -> int:
        """A checksum that each rank continues."""
        checksum, comm = 0, self._comm
        for rank in range(comm.size):
            checksum = comm.allgather(go_on(checksum) if rank == comm.rank else 0)[rank]
        return checksum
