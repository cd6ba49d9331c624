"""The target of a job that has no output file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import file_errors
from streamkm.output.job_fingerprint import JobFingerprint
from streamkm.output.target import InMemoryOutput, Inspect, OutputTarget
from streamkm.runtime.comm import Comm
from streamkm.runtime.passes import UNSAVED
from streamkm.storage.container.array_spec import ArraySpec


class InMemoryWriter:
    """An `ArrayWriter` in memory."""

    inspection = UNSAVED

    def __init__(
        self,
        specs: Mapping[str, ArraySpec],
        inspect: Inspect | None,
        comm: Comm,
        owned: range | None,
    ) -> None:
        self._count = next(iter(specs.values())).shape[0]
        self._held = held = range(self._count) if owned is None else owned
        self._arrays = {n: np.empty((len(held), *s.shape[1:]), s.dtype) for n, s in specs.items()}
        self._inspect, self._comm, self._is_shared = inspect, comm, owned is None
        self._parts: list[tuple[str, int, Array]] = []

    def pending(self, *names: str) -> list[range]:
        return [range(self._count)]

    def put(self, name: str, start: int, values: Array) -> None:
        part = self._arrays[name][start - self._held.start :][: len(values)]
        part[:] = values
        self._parts += [(name, start, part)] * self._is_shared
        if self._inspect:
            self._inspect(name, start, part)

    def save(self) -> None:
        pass

    def complete(self) -> None:
        for rank, parts in enumerate(self._comm.allgather(self._parts)):
            for name, start, values in parts if rank != self._comm.rank else ():
                self._arrays[name][start : start + len(values)] = values

    def finish(self, small: Mapping[str, Array], attributes: Mapping[str, Any]) -> None:
        parts = {} if self._is_shared else dict.fromkeys(self._arrays, (self._held, self._count))
        self.finished = InMemoryOutput({**self._arrays, **small}, dict(attributes), parts)


class InMemoryTarget(OutputTarget):
    def subfolder(self, name: str) -> Path:
        with file_errors(folder := self.temporary() / name, "create"):
            self.runtime.comm.on_root(lambda: folder.mkdir(exist_ok=True))
        return folder

    def begin(self, fingerprint: Callable[[], JobFingerprint]) -> None:
        return None

    def writer(
        self,
        arrays: Mapping[str, ArraySpec],
        inspect: Inspect | None = None,
        owned: range | None = None,
    ) -> InMemoryWriter:
        self._arrays = InMemoryWriter(arrays, inspect, self.runtime.comm, owned)
        return self._arrays

    def commit(self) -> InMemoryOutput:
        self.runtime.comm.on_root(self.check_input)
        return self._arrays.finished
