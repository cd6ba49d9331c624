"""Progress on standard error: a bar in a terminal, and plain lines in a log."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
from tqdm import tqdm

from streamkm.core.messages import printable, with_flags
from streamkm.runtime.launcher import world_size
from streamkm.runtime.progress import Progress

LOG_SECONDS = 5
UNCOUNTED = "{desc}: {elapsed}{postfix}"
LAUNCHERS = ("mpiexec", "mpirun", "orterun", "prterun")


class QuietProgress(Progress):
    spell_options = staticmethod(with_flags)

    def warn(self, message: str) -> None:
        print(f"Warning: {printable(message)}", file=sys.stderr)


class ProgressBar(QuietProgress):
    """The first rank counts its own rows, which stand for those of all."""

    def __init__(self) -> None:
        self._in_terminal, self._ranks = _has_terminal(), world_size()
        self._lock = threading.Lock()
        self._bar: tqdm | None = None
        self._compiling_since = 0.0

    def begin(self, stage: str, total: int | None = None, unit: str = "rows") -> None:
        columns, lines = shutil.get_terminal_size() if self._in_terminal else (200, 24)
        self.close()
        self._pass = total and total * self._ranks
        self._bar = tqdm(
            desc=printable(stage),
            total=self._pass,
            unit=f" {unit}",
            unit_scale=True,
            leave=False,
            miniters=0,
            ncols=min(columns - 3, 110),  # With room for the ^C that a terminal adds.
            nrows=lines,
            delay=0 if self._in_terminal else float("inf"),  # A log gets lines instead.
            bar_format=UNCOUNTED,
        )

    def advance(self, amount: int) -> None:
        with self._lock:
            if self._bar is not None:
                count = self._bar.n + amount * self._ranks
                self._bar.total = self._bar.total and max(self._bar.total, count)
                self._choose_format(self._bar, count)
                self._bar.update(count - self._bar.n)

    def skip(self, amount: int) -> None:
        with self._lock:
            if self._bar is not None and self._bar.total:
                self._bar.total = max(self._bar.total - amount * self._ranks, self._bar.n, 1)

    def compiling(self, is_busy: bool) -> None:
        """That time says nothing of the rate, or of what is left."""
        with self._lock:
            since, now = self._compiling_since, time.monotonic()
            self._compiling_since = (since or now) if is_busy else 0.0
            if self._bar is not None:
                self._choose_format(self._bar, self._bar.n)
                if since and not is_busy:
                    self._bar.start_t += now - since
                    self._bar.last_print_t += now - since

    def keep_time(self, done: threading.Event) -> None:
        """Show that the job is alive, also in a stage that has nothing to count."""
        while not done.wait(1 if self._in_terminal else LOG_SECONDS):
            with self._lock:
                if self._bar is not None and self._in_terminal:
                    self._bar.refresh()
                elif self._bar is not None:
                    _line(str(self._bar))

    def iterated(self, iteration: int, loss: float, remaining: int) -> None:
        if self._bar is not None:
            first = not self._bar.postfix
            self._bar.total = self._bar.n + remaining * (self._pass or 0)
            self._bar.set_description_str(f"iteration {iteration}", refresh=False)
            self._bar.set_postfix_str(f"loss {loss:.7g}", refresh=False)
            if first and not self._in_terminal:
                _line(str(self._bar))

    def say(self, message: str) -> None:
        if self._in_terminal:
            tqdm.write(printable(message), file=sys.stderr)
        else:
            _line(printable(message))

    def warn(self, message: str) -> None:
        self.say(f"Warning: {message}")

    def close(self) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.close()
            self._bar = None

    def _choose_format(self, bar: tqdm, count: int) -> None:
        share = "{percentage:.0f}%" + ("|{bar}|" if self._in_terminal else ",")
        counted = "{desc}: " + share + " {rate_noinv_fmt}{postfix}, {remaining} left"
        bar.bar_format = counted if bar.total and count else UNCOUNTED
        if self._compiling_since:
            bar.bar_format = "{desc}: compiling"


@contextmanager
def showing(quiet: bool) -> Iterator[Progress]:
    if quiet:
        yield QuietProgress()
        return
    display, done = ProgressBar(), threading.Event()
    threading.Thread(target=display.keep_time, args=[done], daemon=True).start()
    try:
        yield display
    finally:
        done.set()
        display.close()


def _line(text: str) -> None:
    sys.stderr.write(f"{text}\n")  # In one call, since two threads write.


def _has_terminal() -> bool:
    """A rank writes into a pipe, which ends wherever its launcher writes."""
    if world_size() > 1:
        with suppress(psutil.Error, OSError):
            for parent in psutil.Process().parents():
                if parent.name().startswith(LAUNCHERS):
                    return os.readlink(f"/proc/{parent.pid}/fd/2").startswith("/dev/pts")  # noqa: PTH115
    return sys.stderr.isatty()
