"""Waiting for what another node has just made. NFS remembers for a while that a name was absent."""

import time
from contextlib import suppress
from pathlib import Path

from streamkm.core.errors import StreamkmError
from streamkm.runtime.comm import Comm

LONGEST_WAIT = 75  # Seconds. By default, NFS keeps what it knows of a folder for 60.


def visible(path: Path, comm: Comm) -> Path:
    deadline = time.monotonic() + LONGEST_WAIT
    while comm.rank and not path.exists():
        if time.monotonic() > deadline:
            raise StreamkmError(
                f"Rank {comm.rank} cannot see {path}, which the first rank has written. "
                "Use a folder that all nodes share."
            )
        with suppress(OSError):  # Listing a folder makes NFS ask the server again.
            next(path.parent.iterdir(), None)
        comm.check()
        time.sleep(0.05)
    return path
