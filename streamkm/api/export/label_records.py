"""What a run says of each row, as columns."""

from functools import partial

import numpy as np
import pyarrow as pa

from streamkm.api.run import Run
from streamkm.core.arrays import Array
from streamkm.runtime.context import Runtime
from streamkm.storage.columns.arrow_values import as_arrow, whole_numbers

IDS_AT_ONCE = 1 << 16


class LabelRecords:
    def __init__(
        self, run: Run, runtime: Runtime, with_input: bool, threshold: float | None
    ) -> None:
        """With a `threshold`, there are the columns of `dedup` too."""
        self._run, self._with_input, self._threshold = run, with_input, threshold
        self.label, self.distance = (
            ("cluster", "cluster_distance") if with_input else ("label", "distance")
        )
        self._has_ids = "ids" in run.output.names
        is_named = self._has_ids and (threshold is not None or not with_input)
        self._id_type = self._find_id_type() if is_named else "string"
        if self._has_ids and threshold is not None:  # A duplicate may be of any row.
            self._all_ids = runtime.scratch.zeros(run.count, run.output.read("ids", 0, 1).dtype)
            for start in range(0, run.count, IDS_AT_ONCE):
                stop = start + IDS_AT_ONCE
                self._all_ids[start:stop] = run.output.read("ids", start, stop)

    def keys(self, start: int, stop: int) -> pa.Table:
        columns = (self._run.output.read(name, start, stop) for name in ("labels", "distances"))
        return pa.table([*map(as_arrow, columns)], [self.label, self.distance])

    def read(self, start: int, stop: int) -> dict[str, pa.Array]:
        run, columns = self._run, {}
        read = partial(run.output.read, start=start, stop=stop)
        if not self._with_input and self._has_ids:
            columns["id"] = self._ids(read("ids"))
        elif not self._with_input:
            columns["row"] = as_arrow(np.arange(start, stop))
        columns[self.label] = as_arrow(labels := read("labels"))
        columns[self.distance] = as_arrow(read("distances"))
        if run.parents is not None:
            name = "cluster_group" if self._with_input else "group"
            columns[name] = as_arrow(np.where(labels < 0, -1, run.parents[labels]))
        if "top_labels" in run.output.names:
            labels, distances = read("top_labels"), read("top_distances")
            for place in range(1, labels.shape[1]):
                columns[f"{self.label}_{place + 1}"] = as_arrow(labels[:, place])
                columns[f"{self.distance}_{place + 1}"] = as_arrow(distances[:, place])
        if self._threshold is not None:
            columns["similarity"] = as_arrow(similarity := read("similarity"))
            columns["duplicate_of"] = self._names_of(read("duplicate_of"))
            columns["duplicate"] = as_arrow(similarity >= self._threshold)
        return columns

    def _names_of(self, rows: Array) -> pa.Array:
        if not self._has_ids:
            return as_arrow(rows, rows >= 0)
        wanted, places = np.unique(np.maximum(rows, 0), return_inverse=True)
        return self._ids(self._all_ids[wanted]).take(as_arrow(places, rows >= 0))

    def _ids(self, ids: Array) -> pa.Array:
        strings = as_arrow(np.ascontiguousarray(ids))
        return strings if self._id_type == "string" else whole_numbers(strings, self._id_type)

    def _find_id_type(self) -> str:
        """Where the input did not say, ids that are all whole numbers are taken for such."""
        run = self._run
        if run.attributes.id_type:
            return run.attributes.id_type
        for start in range(0, run.count, IDS_AT_ONCE):
            ids = np.ascontiguousarray(run.output.read("ids", start, start + IDS_AT_ONCE))
            if whole_numbers(as_arrow(ids)) is None:
                return "string"
        return "int64"
