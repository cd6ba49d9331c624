"""Keeping the disk busy while the cores compute."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

from streamkm.core.arrays import Array

Read = Callable[[int], Array]


@contextmanager
def reading_ahead(read: Read, early: Sequence[int], depth: int) -> Iterator[Read]:
    """`read`, with the segments `early` started in that order, `depth` ahead of their use."""
    if not early:
        yield read
        return
    readers, lock = ThreadPoolExecutor(depth, "streamkm-read"), threading.Lock()
    waiting = ((number, readers.submit(read, number)) for number in early)
    started = dict(islice(waiting, depth))

    def get(number: int) -> Array:
        with lock:
            if future := started.pop(number, None):
                started.update(islice(waiting, 1))
        return future.result() if future else read(number)

    try:
        yield get
    finally:
        readers.shutdown(cancel_futures=True)
