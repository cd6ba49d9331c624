"""Noticing that an input was rewritten while a job read it."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from streamkm.core.errors import StreamkmError


class InputChanged(StreamkmError):
    pass


class InputWatch:
    def __init__(self) -> None:
        self._states: dict[str, tuple[int, int]] = {}
        self.content_is_same: Callable[[], bool] = lambda: False  # If there is a way to tell.

    def add(self, files: Iterable[Path]) -> None:
        for file in map(str, files):
            if file not in self._states:
                self._states[file] = _state(file)

    def check(self) -> None:
        now = {file: _state(file) for file in self._states}
        if touched := [file for file, state in self._states.items() if now[file] != state]:
            # mtime can be set back. ctime cannot, but `chmod` moves it too: then content decides.
            written = [file for file in touched if now[file][0] != self._states[file][0]]
            if written or not self.content_is_same():
                raise InputChanged(
                    f"{(written or touched)[0]} has changed while this job was reading it. "
                    "Run the job again."
                )
            self._states = now


def _state(file: str) -> tuple[int, int]:
    try:
        stat = os.stat(file)  # noqa: PTH116
    except FileNotFoundError:
        return 0, 0
    return hash((stat.st_ino, stat.st_size, stat.st_mtime_ns)), stat.st_ctime_ns
