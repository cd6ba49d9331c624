"""How far a clustering has come, saved in two files in turn, so that one is always whole."""

import json
import zipfile
import zlib
from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.kmeans.state import InitialCenters, LloydState, SearchState
from streamkm.storage.container.manifest import FORMAT_VERSION, check_version
from streamkm.storage.files.atomic_writes import write_atomically

SEARCH = "search_"  # Before the names of the initializer's arrays.
OPTIONAL = ("group_centers", "start_prices")
DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Checkpoint:
    """The centers so far. Once they are all chosen, the state of the iterations as well."""

    state: LloydState
    started: bool = True
    candidates: tuple[dict[str, Any], ...] = ()
    search: SearchState | None = None
    group_centers: Array | None = None
    start_prices: Array | None = None  # See `LimitedDataset`.
    sparse: bool | None = None  # True if the rows are.

    @classmethod
    def of_start(cls, start: InitialCenters) -> "Checkpoint":
        rest = start.complete, start.candidates, start.search, start.group_centers, start.prices
        return cls(LloydState(start.centers), *rest)

    def as_start(self) -> InitialCenters:
        return InitialCenters(self.state.centers, self.started, self.candidates, self.search)

    @classmethod
    def restore(
        cls, names: Container[str], read: Callable[[str], Array], notes: dict[str, Any]
    ) -> "Checkpoint":
        """From the arrays and notes of a checkpoint, or of a finished run."""
        centers, history = np.require(read("centers"), requirements="W"), read("history").tolist()
        state = LloydState(centers, tuple(history), notes["fall"], notes["summed"])
        optional: dict[str, Any] = {name: read(name) for name in OPTIONAL if name in names}
        optional["sparse"] = notes.get("sparse")
        return cls(state, notes["started"], tuple(notes["candidates"]), None, **optional)

    @property
    def notes(self) -> dict[str, Any]:
        """All but the centers and the history, as JSON."""
        return {
            "fall": self.state.loss_decrease,
            "summed": self.state.last_summed_loss,
            "started": self.started,
            "candidates": self.candidates,
            "sparse": self.sparse,
        }

    @property
    def optional_arrays(self) -> dict[str, Array]:
        return {name: values for name in OPTIONAL if (values := getattr(self, name)) is not None}

    @property
    def advance(self) -> tuple[int, int]:
        return len(self.state.history), len(self.state.centers)

    @property
    def progress(self) -> tuple[int, ...]:
        """Rises from each checkpoint to the next. A search may start over, in float32."""
        notes = self.search.notes if self.search else {}
        phase = self.started, "has_far_rows" in notes, not notes.get("is_int8")
        return *phase, notes.get("step", 0), *self.advance


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._files = [folder / f"checkpoint-{letter}.npz" for letter in "ab"]

    def load(self) -> Checkpoint | None:
        """The farthest one that is whole."""
        found = [(checkpoint, file) for file in self._files if (checkpoint := _read(file))]
        if not found:
            return None
        checkpoint, file = max(found, key=lambda pair: pair[0].progress)
        self._files.sort(key=lambda other: other == file)  # The next save spares this one.
        return checkpoint

    def save(self, checkpoint: Checkpoint) -> None:
        notes = {"format_version": FORMAT_VERSION, **checkpoint.notes}
        state, search = checkpoint.state, checkpoint.search
        arrays: dict[str, Any] = {"centers": state.centers, "history": np.array(state.history)}
        arrays |= checkpoint.optional_arrays
        if search:
            notes["search"] = search.notes
            arrays |= {SEARCH + name: values for name, values in search.arrays.items()}
        with write_atomically(self._files[0]) as file:
            np.savez(file, notes=json.dumps(notes), **arrays)
        self._files.reverse()


def _read(path: Path) -> Checkpoint | None:
    """None if the file is absent or torn. One of another version is refused."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            if arrays.zip.testzip() is not None:
                return None
            notes = json.loads(arrays["notes"].item())
            check_version(path, notes.get("format_version"))
            found = Checkpoint.restore(arrays, arrays.get, notes)
            if "search" not in notes:
                return found
            own = {name.removeprefix(SEARCH): arrays[name] for name in arrays if SEARCH in name}
            return replace(found, search=SearchState(notes["search"], own))
    except StreamkmError:
        raise
    except DAMAGE:
        return None
