"""One rank, and no MPI library."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, cast

from streamkm.base.comm import Comm, T
from streamkm.base.signals import raise_if_signalled

if TYPE_CHECKING:
    from streamkm.base.arrays import Array


class SerialComm(Comm):
    rank = node_rank = 0
    size = node_size = 1

    def __init__(self, check: Callable[[], None] = raise_if_signalled) -> None:
        self._check = check

    def allgather(self, value: T) -> list[T]:
        return [value]

    def exchange(self, outgoing: Sequence[T]) -> list[T]:
        return list(outgoing)

    def broadcast(self, value: T | None) -> T:
        return cast(T, value)

    def add_up(self, integers: "Array") -> None:
        pass

    def check(self) -> None:
        self._check()

    def together(self) -> AbstractContextManager[None]:
        return nullcontext()
