"""Matrix Market's coordinate format: a line of sizes, then a row, a column and a value a line."""

from collections.abc import Iterator

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.row_sorting import RowSorter, Unsorted
from streamkm.storage.arrays.sparse_table import SparseTable, faulty
from streamkm.storage.formats.text.cells import BLANK, split_cells
from streamkm.storage.formats.text.numbers import NotANumber, NumberNotation
from streamkm.storage.formats.text.parse_errors import ParseError, quote
from streamkm.storage.formats.text.plain_text import Utf8File
from streamkm.storage.formats.text.text_file import TextFile

MIRRORED = {"general": 0, "symmetric": 1, "skew-symmetric": -1}
FIELDS = {"real": 3, "double": 3, "integer": 3, "unsigned-integer": 3, "pattern": 2}


def open_matrix_market(source: Utf8File, sorter: RowSorter, transposes: bool) -> SparseTable:
    runtime = sorter.runtime
    fields, sign, (count, width, stated), start = runtime.comm.on_root(lambda: _header(source))

    def batches() -> Iterator[tuple[Array, Array, Array]]:
        file, step, found = TextFile(source), runtime.memory.text_bytes, 0

        def parse(offset: int) -> Array:
            return _numbers(file, file.aligned(offset, offset + step, start), fields, count, width)

        for numbers in runtime.pool.stream(parse, range(start, file.size, step)):
            rows, columns = numbers[:, :2].T.astype(np.int64) - 1
            values = numbers[:, 2] if fields == 3 else np.ones(len(rows))
            if (found := found + len(rows)) > stated:
                break
            yield rows, columns, values
            if sign:
                off = rows != columns
                yield columns[off], rows[off], sign * values[off]
        if found != stated:
            cause = "more follow" if found > stated else f"only {found:,} follow"
            raise faulty(source.name, f"it states {stated:,} entries, and {cause}")

    matrix = Unsorted(source.name, (count, width), np.dtype(float), stated * (1 + sign**2), batches)
    return SparseTable(
        sorter.sort(matrix.transposed() if transposes else matrix),
        source.name,
        lambda: source.identity | {"transposed": transposes},
        {"format": "Matrix Market", **source.facts} | ({"features": "0"} if transposes else {}),
        [*source.originals].copy,
    )


def _header(source: Utf8File) -> tuple[int, int, list[int], int]:
    """The numbers on a line, the sign of mirrored entries, the sizes, and the first offset."""
    with source.path.open(encoding="latin-1", newline="") as file:  # A character for each byte.
        lengths: list[int] = []

        def words_of(line: str) -> list[str]:
            lengths.append(len(line))
            return line.lower().split()

        lines = map(words_of, file)
        layout, field, symmetry = [*next(filter(None, lines)), *[""] * 5][2:5]
        sizes = next((words for words in lines if words and words[0][0] != "%"), [])
        if layout != "coordinate" or field not in FIELDS or symmetry not in MIRRORED:
            raise StreamkmError(
                f"{source.name} is Matrix Market's '{layout} {field} {symmetry}', and only real "
                "coordinates are read. Convert it in Python, with scipy.io.mmread."
            )
        if len(sizes) != 3 or not all(size.isdecimal() and len(size) < 12 for size in sizes):
            raise faulty(source.name, "its first line must count the rows, columns and entries")
        return FIELDS[field], MIRRORED[symmetry], [*map(int, sizes)], sum(lengths)


def _numbers(file: TextFile, byte_range: range, fields: int, count: int, width: int) -> Array:
    with file.lines(byte_range) as lines:
        cells = split_cells(lines, BLANK)

        def refuse(cell: int, problem: str) -> ParseError:
            place = lines.numbers[cells.lines[cell]], cells.columns[cell]
            return ParseError(f"{quote(cells.views.text(cell))} {problem}", *place)

        for line in np.flatnonzero((cells.counts != fields) & (cells.counts > 0))[:1]:
            raise ParseError(f"an entry needs {fields} numbers.", lines.numbers[line])
        try:
            numbers = NumberNotation().parse(cells.views).reshape(-1, fields)
        except NotANumber as error:
            raise refuse(error.index, "is not a number.") from None
        indices = numbers[:, :2]
        for row, axis in np.argwhere(indices != np.floor(indices).clip(1, [count, width]))[:1]:
            raise refuse(row * fields + axis, f"is no index from 1 to {(count, width)[axis]:,}.")
    return numbers
