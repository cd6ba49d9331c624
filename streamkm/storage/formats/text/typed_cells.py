"""All the columns of a text file, each in the narrowest type that loses nothing of it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streamkm.core.arrays import Array
from streamkm.runtime.thread_pool import ThreadPool
from streamkm.storage.columns.arrow_values import as_arrow, whole_numbers
from streamkm.storage.columns.names import distinct
from streamkm.storage.columns.records import Records
from streamkm.storage.formats.text.cells import Cells
from streamkm.storage.formats.text.dialect import Dialect
from streamkm.storage.formats.text.lines import Lines
from streamkm.storage.formats.text.numbers import MISSING, NotANumber
from streamkm.storage.formats.text.parser import parse_rows, parse_text, split_rows
from streamkm.storage.formats.text.string_views import matches

WHOLE, FRACTION, TEXT = range(len(TYPES := (pa.int64(), pa.float64(), pa.string())))
CODE = r"(?:\+|0\d).*|-?\d{16,}"  # Postal codes, phone numbers, and more digits than a float has.


class TypedCells:
    def __init__(
        self,
        lines: Callable[[int, int], AbstractContextManager[Lines]],
        edges: Sequence[int],
        dialect: Dialect,
        names: Sequence[str] | None,
        others_only: bool,
    ) -> None:
        """`edges` are those of the segments, and `lines` gives rows within one."""
        self._lines, self._edges, self._dialect = lines, edges, dialect
        self._names = distinct(names or [""] * dialect.width)
        self._numbers = () if others_only else dialect.columns
        self._others = sorted({*range(dialect.width)} - {*dialect.columns})
        self._columns = sorted([*self._numbers, *self._others])

    def records(self, pool: ThreadPool) -> Records:
        """This costs a pass, since the last line may change a type."""
        segments = [*pairwise(self._edges)] if self._columns else []
        kinds = np.full(self._dialect.width, WHOLE)
        kinds = reduce(np.maximum, pool.stream(self._kinds, segments), kinds)
        schema = pa.schema((self._names[at], TYPES[kinds[at]]) for at in self._columns)

        def read(start: int, stop: int) -> pa.Table:
            with self._lines(start, stop) as rows:
                cells = split_rows(rows, self._dialect)
                columns = {at: self._cast(rows, cells, at, kinds[at]) for at in self._others}
                for at, values in zip(self._numbers, self._values(rows, cells).T, strict=True):
                    numbers = values if kinds[at] else np.nan_to_num(values).astype(np.int64)
                    columns[at] = as_arrow(numbers, ~np.isnan(values))
            return pa.Table.from_arrays([columns[at] for at in self._columns], schema=schema)

        row_bytes = read(0, self._edges[1]).nbytes // self._edges[1] + 1
        return Records(schema, read, self._edges, row_bytes)

    def _kinds(self, segment: tuple[int, int]) -> Array:
        kinds = np.full(self._dialect.width, WHOLE)
        with self._lines(*segment) as rows:
            cells = split_rows(rows, self._dialect)
            values = self._values(rows, cells)
            fractions = (np.abs(values) >= 2**53) | (np.floor(values) < values)
            kinds[[*self._numbers]] = np.where(fractions.any(axis=0), FRACTION, WHOLE)
            for at in self._others:
                fit = (kind for kind in (WHOLE, FRACTION) if self._cast(rows, cells, at, kind))
                kinds[at] = next(fit, TEXT)
        return kinds

    def _values(self, rows: Lines, cells: Cells) -> Array:
        return parse_rows(rows, cells, self._dialect) if self._numbers else np.empty((0, 0))

    def _cast(self, rows: Lines, cells: Cells, column: int, kind: int) -> pa.Array | None:
        """None if a cell does not fit."""
        strings = parse_text(rows, cells, self._dialect, column).view(pa.string())
        if kind == TEXT:
            return strings
        if kind == WHOLE:
            places = as_arrow(np.arange(len(strings)), ~matches(strings, MISSING))
            return whole_numbers(strings.take(places))
        try:
            values = self._dialect.notation.parse(cells.views[column :: self._dialect.width])
        except NotANumber:
            return None
        return None if matches(strings, CODE).any() else as_arrow(values)
