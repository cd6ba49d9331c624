"""One job at a time on an output, without `flock`, which shared file systems may have off."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from streamkm.core.errors import StreamkmError, file_errors
from streamkm.runtime.signals import raise_if_signalled
from streamkm.storage.files.process_tags import describe_owner, owner_is_alive, owner_tag

PREFIX = "claim@"
HEARTBEAT_SECONDS = 2
SILENT_SECONDS = 30  # After this long without a heartbeat, a job on another host is dead.
GRACE_SECONDS = 2  # A launcher that was just killed takes a moment to end its ranks.


class OutputLock:
    """An empty file whose name says who holds the folder, and whose time is the heartbeat.

    A job puts down its own file first and then looks for others, so two can never both go on.
    """

    def __init__(self, folder: Path, output: Path) -> None:
        self._output = output
        self._file = folder / f"claim{owner_tag()}"
        with file_errors(folder, "write in"):
            self._file.touch()
        try:
            for other in locks_in(folder) - {self._file}:
                self._take_over(other)
        except BaseException:
            self._file.unlink(missing_ok=True)
            raise
        self._released = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    @property
    def is_held(self) -> bool:
        try:
            os.utime(self._file)  # Unlike `stat`, this is never answered from NFS's cache.
        except FileNotFoundError:
            return False
        return True

    def check(self) -> None:
        if not self.is_held:
            raise StreamkmError(f"Another job has taken over {self._output}, so this one stops.")

    def release(self) -> None:
        self._released.set()
        self._file.unlink(missing_ok=True)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._file)

    def _take_over(self, other: Path) -> None:
        """A heartbeat is a change in the file's time. Its value comes from another clock."""
        began, first_beat = time.monotonic(), _last_beat(other)
        while (beat := _last_beat(other)) and (alive := owner_is_alive(other)) is not False:
            waited = time.monotonic() - began
            if waited > GRACE_SECONDS if alive else beat != first_beat:
                raise StreamkmError(
                    f"Another job is writing {self._output}: {describe_owner(other)}. "
                    "Wait for it, or choose another output."
                )
            if waited > SILENT_SECONDS:
                break
            raise_if_signalled()
            time.sleep(0.05)
        other.unlink(missing_ok=True)


def _last_beat(lock: Path) -> int | None:
    with suppress(FileNotFoundError), lock.open("rb") as file:  # Opening renews NFS's cache.
        return os.fstat(file.fileno()).st_mtime_ns
    return None


def locks_in(folder: Path) -> set[Path]:
    return set(folder.glob(f"{PREFIX}*"))


def holder_of(lock: Path) -> str | None:
    """Who seems to hold a lock, for people who will not wait; None if that job is dead."""
    with suppress(FileNotFoundError):
        beating, alive = time.time() - lock.stat().st_mtime < SILENT_SECONDS, owner_is_alive(lock)
        if beating if alive is None else alive:
            return describe_owner(lock)
    return None
