"""The `Table` over any stored array."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streamkm.core.arrays import Array, as_rows
from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.core.sparse_rows import Rows
from streamkm.storage.arrays.checksums import VerifiedArray, crc32c
from streamkm.storage.arrays.cubes import FlattenedArray, feature_axes
from streamkm.storage.arrays.fingerprints import fingerprint_bytes, fingerprint_values
from streamkm.storage.arrays.scale_and_fill import ScaleAndFill
from streamkm.storage.arrays.stored_array import NUMBER_KINDS, StoredArray, chunk_parts
from streamkm.storage.columns.roles import ID_BATCH_BYTES
from streamkm.storage.grid import Grid
from streamkm.storage.table import Table

if TYPE_CHECKING:
    from streamkm.runtime.context import Runtime
    from streamkm.storage.columns.records import Records

Fingerprint = Callable[[], dict[str, Any]]  # Called only when needed: it may read everything.


class ArrayTable(Table):
    """Ready once `select` has been called. `attributes` may declare a `ScaleAndFill`."""

    def __init__(
        self,
        stored: StoredArray,
        name: str,
        fingerprint: Fingerprint | None,
        facts: Mapping[str, str],
        attributes: Mapping[str, Any] | None = None,
        files: Callable[[], list[Path]] = list,
        *,
        grid: Grid | None = None,
        is_reversed: bool = False,
    ) -> None:
        """Without a `fingerprint`, the values make one. `grid` describes all axes.

        `is_reversed` says that users know the axes in the opposite order, as in Fortran.
        """
        check_numbers(name, stored.shape, stored.dtype)
        self._fingerprint = cache(fingerprint or (lambda: fingerprint_values(self._stored)))
        self._files, self._is_reversed = files, is_reversed
        self._packing = ScaleAndFill(attributes or {}, stored.dtype, name)
        self._columns: slice | list[int] = slice(None)
        self._features: list[int] | None = None  # If they are not a matrix's.
        self._ids: StoredArray | None = None
        self._with_all_columns: Table | None = None
        self.name, self.dtype, self.decoded = name, self._packing.dtype, stored.decoded
        self.facts = {**facts, **self._packing.identity()}
        shape = [*stored.shape][:: -1 if is_reversed else 1]
        self.all_axes, self.is_flat = grid or Grid(shape, [""] * len(shape)), len(shape) == 1
        self._read_from(stored)

    def name_rows(self, ids: StoredArray) -> None:
        self._ids, self.id_width = ids, ids.dtype.itemsize

    def select(self, options: ReadOptions, segment_bytes: int) -> Table:
        """Keep the axes and columns that the user chose."""
        self._refuse_id_column(options)
        self._flatten(feature_axes(self.name, self.all_axes, options), segment_bytes)
        picked = options.picked_among(self.shape[1], self.column_names)
        if options.columns is None and picked == [*range(self.shape[1])]:
            return self
        self._with_all_columns = copy(self)
        in_a_row = picked == list(range(picked[0], picked[-1] + 1))
        self._columns = slice(picked[0], picked[-1] + 1) if in_a_row else picked
        self.facts = {**self.facts, "columns used": f"{len(picked)} of {self.shape[1]}"}
        self.shape, self.statistics = (self.shape[0], len(picked)), None
        self.column_names = self.column_names and [self.column_names[at] for at in picked]
        return self

    def _refuse_id_column(self, options: ReadOptions) -> None:
        if options.id_column is not None:
            raise StreamkmError(
                f"--id-column is for text, Parquet and data frames, and {self.name} is an array. "
                "To leave a column out, use --exclude."
            )

    def _flatten(self, features: list[int], segment_bytes: int) -> None:
        count = len(self.all_axes.shape)
        rows = [axis for axis in range(count) if axis not in features]
        if rows != [0] or count > 2:
            self._features, self._ids, self.id_width = features, None, 0
            self.column_names = self.statistics = None
            grid = self.all_axes.along(rows)
            self.grid = grid if len(rows) > 1 or grid.coordinates else None
            names = (self.all_axes.axes[axis] or str(axis) for axis in features)
            self.facts = {**self.facts, "features": ", ".join(names) or "none"}
        if self._features is not None or self._is_reversed:
            stored = range(count)[:: -1 if self._is_reversed else 1]
            order = ([stored[axis] for axis in axes] for axes in (rows, features))
            largest = segment_bytes // self.dtype.itemsize
            self._read_from(FlattenedArray(self._stored, next(order), next(order), largest))

    def _read_from(self, stored: StoredArray) -> None:
        self._stored, self.shape = stored, (stored.shape[0], prod(stored.shape[1:]))
        self.segment_starts, self.read_bytes = stored.segment_starts(), stored.read_bytes
        self.is_slow = stored.is_slow
        if stored.decoded and (self._packing or self.dtype != stored.dtype):
            self.read_bytes += min(stored.segment_rows, self.shape[0]) * self.row_bytes

    def read(self, start: int, stop: int) -> Rows:
        return self._as_rows(self._stored.read(start, stop))

    def take(self, indices: Array) -> Rows:
        return self._as_rows(self._stored.take(indices))

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        ids = self._ids
        assert ids
        step = ids.segment_rows if ids.decoded else ID_BATCH_BYTES // self.id_width
        return (ids.read(first, last) for _, first, last in chunk_parts(start, stop, step))

    def records(self, runtime: "Runtime", others_only: bool) -> "Records | None":
        from streamkm.storage.columns.records import records_of  # Late: it needs Arrow.

        whole = self._with_all_columns
        return records_of(whole, runtime, others_only) if whole else None

    def files(self) -> list[Path]:
        return self._files()

    def content(self, share: float) -> Any:
        if isinstance(self._stored, VerifiedArray):  # Its checksums are in the identity already.
            return crc32c(self._ids.checksums) if isinstance(self._ids, VerifiedArray) else None
        return (
            fingerprint_values(self._ids) if self._ids else fingerprint_bytes(self.files(), share)
        )

    def identity(self) -> dict[str, Any]:
        identity = {"shape": [*self.shape], "type": self._stored.dtype.str, **self._fingerprint()}
        if self._columns != slice(None):
            identity["columns"] = np.arange(self._stored.shape[-1])[self._columns].tolist()
        identity |= {} if self._features is None else {"features": self._features}
        return identity | self._packing.identity()

    def _as_rows(self, values: Array) -> Array:
        values = (values if values.ndim == 2 else values.reshape(-1, 1))[:, self._columns]
        rows = self._packing.unpack(values) if self._packing else as_rows(values)
        if not rows.flags.aligned:
            rows = rows.copy()
        rows.flags.writeable = False
        return rows


def check_numbers(name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    if dtype.kind not in NUMBER_KINDS:
        raise StreamkmError(f"Rows must be real numbers, but {name} holds {dtype} values.")
    if not shape:
        raise StreamkmError(f"There are 0 dimensions in {name}: it is one value, and not rows.")
