"""What a format has to provide to `ContainerWriter`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from streamkm.core.arrays import Array
from streamkm.storage.container.array_spec import ArraySpec


class FormatWriter(ABC):
    """The first rank calls `create` or `reopen`, and at last `seal`. Any thread may `write`."""

    def __init__(self, path: Path, arrays: Mapping[str, ArraySpec], notes: Path) -> None:
        self.path, self.arrays = path, arrays
        self.notes = notes  # A folder for what is needed only until the container is complete.
        self.offsets: dict[str, Array] = {}  # Set on the first rank, and handed to the others.

    @abstractmethod
    def create(self) -> None:
        """Make the container, marked as unfinished, with room for every chunk."""

    @abstractmethod
    def reopen(self) -> None:
        """Undo whatever an earlier attempt did in `seal`, and keep its chunks."""

    @abstractmethod
    def write(self, name: str, chunk: int, values: Array) -> None:
        """Store one chunk's rows, which are contiguous and of the stored type."""

    @abstractmethod
    def read(self, name: str, chunk: int) -> Array | bytes:
        """The uncompressed bytes of a chunk that was written, with its padding."""

    @abstractmethod
    def sync(self, chunks: Sequence[tuple[str, int]]) -> None:
        """Return once these chunks, which this rank wrote, are on the disk."""

    @abstractmethod
    def seal(self, small: Mapping[str, Array], attributes: Mapping[str, Any]) -> None:
        """Add the last arrays and the attributes, and make all of it durable."""
