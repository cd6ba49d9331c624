"""The attributes of stores and runs, in format version 1. docs/formats.md describes them."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self


@dataclass(frozen=True, kw_only=True)
class ContainerAttributes:
    """What every container says of its origin. A field that is None is not stored."""

    kind: ClassVar[str]
    recipe: dict[str, Any] | None = None  # The job's fingerprint; None for a result in memory.
    source: list[str] | None = None  # The input's paths, from the container's folder.
    reading: dict[str, Any] = field(default_factory=dict)  # The options it was read with.
    column_names: list[str] | None = None
    id_type: str | None = None  # See `Table`.
    facts: dict[str, str] = field(default_factory=dict)  # What was used and left out, for people.
    grid: dict[str, Any] | None = None  # The fields of `Grid`.
    first_index: int | None = None  # Of libsvm's columns.

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        """A field that an older container lacks has its default."""
        return cls(**{spec.name: stored[spec.name] for spec in fields(cls) if spec.name in stored})

    def to_json(self) -> dict[str, Any]:
        stored = {name: value for name, value in vars(self).items() if value is not None}
        return {"kind": self.kind, **stored}


@dataclass(frozen=True, kw_only=True)
class StoreAttributes(ContainerAttributes):
    kind = "store"
    survey: dict[str, Any] | None = None  # The fields of `DataStatistics`.
    missing_cells: int = 0
    columns: int | None = None  # If the rows are sparse.


@dataclass(frozen=True, kw_only=True)
class RunAttributes(ContainerAttributes):
    kind = "run"
    unit_length: bool = False
    inertia: float = 0.0
    n_iter: int = 0
    converged: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    candidates: list[dict[str, Any]] = field(default_factory=list)
    weights_source: list[str] | None = None
    sparse: bool | None = None  # True if the rows were.
    probes: int | None = None  # That these labels were found with.
    exact_share: float | None = None  # Of the labels, on a sample, if there were probes.
    predicted: bool | None = None  # True if `predict` wrote the run.
    updated: bool | None = None  # True if `update` did.
    threshold: float | None = None  # If `dedup` wrote the run.
    duplicates: int | None = None  # The rows that reach it.
    # What it takes to continue the run; see `Checkpoint`.
    fall: float | None = None
    summed: float | None = None
    started: bool | None = None

    @property
    def job(self) -> str:
        """That found the labels."""
        return "predict" if self.predicted else "update" if self.updated else "cluster"

    def to_json(self) -> dict[str, Any]:
        """Version 0.1.0 needs a `fall` beside `started`, even if it is null."""
        return ({"fall": None} if self.started else {}) | super().to_json()
