"""The target of a job that has no output file. Every rank ends with the whole result."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import file_errors
from streamkm.output.job_fingerprint import JobFingerprint
from streamkm.output.target import InMemoryOutput, Inspect, OutputTarget
from streamkm.runtime.context import Runtime
from streamkm.storage.container.array_spec import ArraySpec


class InMemoryWriter:
    """A `ArrayWriter` in memory."""

    def __init__(self, specs: Mapping[str, ArraySpec], inspect: Inspect | None, runtime: Runtime):
        self._arrays = {name: np.empty(spec.shape, spec.dtype) for name, spec in specs.items()}
        self._inspect, self._comm = inspect, runtime.comm
        self._parts: list[tuple[str, int, Array]] = []

    def pending(self) -> list[range]:
        return [range(len(next(iter(self._arrays.values()))))]

    def put(self, name: str, start: int, values: Array) -> None:
        part = self._arrays[name][start : start + len(values)]
        part[:] = values
        self._parts.append((name, start, part))
        if self._inspect:
            self._inspect(name, start, part)

    def save(self) -> None:
        pass

    def complete(self) -> None:
        for rank, parts in enumerate(self._comm.allgather(self._parts)):
            for name, start, values in parts if rank != self._comm.rank else ():
                self._arrays[name][start : start + len(values)] = values

    def finish(self, small: Mapping[str, Array], attributes: Mapping[str, Any]) -> None:
        self.finished = InMemoryOutput({**self._arrays, **small}, dict(attributes))


class InMemoryTarget(OutputTarget):
    def subfolder(self, name: str) -> Path:
        with file_errors(folder := self.temporary() / name, "create"):
            self.runtime.comm.on_root(lambda: folder.mkdir(exist_ok=True))
        return folder

    def begin(self, fingerprint: Callable[[], JobFingerprint]) -> None:
        return None

    def writer(
        self, arrays: Mapping[str, ArraySpec], inspect: Inspect | None = None
    ) -> InMemoryWriter:
        self._arrays = InMemoryWriter(arrays, inspect, self.runtime)
        return self._arrays

    def commit(self) -> InMemoryOutput:
        self.runtime.comm.on_root(self.check_input)
        return self._arrays.finished
