"""Where a job builds its output: in NAME.partial, or in memory if it was given no name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from streamkm.base.arrays import Array
from streamkm.jobs.recipe import Recipe
from streamkm.storage.containers import ArraySpec

# Sees every row of every array just once, on some rank: its name, the first row, the values.
Inspect: TypeAlias = Callable[[str, int, Array], None]


class Output(Protocol):
    """Finished arrays and attributes, as `Container` has them."""

    attributes: dict[str, Any]
    names: list[str]

    def shape(self, name: str) -> tuple[int, ...]: ...
    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array: ...


class HeldOutput:
    """An `Output` in memory."""

    def __init__(self, arrays: Mapping[str, Array], attributes: dict[str, Any]) -> None:
        self._arrays, self.names, self.attributes = arrays, list(arrays), attributes

    def shape(self, name: str) -> tuple[int, ...]:
        return self._arrays[name].shape

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        return self._arrays[name][start:stop]


class Filling(Protocol):
    """Arrays that are being written, as by `Writer`."""

    def pending(self) -> list[range]: ...
    def put(self, name: str, start: int, values: Array) -> None: ...
    def save(self) -> None: ...
    def complete(self) -> None: ...
    def finish(self, small: Mapping[str, Array], attributes: Mapping[str, Any]) -> None: ...


class Workplace(ABC):
    """Methods are collective unless they say otherwise."""

    output: Path | None = None
    folder: Path | None = None  # Lasts from one attempt to the next.

    @abstractmethod
    def subfolder(self, name: str) -> Path:
        """Room for a step of the job."""

    @abstractmethod
    def begin(self, recipe: Callable[[], Recipe]) -> Output | None:
        """Take up earlier work that fits the recipe. Return an output that it continues."""

    @abstractmethod
    def writer(self, arrays: Mapping[str, ArraySpec], inspect: Inspect | None = None) -> Filling:
        """Of the output."""

    @abstractmethod
    def commit(self) -> Output:
        """Give the finished output its name."""

    def before_saving(self) -> None:  # noqa: B027
        """Not collective. From now on the folder holds work that must outlive a failure."""
