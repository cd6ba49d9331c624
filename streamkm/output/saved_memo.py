"""Saving the small results that are found while an input is opened."""

import json
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamkm.core.errors import file_errors
from streamkm.output.checkpoint_timer import CheckpointTimer
from streamkm.runtime.comm import Comm
from streamkm.runtime.passes import Memo
from streamkm.storage.arrays.checksums import crc32c_of_bytes
from streamkm.storage.files.atomic_writes import write_atomically


class SavedMemo(Memo):
    """Each save adds a file, whose name has its checksum. Making one is collective."""

    timer: CheckpointTimer

    def __init__(self, folder: Path, comm: Comm) -> None:
        self._folder, self._adding = folder, threading.Lock()
        self._known = comm.on_root(self._load)
        self._unsaved: dict[str, Any] = {}
        self.is_kept = bool(self._known)

    def result(self, key: str, work: Callable[[], Any]) -> Any:
        if key in self._known:
            return self._known[key]
        found = work()
        with self._adding:
            self._unsaved[key] = found
        self.timer.tick()
        return found

    def save(self) -> None:
        with self._adding:
            unsaved, self._unsaved = self._unsaved, {}
        if unsaved:
            with file_errors(self._folder, "create"):
                self._folder.mkdir(exist_ok=True)
            content = json.dumps(unsaved).encode()
            name = f"{secrets.token_hex(8)}.{crc32c_of_bytes(content)}"
            with write_atomically(self._folder / name) as file:
                file.write(content)
            self.is_kept = True

    def _load(self) -> dict[str, Any]:
        known: dict[str, Any] = {}
        for path in self._folder.glob("*.*"):
            with suppress(OSError):
                if path.suffix == f".{crc32c_of_bytes(content := path.read_bytes())}":
                    known |= json.loads(content)
        return known
