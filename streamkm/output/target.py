"""Where a job builds its output: in NAME.partial, or in memory if it was given no name."""

import tempfile
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError, file_errors
from streamkm.output.input_watch import InputWatch
from streamkm.output.job_fingerprint import JobFingerprint
from streamkm.runtime.context import Runtime
from streamkm.runtime.passes import Pass
from streamkm.storage.container.array_spec import ArraySpec
from streamkm.storage.files.atomic_writes import remove, temporary_name
from streamkm.storage.files.visibility import visible
from streamkm.storage.table import Table

SPOOL, MEMO, PASSES = "spool", "counts", "passes"  # Subfolders.

# Sees every row of every array just once, on some rank: its name, the first row, the values.
Inspect: TypeAlias = Callable[[str, int, Array], None]


class OutputArrays(Protocol):
    """Finished arrays and attributes, as `Container` has them."""

    attributes: dict[str, Any]
    names: list[str]

    def shape(self, name: str) -> tuple[int, ...]: ...
    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array: ...


class InMemoryOutput:
    """An `OutputArrays` in memory."""

    def __init__(
        self,
        arrays: Mapping[str, Array],
        attributes: dict[str, Any],
        parts: Mapping[str, tuple[range, int]] | None = None,
    ) -> None:
        """`parts` has, for arrays that are held only in part, the rows held and the rows in all."""
        self._arrays, self.names, self.attributes = arrays, list(arrays), attributes
        self._parts = parts or {}

    def shape(self, name: str) -> tuple[int, ...]:
        shape = self._arrays[name].shape
        return (self._parts[name][1], *shape[1:]) if name in self._parts else shape

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        if name not in self._parts:
            return self._arrays[name][start:stop]
        held, count = self._parts[name]
        if (rows := range(count)[start:stop]) and (
            rows.start < held.start or rows.stop > held.stop
        ):
            raise StreamkmError("Each rank has only its own labels. Give the run an output.")
        return self._arrays[name][rows.start - held.start :][: len(rows)]


class ArrayWriter(Protocol):
    """Arrays that are being written, as by `ContainerWriter`."""

    inspection: Pass

    def pending(self, *names: str) -> list[range]: ...
    def put(self, name: str, start: int, values: Array) -> None: ...
    def save(self) -> None: ...
    def complete(self) -> None: ...
    def finish(self, small: Mapping[str, Array], attributes: Mapping[str, Any]) -> None: ...


def overlaps(pending: Sequence[range], rows: range) -> bool:
    at = bisect_right(pending, rows.start, key=attrgetter("stop"))
    return at < len(pending) and pending[at].start < rows.stop


def copy_ids(table: Table, rows: range, writer: ArrayWriter) -> None:
    start = rows.start
    for ids in table.read_ids(rows.start, rows.stop):
        writer.put("ids", start, ids)
        start += len(ids)


class OutputTarget(ABC):
    """Methods are collective unless they say otherwise."""

    output: Path | None = None
    folder: Path | None = None  # Lasts from one attempt to the next.

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.watch = runtime, InputWatch()
        self._temporary: Path | None = None

    def spool(self) -> Path:
        """Room for copies of text, which are of no use to a later attempt. All ranks can see it."""
        comm, scratch = self.runtime.comm, self.runtime.scratch_folder
        if self.folder and not (scratch and comm.node_size == comm.size):
            return self.subfolder(SPOOL)  # Other nodes may not see this one's scratch folder.
        return self.temporary()

    def temporary(self) -> Path:
        """A folder that lasts until `close`, or after a kill until the next job makes one."""
        comm, parent = self.runtime.comm, self.runtime.scratch_folder or Path(tempfile.gettempdir())
        if comm.node_size < comm.size:  # Each node may have its own of those.
            parent = self.folder or Path.cwd()

        def create() -> Path:
            with file_errors(parent, "write in"):
                (folder := temporary_name(parent)).mkdir(0o700)
            return folder

        self._temporary = self._temporary or comm.on_root(create)
        return visible(self._temporary, comm)

    def check_input(self) -> None:
        """Not collective. Only the first rank watches the files."""
        self.watch.check()

    def close(self) -> None:
        """Not collective."""
        if self._temporary and self.runtime.comm.rank == 0:
            remove(self._temporary)

    @abstractmethod
    def subfolder(self, name: str) -> Path:
        """A folder for a step of the job."""

    @abstractmethod
    def begin(self, fingerprint: Callable[[], JobFingerprint]) -> OutputArrays | None:
        """Take up earlier work that fits the fingerprint. Return an output that it continues."""

    @abstractmethod
    def writer(
        self,
        arrays: Mapping[str, ArraySpec],
        inspect: Inspect | None = None,
        owned: range | None = None,
    ) -> ArrayWriter:
        """Of the output. In memory, a rank keeps only the rows `owned`, if those are given."""

    @abstractmethod
    def commit(self) -> OutputArrays:
        """Give the finished output its name."""

    def before_saving(self) -> None:  # noqa: B027
        """Not collective. From now on the folder holds work that must outlive a failure."""
