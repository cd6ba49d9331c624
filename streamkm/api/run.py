"""The result of `cluster`, `update`, `predict` or `dedup`."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.normalization import Normalization
from streamkm.jobs.model import Model
from streamkm.output.target import OutputArrays
from streamkm.storage.container.reader import RUN_COMES_FIRST, open_container
from streamkm.storage.container.schema import RunAttributes

FEW_ROWS = 1 << 20
PER_ROW = {
    "labels",
    "distances",
    "top_labels",
    "top_distances",
    "ids",
    "similarity",
    "duplicate_of",
}


class Run:
    """Arrays that are in a file are read when they are first asked for."""

    def __init__(
        self,
        output: OutputArrays,
        path: Path | None = None,
        resumed_from: int | None = None,
        timings: Mapping[str, float] | None = None,
        owned: range | None = None,
    ) -> None:
        self.output, self.path = output, path
        self.owned = owned  # With local rows: those of this rank, which `labels` and the like hold.
        self.resumed_from = resumed_from  # The iteration that this call went on from.
        self.timings = dict(timings or {})  # Seconds, for each stage of this call.
        self.attributes = found = RunAttributes.parse(output.attributes)
        self.inertia, self.n_iter, self.converged = found.inertia, found.n_iter, found.converged
        self.settings, self.candidates = found.settings, list(found.candidates)
        self.exact_share = found.exact_share  # With `probes`: of the labels, on a sample.

    @cached_property
    def labels(self) -> Array:
        """(n,) int32; −1 for a skipped row."""
        return self._read("labels")

    @cached_property
    def distances(self) -> Array:
        """(n,) from each normalized row to its center; NaN for a skipped row."""
        return self._read("distances")

    @cached_property
    def top_labels(self) -> Array:
        """(n, top), nearest first."""
        return self._read("top_labels") if self._has("top_labels") else self.labels[:, None]

    @cached_property
    def top_distances(self) -> Array:
        """(n, top)."""
        return self._read("top_distances") if self._has("top_labels") else self.distances[:, None]

    @cached_property
    def ids(self) -> Array | None:
        """(n,) text, if the input names its rows."""
        return np.strings.decode(self._read("ids"), "utf-8") if self._has("ids") else None

    @cached_property
    def centers(self) -> Array:
        """(k, d) float64, among the normalized rows."""
        return self._read("centers")

    @cached_property
    def parents(self) -> Array | None:
        """(k,) int32: the group of each center, if the run has used `probes`."""
        return self._optional("parents")

    @cached_property
    def group_centers(self) -> Array | None:
        """(about √k, d) float64, if the run has used `probes`."""
        return self._optional("group_centers")

    @cached_property
    def prices(self) -> Array | None:
        """(k,) with size limits: what `predict` adds to each center's squared distances."""
        return self._optional("prices")

    @cached_property
    def fill(self) -> Array | None:
        """(d,) the columns' means, if they stand in for missing cells."""
        return self._optional("fill")

    @cached_property
    def similarity(self) -> Array | None:
        """(n,) after `dedup`: the highest cosine to an earlier row of the cluster, or NaN."""
        return self._optional("similarity")

    @cached_property
    def duplicate_of(self) -> Array | None:
        """(n,) the number of that row, or −1."""
        return self._optional("duplicate_of")

    @property
    def duplicate(self) -> Array | None:
        """(n,) whether the similarity reaches the threshold."""
        threshold = self.attributes.threshold
        return (
            None if self.similarity is None or threshold is None else self.similarity >= threshold
        )

    @cached_property
    def sizes(self) -> Array:
        """(k,) rows in each cluster."""
        return self._read("sizes")

    @cached_property
    def masses(self) -> Array | None:
        """(k,) what each center weighs in an `update`. None if the run has not recorded that."""
        if self._has("masses"):
            return self._read("masses")
        is_unknown = self.attributes.predicted or self.settings.get("weights")
        return None if is_unknown else self.sizes.astype(np.float64)

    @cached_property
    def history(self) -> Array:
        """(n_iter + 1,) the loss of each assignment."""
        return self._read("history")

    @cached_property
    def normalization(self) -> Normalization:
        columns = (self._read("mean"), self._read("scale")) if self._has("mean") else (None, None)
        return Normalization(self.attributes.unit_length, *columns)

    @cached_property
    def count(self) -> int:
        return self.output.shape("labels")[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """For a raster or cube, that of the axes that count the rows; otherwise (n,)."""
        return tuple(grid["shape"]) if (grid := self.attributes.grid) else (self.count,)

    @property
    def facts(self) -> dict[str, str]:
        """What was used of the input, and what was left out."""
        return self.attributes.facts

    @property
    def model(self) -> Model:
        origin = self.attributes, self.history, self.path
        optional = self.group_centers, self.fill, self.masses, self.prices
        return Model(self.centers, self.normalization, *origin, *optional)

    def prefetched(self) -> Self:
        """Read now what is small, so that it outlives a file that is replaced or removed."""
        per_row = (
            ("labels", "distances", "similarity", "duplicate_of") if self.count <= FEW_ROWS else ()
        )
        small = "centers", "sizes", "history", "normalization", "parents", "group_centers", "fill"
        for name in (*small, "masses", "prices", *per_row):
            getattr(self, name)
        return self

    def predict(self, data: Any, **options: Any) -> Array:
        """The label of each row of `data`. For distances too, call `streamkm.predict`."""
        from streamkm.jobs.prediction import label_rows  # Late: `info` and `export` need no numba.

        done, owned = label_rows(
            self.model, data, wanted="all" if options.get("output") else "labels", **options
        )
        return Run(done, owned=owned).labels

    def sources(self) -> list[Path]:
        """Where the input was, if it came from files."""
        return self._resolved(self.attributes.source)

    def weights_sources(self) -> list[Path]:
        return self._resolved(self.attributes.weights_source)

    def files(self) -> list[Path]:
        """The run's own, and those of its input and its weights."""
        return [*filter(None, [self.path]), *self.sources(), *self.weights_sources()]

    def summary(self) -> dict[str, Any]:
        """The main results, as JSON."""
        k, width = self.centers.shape
        optional = {"exact_share": self.exact_share, "duplicates": self.attributes.duplicates}
        return {
            "output": self.path and str(self.path),
            "rows": self.count,
            "skipped": self.count - int(self.sizes.sum()),
            "columns": width,
            "k": k,
            "inertia": self.inertia,
            "n_iter": self.n_iter,
            "converged": self.converged,
            **{name: value for name, value in optional.items() if value is not None},
            "resumed_from": self.resumed_from,
            "candidates": self.candidates,
            "timings": self.timings,
        }

    def __getstate__(self) -> dict[str, Any]:
        """What is large stays in its file."""
        if self.path and self.prefetched().count <= FEW_ROWS:
            _ = self.ids, self.top_labels, self.top_distances
        return self.__dict__

    def __repr__(self) -> str:
        shown = ("rows", "k", "inertia", "n_iter", "converged")
        return f"Run({', '.join(f'{n}={v!r}' for n, v in self.summary().items() if n in shown)})"

    def _resolved(self, paths: list[str] | None) -> list[Path]:
        folder = self.path.resolve().parent if self.path else Path()
        return [(folder / path).resolve() for path in paths or ()]

    def _has(self, name: str) -> bool:
        return name in self.output.names

    def _optional(self, name: str) -> Array | None:
        return self._read(name) if self._has(name) else None

    def _read(self, name: str) -> Array:
        rows = self.owned if name in PER_ROW else None
        ends = () if rows is None else (rows.start, rows.stop)
        return np.require(self.output.read(name, *ends), requirements="W")


def load(run: Any) -> Run:
    """The finished run at a path."""
    if isinstance(run, Run):
        return run
    container = open_container(Path(run))
    if not container.is_run:
        raise StreamkmError(f"{run} is a store, not a run. {RUN_COMES_FIRST}")
    return Run(container, Path(run))
