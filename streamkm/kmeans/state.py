"""What the initializers and Lloyd's loop hand to their caller."""

from dataclasses import dataclass
from typing import Any

from streamkm.core.arrays import Array


@dataclass(frozen=True)
class SearchState:
    """What an initializer needs in order to go on, if its centers so far are not enough."""

    notes: dict[str, Any]  # JSON, with the number of the next "step".
    arrays: dict[str, Array]


@dataclass(frozen=True)
class InitialCenters:
    """Starting centers, or those chosen so far."""

    centers: Array
    complete: bool = True
    candidates: tuple[dict[str, Any], ...] = ()  # If several were compared: loss and silhouette.
    search: SearchState | None = None
    group_centers: Array | None = None  # For `--probes`, if they have been found already.
    prices: Array | None = None  # For size limits.


@dataclass(frozen=True)
class LloydState:
    """All that a run needs in order to go on. Labels and bounds are only caches."""

    centers: Array
    history: tuple[float, ...] = ()  # The loss of each assignment; the last one was to `centers`.
    loss_decrease: float | None = None  # Between the last two assignments.
    last_summed_loss: float = 0.0  # The last loss in the history that was summed afresh.

    @property
    def iteration(self) -> int:
        return max(len(self.history) - 1, 0)


@dataclass(frozen=True)
class LloydResult:
    """The end of a run. The engine holds the labels and distances that belong to it."""

    state: LloydState
    sizes: Array
    inertia: float
    converged: bool
