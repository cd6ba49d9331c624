"""When to write a checkpoint."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from streamkm.core.errors import StreamkmError

WORK_PER_SAVE = 100  # By default, saving takes one part in this many of the time.
LEAST_SECONDS = 1.0
LEAST_SECONDS_IN_A_PASS = 10.0  # A pass that is saved at all has all its labels written.


class CheckpointTimer:
    def __init__(self, every: float | None, save: Callable[[], None], least: float) -> None:
        self._every, self._save, self._least = every, save, least
        self._began = time.monotonic()
        self._due = self._began + (least if every is None else every)
        self._saving = threading.Lock()

    def now(self) -> None:
        self._save()

    def end_stage(self) -> None:
        """Save if the stage was long, since the next one has checkpoints of another kind."""
        if time.monotonic() - self._began > LEAST_SECONDS_IN_A_PASS:
            self._save()

    def tick(self) -> None:
        """Save if it is time. Any thread may call this."""
        start = time.monotonic()
        if start >= self._due and self._saving.acquire(blocking=False):
            try:
                self._save()
                end = time.monotonic()
                cheap = max(WORK_PER_SAVE * (end - start), self._least)
                self._due = end + (cheap if self._every is None else self._every)
            finally:
                self._saving.release()


@contextmanager
def timed_checkpoints(
    every: float | None, save: Callable[[], None], least: float
) -> Iterator[CheckpointTimer]:
    """Saves at a tick when it is time, and when the block is interrupted."""
    try:
        yield CheckpointTimer(every, save, least)
    except KeyboardInterrupt:
        with suppress(StreamkmError):  # The last checkpoint still stands.
            save()
        raise
