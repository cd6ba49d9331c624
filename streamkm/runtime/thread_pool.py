"""The thread pool of one rank."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class ThreadPool:
    """Runs work on `threads` threads, and calls `check` on the calling thread between items."""

    def __init__(self, threads: int, check: Callable[[], None] = lambda: None) -> None:
        self.threads = threads
        self._check = check
        self._pool = ThreadPoolExecutor(threads, "streamkm")

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Every item's result. The caller works too."""
        if len(items) == 1:
            self._check()
            return [work(items[0])]
        results: list[Any] = [None] * len(items)
        waiting = deque(range(len(items)))

        def drain(check: Callable[[], None] = lambda: None) -> None:
            try:
                while True:
                    check()
                    try:
                        index = waiting.popleft()
                    except IndexError:
                        return
                    results[index] = work(items[index])
            finally:
                waiting.clear()  # After a failure, the others stop too.

        helpers = [self._pool.submit(drain) for _ in range(min(self.threads, len(items)) - 1)]
        try:
            drain(self._check)
        finally:
            failures = [helper.exception() for helper in helpers]
        for failure in filter(None, failures):
            raise failure
        return results

    def stream(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """The results in order, with at most one more than `threads` in progress."""
        running: deque[Future[R]] = deque()
        try:
            for item in items:
                self._check()
                running.append(self._pool.submit(work, item))
                if len(running) > self.threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            wait(running)

    def close(self) -> None:
        self._pool.shutdown()
