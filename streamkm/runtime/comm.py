"""The interface between ranks. Every rank makes the same calls, from its main thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar, cast

from streamkm.runtime.signals import raise_if_signalled

if TYPE_CHECKING:  # `streamkm --help` comes this way, and should not wait for NumPy.
    from streamkm.core.arrays import Array

T = TypeVar("T")


class Comm(ABC):
    rank: int
    size: int
    node_rank: int
    node_size: int

    @abstractmethod
    def allgather(self, value: T) -> list[T]:
        """Every rank's value, in rank order."""

    @abstractmethod
    def alltoall(self, outgoing: Sequence[T]) -> list[T]:
        """Send `outgoing[r]` to rank r; return what each rank sent here."""

    @abstractmethod
    def broadcast(self, value: T | None) -> T:
        """The first rank's value."""

    @abstractmethod
    def allreduce(self, values: "Array", maximum: bool = False) -> None:
        """A contiguous array's exact sum over the ranks, or its maximum, in place."""

    @abstractmethod
    def check(self) -> None:
        """Raise if a signal or another rank's failure has ended the job. Waits for nobody."""

    @abstractmethod
    def sharing_errors(self) -> AbstractContextManager[None]:
        """A block in which an exception on any rank is raised on all."""

    def close(self) -> None:  # noqa: B027
        """The job is over."""

    def on_root(self, work: Callable[[], T]) -> T:
        """Run `work` on the first rank alone, and give every rank its result."""
        return self.broadcast(work() if self.rank == 0 else None)

    def share(self, count: int) -> range:
        """This rank's contiguous part of `range(count)`."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)


class SerialComm(Comm):
    """One rank, and no MPI library."""

    rank = node_rank = 0
    size = node_size = 1

    def __init__(self, check: Callable[[], None] = raise_if_signalled) -> None:
        self._check = check

    def allgather(self, value: T) -> list[T]:
        return [value]

    def alltoall(self, outgoing: Sequence[T]) -> list[T]:
        return list(outgoing)

    def broadcast(self, value: T | None) -> T:
        return cast(T, value)

    def allreduce(self, values: "Array", maximum: bool = False) -> None:
        pass

    def check(self) -> None:
        self._check()

    def sharing_errors(self) -> AbstractContextManager[None]:
        return nullcontext()
