"""Keeping the disk busy while the cores compute."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from streamkm.base.arrays import Array


class ReadAhead:
    """Reads the pieces `early` in that order, `depth` ahead of at most `depth` consumers."""

    def __init__(self, read: Callable[[int], Array], early: Sequence[int], depth: int) -> None:
        self._read, self._waiting = read, iter(early)
        self._readers = ThreadPoolExecutor(depth, "streamkm-read")
        self._started: dict[int, Future[Array]] = {}
        self._lock = threading.Lock()
        for _ in range(depth):
            self._start_next()

    def get(self, number: int) -> Array:
        with self._lock:
            if future := self._started.pop(number, None):
                self._start_next()
        return future.result() if future else self._read(number)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)

    def _start_next(self) -> None:
        if (number := next(self._waiting, None)) is not None:
            self._started[number] = self._readers.submit(self._read, number)
