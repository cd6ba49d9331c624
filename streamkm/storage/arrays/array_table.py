"""The `Table` over any stored array."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array, as_rows
from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions, pick_columns
from streamkm.storage.arrays.checksums import VerifiedArray, crc32c
from streamkm.storage.arrays.fingerprints import fingerprint_bytes, fingerprint_values
from streamkm.storage.arrays.scale_and_fill import ScaleAndFill
from streamkm.storage.arrays.stored_array import NUMBER_KINDS, StoredArray, chunk_parts
from streamkm.storage.columns.roles import ID_BATCH_BYTES
from streamkm.storage.table import Table

Fingerprint = Callable[[], dict[str, Any]]  # Called only when needed: it may read everything.


class ArrayTable(Table):
    """An array of one dimension is one column. `attributes` may declare a `ScaleAndFill`."""

    def __init__(
        self,
        stored: StoredArray,
        name: str,
        fingerprint: Fingerprint,
        facts: Mapping[str, str],
        attributes: Mapping[str, Any] | None = None,
        files: Callable[[], list[Path]] = list,
    ) -> None:
        check_matrix(name, stored.shape, stored.dtype)
        self._stored, self._fingerprint = stored, cache(fingerprint)
        self._files = files
        self._packing = ScaleAndFill(attributes or {}, stored.dtype, name)
        self._columns: slice | list[int] = slice(None)
        self._ids: StoredArray | None = None
        self.name, self.dtype, self.decoded = name, self._packing.dtype, stored.decoded
        self.shape = (stored.shape[0], stored.shape[-1] if len(stored.shape) == 2 else 1)
        self.segment_starts = range(0, stored.shape[0], stored.segment_rows)
        self.read_bytes = stored.read_bytes
        self.facts = {**facts, **self._packing.identity()}

    def name_rows(self, ids: StoredArray) -> None:
        self._ids, self.id_width = ids, ids.dtype.itemsize

    def select(self, options: ReadOptions) -> None:
        """Keep the columns that the user chose."""
        if options.id_column is not None:
            raise StreamkmError(
                f"--id-column is for text, Parquet and data frames, and {self.name} is an array. "
                "To leave a column out, name the others with --columns."
            )
        if (choice := options.choice_among(self.shape[1], self.column_names)) is None:
            return
        picked = pick_columns(choice, self.shape[1], self.column_names)
        if options.columns is None and picked == [*range(self.shape[1])]:
            return
        in_a_row = picked == list(range(picked[0], picked[-1] + 1))
        self._columns = slice(picked[0], picked[-1] + 1) if in_a_row else picked
        self.facts = {**self.facts, "columns used": f"{len(picked)} of {self.shape[1]}"}
        self.shape, self.statistics = (self.shape[0], len(picked)), None
        self.column_names = self.column_names and [self.column_names[at] for at in picked]

    def read(self, start: int, stop: int) -> Array:
        return self._as_rows(self._stored.read(start, stop))

    def take(self, indices: Array) -> Array:
        return self._as_rows(self._stored.take(indices))

    def read_ids(self, start: int, stop: int) -> Iterator[Array]:
        ids = self._ids
        assert ids
        step = ids.segment_rows if ids.decoded else ID_BATCH_BYTES // self.id_width
        return (ids.read(first, last) for _, first, last in chunk_parts(start, stop, step))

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
        return identity | self._packing.identity()

    def _as_rows(self, values: Array) -> Array:
        values = (values if values.ndim == 2 else values.reshape(-1, 1))[:, self._columns]
        rows = self._packing.unpack(values) if self._packing else as_rows(values)
        if not rows.flags.aligned:
            rows = rows.copy()
        rows.flags.writeable = False
        return rows


def check_matrix(name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    if dtype.kind not in NUMBER_KINDS:
        raise StreamkmError(f"Rows must be real numbers, but {name} holds {dtype} values.")
    if len(shape) not in (1, 2):
        raise StreamkmError(
            f"There are {len(shape)} dimensions in {name}, of shape {tuple(shape)}. "
            "Reshape it to two: rows × columns."
        )
