"""Noticing that an input was rewritten while a job read it."""

import os
from collections.abc import Iterable
from pathlib import Path

from streamkm.base.errors import StreamkmError


class InputChanged(StreamkmError):
    pass


class InputWatch:
    def __init__(self) -> None:
        self._states: dict[str, int | None] = {}

    def add(self, files: Iterable[Path]) -> None:
        for file in map(str, files):
            if file not in self._states:
                self._states[file] = _state(file)

    def check(self) -> None:
        for file, state in self._states.items():
            if _state(file) != state:
                raise InputChanged(
                    f"{file} has changed while this job was reading it. Run the job again."
                )


def _state(file: str) -> int | None:
    """Unlike the time of the last write, that of the last change cannot be set back."""
    try:
        stat = os.stat(file)  # noqa: PTH116
    except FileNotFoundError:
        return None
    return hash((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
