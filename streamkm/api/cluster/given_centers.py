"""Starting centers from the user: an array, a file, or another run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.api.run import Run, load
from streamkm.core.arrays import Array
from streamkm.core.distance import to_unit_length
from streamkm.core.errors import StreamkmError
from streamkm.core.normalization import Normalization
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import INITIALIZERS
from streamkm.core.sparse_rows import dense, joined
from streamkm.data.statistics import LARGEST
from streamkm.jobs.column_matching import as_exported, mismatch, names_agree, to_match
from streamkm.jobs.job import Job
from streamkm.storage.columns.names import distinct
from streamkm.storage.container.reader import is_container, open_container
from streamkm.storage.table import Table


@dataclass(frozen=True)
class GivenCenters:
    values: Array  # As they were given, but with their columns in the order of the rows'.
    theirs: Normalization | None = None  # That of their run, if they come from one.
    their_flags: str = ""

    def normalized(self, ours: Normalization, spherical: bool) -> Array:
        """Centers from a file or an array are in the input's units, and are treated as rows are."""
        centers, theirs = self.values, self.theirs
        if theirs is None:
            return ours.apply(centers)
        if not theirs.equals(ours):
            alike = ours.unit_length and (ours.mean is None) == (theirs.mean is None)
            if theirs.unit_length and not alike:
                raise StreamkmError(
                    "The run in --init scaled its rows to unit length, and these rows are scaled "
                    f"otherwise. Pass {self.their_flags} as that run did, or give another --init."
                )
            centers = ours.apply(theirs.undo(centers))
        return to_unit_length(centers) if spherical else centers


def open_centers(job: Job, init: Any, table: Table, ks: list[int]) -> GivenCenters:
    width, wanted = table.shape[1], table.column_names
    names: Sequence[str] | None
    if run := _run_in(init):
        given, names = job.open(run.centers), run.attributes.column_names
    else:
        given = job.open(init, to_match(ReadOptions(), width, wanted))
        names = given.column_names
    order: list[int] | slice = slice(None)
    if wanted and names and [*names] != [*wanted]:
        own, found = as_exported(wanted), as_exported(names)
        unnamed = not run and found == distinct([""] * width)  # `export`'s x0, x1 and so on.
        if len(set(names)) == len(names) and sorted(own) == sorted(found):
            places = {name: at for at, name in enumerate(found)}
            order = [places[name] for name in own]
        elif not (names_agree(wanted, names) or (unnamed and {*own}.isdisjoint(found))):
            raise mismatch("--init", names, table.name, wanted, "or give centers without names")
    if [given.shape] != [(k, width) for k in ks]:
        raise StreamkmError(
            f"The starting centers are {given.shape[0]} × {given.shape[1]}, but k is "
            f"{','.join(map(str, ks))} and the rows have {width} columns."
        )
    segments = given.segments(range(ks[0]), ks[0])
    centers = dense(joined([given.read(segment.start, segment.stop) for segment in segments]))
    centers = np.ascontiguousarray(centers[:, order], np.float64)
    if not -LARGEST <= centers.min() <= centers.max() <= LARGEST:
        raise StreamkmError(f"The starting centers must be finite, and at most {LARGEST:g}.")
    if not run:
        return GivenCenters(centers)
    return GivenCenters(centers, run.normalization.of_columns(order), _scaling_flags(run))


def _run_in(init: Any) -> Run | None:
    if not isinstance(init, str | Path):
        return init if isinstance(init, Run) else None
    if not (path := Path(init)).exists():
        raise StreamkmError(
            f"--init must be one of {', '.join(INITIALIZERS)} or a file, not {str(init)!r}."
        )
    return load(path) if is_container(path) and open_container(path).is_run else None


def _scaling_flags(run: Run) -> str:
    flags = [f"`--normalize {run.settings.get('normalize')}`", "`--spherical`"]
    used = [run.settings.get("normalize", "none") != "none", run.settings.get("spherical")]
    return " and ".join(flag for flag, is_used in zip(flags, used, strict=True) if is_used)
