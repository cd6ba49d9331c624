"""pandas data frames, read column by column where they lie."""

from functools import partial
from typing import Any

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.errors import StreamkmError
from streamkm.base.reading import Reading, pick_columns, pick_id_column
from streamkm.storage.binary import BinaryTable
from streamkm.storage.memory import HeldArray
from streamkm.storage.stamps import stamp_content
from streamkm.storage.stored import NUMBER_KINDS, Stored


def open_frame(frame: Any, reading: Reading) -> BinaryTable:
    names = [str(name) for name in frame.columns]
    numeric = [dtype.kind in NUMBER_KINDS for dtype in frame.dtypes]
    id_column = None
    if reading.id_column is not None:
        id_column = pick_id_column(reading.id_column, len(names), names)
    if reading.columns is None:
        picked = [at for at, usable in enumerate(numeric) if usable and at != id_column]
    else:
        picked = pick_columns(reading.columns, len(names), names)
    if not picked:
        raise StreamkmError("The data frame has no numeric column.")
    if others := [names[at] for at in picked if not numeric[at]]:
        raise StreamkmError(f"Column {others[0]!r} of the data frame is not numeric.")

    columns = [column for _, column in frame.items()]
    stored = _Columns([_numbers(columns[at]) for at in picked])
    aside = [names[at] for at in sorted(set(range(len(names))) - set(picked))]
    facts = {"set aside": ", ".join(aside)} if aside else {}
    table = BinaryTable(stored, "the data frame", partial(stamp_content, stored), facts)
    table.resident, table.column_names = True, [names[at] for at in picked]
    ids = _natural_ids(frame.index, columns) if id_column is None else columns[id_column]
    if ids is not None and len(ids):
        table.name_rows(HeldArray(np.array([str(name).encode() for name in ids], np.bytes_)))
    return table


class _Columns(Stored):
    def __init__(self, columns: list[Array]) -> None:
        dtype = np.result_type(*{column.dtype for column in columns})
        super().__init__((len(columns[0]), len(columns)), dtype)
        self._columns = columns

    def read(self, start: int, stop: int) -> Array:
        return np.array([column[start:stop] for column in self._columns], self.dtype).T


def _numbers(column: Any) -> Array:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return column.to_numpy(np.float64, na_value=np.nan)  # A type that has pandas' own NA.


def _natural_ids(index: Any, columns: list[Any]) -> Any:
    """The index, unless it merely counts the rows; else the first column of text, or None."""
    if index.dtype.kind not in "iu" or not np.array_equal(index, np.arange(len(index))):
        return index
    return next((column for column in columns if column.dtype.kind in "OSU"), None)
