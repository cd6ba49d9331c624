"""The parser: which lines are rows, and their numbers and ids."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkm.core.arrays import Array
from streamkm.core.messages import counted
from streamkm.storage.columns.arrow_values import as_arrow, values_of
from streamkm.storage.formats.text.cell_kinds import CellKind, classify
from streamkm.storage.formats.text.cells import (
    BLANK,
    QUOTE,
    Cells,
    drop_surplus,
    padding,
    split_cells,
    were_quoted,
)
from streamkm.storage.formats.text.dialect import Dialect
from streamkm.storage.formats.text.lines import LF, Lines
from streamkm.storage.formats.text.numbers import NotANumber
from streamkm.storage.formats.text.parse_errors import ParseError, quote
from streamkm.storage.formats.text.string_views import StringViews, among, skip

COMMENT_MARKS = b"#%"
_SPREADSHEET_ERROR = r"(?s)#(?:N/A|(?:DIV/0|VALUE|REF|NUM|NULL)!|NAME\?).*"


def sort_lines(lines: Lines, separator: str) -> tuple[Array, Array]:
    """Which lines hold something, and which of those start as comments do."""
    data, pad = lines.data, padding(separator)
    leads = skip(data, lines.starts, pad)
    marked = among(data[leads], COMMENT_MARKS)
    if marked.any():
        marked[marked] = ~StringViews(data, leads, lines.ends)[marked].matches(_SPREADSHEET_ERROR)
    if separator != BLANK:  # A spreadsheet's empty row is ,,, or "","".
        leads = skip(data, leads, pad + separator.encode() + b'"')
    return data[leads] != LF, marked


def find_rows(lines: Lines, dialect: Dialect) -> Array:
    """The indices of the lines that are neither empty nor comments."""
    filled, marked = sort_lines(lines, dialect.separator)
    if dialect.keeps_empty_rows and not filled.all():
        empty = lines.select(np.flatnonzero(~filled))
        mark = dialect.separator if dialect.width > 1 else '"'  # A lone empty cell is "".
        marks = np.add.reduceat(empty.data == ord(mark), empty.starts, dtype=int)
        filled[~filled] = marks >= max(dialect.width - 1, 1)
    if dialect.numbers_after_word and marked.any():
        cells = split_cells(lines.select(np.flatnonzero(marked)), dialect.separator)
        values = np.isin(classify(cells.views), (CellKind.NUMBER, CellKind.MISSING))
        # With most of a row's values it is a row: if a faulty one, then an error and no loss.
        most = 2 * cells.count(values) > dialect.numbers_after_word
        marked[marked] = ~(most & (cells.count(values & (cells.views.lengths > 0)) > 0))
    return np.flatnonzero(filled & ~marked)


def split_rows(rows: Lines, dialect: Dialect) -> Cells:
    """The cells, `dialect.width` in every row."""
    cells = drop_surplus(split_cells(rows, dialect.separator), dialect.width, dialect.separator)
    if len(ragged := np.flatnonzero(cells.counts != dialect.width)):
        row, count = ragged[0], cells.counts[ragged[0]]
        text = rows.views.text(row).strip()
        remedy = "Mend the line, or see --separator and --skip-lines."
        if text.count('"') % 2 and dialect.separator != BLANK:
            remedy = "Close the quote, or take the line break out of its cell."
        problem = f"{quote(text)} has {counted(count, 'cell')}, but the rows have {dialect.width}."
        raise ParseError(f"{problem} {remedy}", rows.numbers[row], min(count, dialect.width))
    return cells


def parse_rows(rows: Lines, cells: Cells, dialect: Dialect) -> Array:
    """The values, (rows, columns)."""
    views, width = cells.views, dialect.width
    for column in dialect.empty_columns:
        if len(filled := np.flatnonzero(views[column::width].lengths)):
            problem = "the column is empty at the top, but not here. Choose with --columns."
            raise ParseError(problem, rows.numbers[filled[0]], column)
    whole = dialect.columns == tuple(range(width))
    wanted = None if whole else np.tile(np.isin(np.arange(width), dialect.columns), len(rows))
    try:
        values = dialect.notation.parse(views, wanted).reshape(len(rows), width)
    except NotANumber as error:
        row, column = divmod(error.index, width)
        raise ParseError(not_a_number(views.text(error.index)), rows.numbers[row], column) from None
    return values if whole else values.take(dialect.columns, axis=1)


def not_a_number(text: str) -> str:
    if re.fullmatch(r"[-+]?(\d+[., ])+\d+([eE][-+]?\d+)?", text):
        return f"{quote(text)} is not a number as the rest are written. Mend it, or see --decimal."
    return f"{quote(text)} is not a number. Mend it, or choose other columns with --columns."


def id_lengths(rows: Lines, dialect: Dialect) -> Array:
    """Ids are mostly in the first column, and then the rest of a line need not be split."""
    if dialect.id_column == 0 and dialect.separator not in " \t":
        found = pc.find_substring(rows.views.interleaved(), dialect.separator)
        lengths = values_of(found, np.int32)[::2] + 1
        if lengths.all():
            heads = Lines.copied(
                StringViews(rows.data, rows.starts, rows.starts + lengths), rows.numbers
            )
            heads.data[heads.ends - 1] = LF
            # With an odd number of quotes, the separator may be part of the id.
            if not np.logical_xor.reduceat(heads.data == QUOTE, heads.starts).any():
                return split_cells(heads, dialect.separator).views.lengths
    return split_rows(rows, dialect).views[dialect.id_column :: dialect.width].lengths


def parse_text(rows: Lines, cells: Cells, dialect: Dialect, column: int | None) -> pa.Array:
    """One column's bytes, which are UTF-8."""
    views = cells.views[column :: dialect.width]
    strings = views.packed()
    try:
        strings.cast(pa.string())
    except pa.ArrowInvalid:
        row = next(row for row, text in enumerate(views.texts()) if "\ufffd" in text)
        problem = "this is not UTF-8, as the top of the file is. Give its --encoding."
        raise ParseError(problem, rows.numbers[row], column) from None
    if not (quoted := were_quoted(views)).any():
        return strings
    return pc.if_else(as_arrow(quoted), pc.replace_substring(strings, '""', '"'), strings)
