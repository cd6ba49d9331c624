"""Each rank's own rows as its part of one table, with no copy."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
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
        found = comm.allgather(part and SimpleNamespace(**part.traits()))
        if not (filled := {rank: one for rank, one in enumerate(found) if one}):
            raise StreamkmError("No rank has any rows.")
        first, model = next(iter(filled.items()))
        width, names = model.shape[1], [*(model.column_names or ())]
        for rank, one in filled.items():
            if (one.shape[1], [*(one.column_names or ())]) != (width, names):
                what = "other names" if one.shape[1] == width else counted(one.shape[1], "column")
                raise StreamkmError(
                    f"Rank {first} has {counted(width, 'column')}, and rank {rank} has {what}."
                )
        self.join_traits([*filled.values()])
        self.name, self.column_names, self.facts = "the ranks' rows", names or None, model.facts
        edges = [0, *accumulate(one.shape[0] if one else 0 for one in found)]
        self.owned, self._comm, self._part = range(*edges[comm.rank : comm.rank + 2]), comm, part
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
