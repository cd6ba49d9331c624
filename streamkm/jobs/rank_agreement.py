"""Making sure that all ranks were given the same input, at a cost that does not grow with it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamkm.core.byte_sizes import KIB
from streamkm.core.errors import StreamkmError
from streamkm.runtime.comm import Comm
from streamkm.storage.arrays.checksums import checksum_of, crc32c
from streamkm.storage.open_input import named_paths
from streamkm.storage.table import Table

PLACES = FIRST_ROWS = 64
BYTES_AT_EACH = 64 * KIB


def check_same(comm: Comm, what: str, describe: Callable[[], Any]) -> None:
    if comm.size > 1:
        found = comm.allgather(describe())
        if others := [rank for rank, own in enumerate(found) if own != found[0]]:
            raise _refusal(what, others[0])


def check_same_paths(comm: Comm, data: Any) -> None:
    """Nodes may mount a folder in different places, so paths count as given or as resolved."""
    if comm.size > 1:
        paths = named_paths(data)
        found = comm.allgather((paths, [path.resolve() for path in paths]))
        for rank, (given, resolved) in enumerate(found):
            if given != found[0][0] and resolved != found[0][1]:
                raise _refusal("inputs", rank)


def sample_of(table: Table, in_files: bool) -> Any:
    """The shape, the names, and a checksum of rows. Where rows are costly, only of the first."""
    count, checksum = table.shape[0], 0
    length = min(max(BYTES_AT_EACH // table.row_bytes, 1), FIRST_ROWS if in_files else count, count)
    places = 1 if in_files or table.decoded else min(PLACES, count // length + 1)
    for start in np.linspace(0, count - length, places).astype(np.int64).tolist():
        checksum = checksum_of(
            table.read(start, start + length) if start else table.head(length), checksum
        )
        has_ids = table.id_width and not in_files  # In a file, they may cost a whole segment.
        for ids in table.read_ids(start, start + min(length, 64)) if has_ids else ():
            checksum = crc32c(ids, checksum)
    return table.shape, table.dtype, [*(table.column_names or ())], checksum


def _refusal(what: str, rank: int) -> StreamkmError:
    return StreamkmError(
        f"Ranks 0 and {rank} were given different {what}. Every rank must pass the same, whole "
        "input and the same options, and reads its own share of the rows. If each rank has rows of "
        "its own, pass local=True."
    )
