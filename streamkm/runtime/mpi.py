"""Ranks over MPI.

Before each collective, the ranks ask whether any has failed. One that has sends its error, so
nobody waits for that rank in vain, and all leave by the same exception.
"""

import os
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.runtime.comm import Comm, T
from streamkm.runtime.signals import raise_if_signalled

MESSAGE_ITEMS = 1 << 27  # 1 GiB of int64: MPI libraries fail on messages past 2 GB.
EAGER_SECONDS = 0.005


class MpiComm(Comm):
    def __init__(self, communicator: Any = None) -> None:
        given = MPI.COMM_WORLD if communicator is None else communicator
        self.rank, self.size = given.rank, given.size
        # Copies keep our messages apart from those of a script that lent its communicator.
        self._mpi, self._alerts = pkl5.Intracomm(given.Dup()), given.Dup()
        node = given.Split_type(MPI.COMM_TYPE_SHARED)
        self.node_rank, self.node_size = node.rank, node.size
        node.Free()
        self._failure: BaseException | None = None

    def allgather(self, value: T) -> list[T]:
        self._share_errors()
        return self._mpi.allgather(value)

    def alltoall(self, outgoing: Sequence[T]) -> list[T]:
        self._share_errors()
        return self._mpi.alltoall(outgoing)

    def broadcast(self, value: T | None) -> T:
        self._share_errors()
        return self._mpi.bcast(value)

    def allreduce(self, values: Array, maximum: bool = False) -> None:
        self._share_errors()
        flat, operation = values.reshape(-1), MPI.MAX if maximum else MPI.SUM
        for start in range(0, flat.size, MESSAGE_ITEMS):
            self._mpi.Allreduce(MPI.IN_PLACE, flat[start : start + MESSAGE_ITEMS], operation)

    def check(self) -> None:
        raise_if_signalled()
        if self._alerts.Iprobe():
            self._share_errors()

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        try:
            yield
            self._share_errors()
        except BaseException as error:
            self._share_errors(error)

    def close(self) -> None:
        self._mpi.Free()
        self._alerts.Free()

    def _share_errors(self, error: BaseException | None = None) -> None:
        """Wait for every rank; if any has failed, raise the first one's error."""
        if self._failure:
            raise self._failure
        # An alert reaches ranks that are in the middle of a long pass.
        alerts = [self._alerts.Isend(b"", rank) for rank in range(self.size)] if error else []
        failed = np.array([error is not None], np.int32)
        _wait(self._mpi.Iallreduce(MPI.IN_PLACE, failed))
        if failed[0]:
            errors = self._mpi.allgather(error and _portable(error, self.rank))
            first, *others = (rank for rank, found in enumerate(errors) if found)
            for rank in (first, *others):  # Across nodes, MPICH can miss one from "any source".
                self._alerts.Recv(bytearray(), rank)
            MPI.Request.Waitall(alerts)
            self._failure = error if error and first == self.rank else errors[first]
            raise self._failure


def _wait(request: MPI.Request) -> None:
    """MPI's own wait spins, which takes the core from ranks and threads that have work."""
    start = time.monotonic()
    while not request.Test():
        waited = time.monotonic() - start
        if waited < EAGER_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 50, 0.01))


def _portable(error: BaseException, rank: int) -> BaseException:
    """The error in a form that survives the trip to other ranks."""
    if isinstance(error, StreamkmError | KeyboardInterrupt | OSError | MemoryError):
        return error
    return RuntimeError(f"Rank {rank} failed:\n{''.join(traceback.format_exception(error))}")
