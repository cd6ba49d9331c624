"""Splitting lines into cells."""

from dataclasses import dataclass

import numpy as np

from streamkm.core.arrays import MAX_COLUMNS, Array
from streamkm.storage.formats.text.lines import Lines
from streamkm.storage.formats.text.parse_errors import ParseError
from streamkm.storage.formats.text.string_views import StringViews, among, skip

BLANK = " "  # As a separator: any run of spaces and tabs.
QUOTE, HASH = b'"#'
MAX_CELLS = MAX_COLUMNS + 1  # One may name the row.


@dataclass(frozen=True)
class Cells:
    """Every cell of some lines, without its padding and enclosing quotes."""

    views: StringViews
    firsts: Array  # Line i has the cells firsts[i] : firsts[i + 1].

    @property
    def counts(self) -> Array:
        return np.diff(self.firsts)

    @property
    def lines(self) -> Array:
        """The index of each cell's line."""
        return np.repeat(np.arange(len(self.firsts) - 1), self.counts)

    @property
    def columns(self) -> Array:
        return np.arange(len(self.views)) - np.repeat(self.firsts[:-1], self.counts)

    def of_line(self, line: int) -> slice:
        return slice(self.firsts[line], self.firsts[line + 1])

    def count(self, chosen: Array) -> Array:
        """How many chosen cells each line has."""
        return np.diff(_running_total(chosen)[self.firsts])

    def keep(self, chosen: Array) -> "Cells":
        return Cells(self.views[chosen], _running_total(chosen)[self.firsts])


def padding(separator: str) -> bytes:
    return b" " if separator == "\t" else b" \t"


def split_cells(lines: Lines, separator: str) -> Cells:
    cells = _split_at_blanks(lines) if separator == BLANK else _split_at(lines, separator)
    quotes = np.count_nonzero(lines.data == QUOTE)
    if quotes and quotes != 2 * len(enclosed := _enclosed(cells.views)):
        cells = _join_quoted(cells)
        enclosed = _enclosed(cells.views)
    if quotes:
        cells.views.starts[enclosed] += 1
        cells.views.ends[enclosed] -= 1
    return _drop_remarks(cells) if separator == BLANK and (lines.data == HASH).any() else cells


def drop_surplus(cells: Cells, width: int, separator: str) -> Cells:
    """Without the empty cells that only make a line longer than `width`."""
    if (cells.counts <= width).all():
        return cells
    filled = cells.views.lengths > 0
    if separator == "\t":  # Tabs are doubled to line columns up.
        cells = cells.keep(filled | (cells.count(filled) != width)[cells.lines])
        filled = cells.views.lengths > 0
    return cells.keep(filled | (cells.columns < width))


def _split_at_blanks(lines: Lines) -> Cells:
    blank = np.empty(len(lines.data) + 1, bool)
    blank[0], blank[1:] = True, among(lines.data, b" \t\n")
    edges = _find(blank[1:] != blank[:-1], lines, per_cell=2)
    views = StringViews(lines.data, edges[::2], edges[1::2])
    return Cells(views, _firsts(views, lines))


def _split_at(lines: Lines, separator: str) -> Cells:
    data, pad = lines.data, padding(separator)
    marks, blank = among(data, separator.encode() + b"\n"), among(data, pad)
    ends = _find(marks, lines, per_cell=1)
    starts = np.zeros_like(ends)
    np.add(ends[:-1], 1, out=starts[1:])
    firsts = _firsts(StringViews(data, starts, ends), lines)
    if blank.any():
        if blank[0] or (marks[:-1] & blank[1:]).any():
            starts = skip(data, starts, pad)
        if (blank[:-1] & marks[1:]).any():
            padded = np.flatnonzero(blank.take(ends - 1) & (starts < ends))
            ends[padded] = len(data) - skip(data[::-1], len(data) - ends[padded], pad)
    return Cells(StringViews(data, starts, ends), firsts)


def _find(marks: Array, lines: Lines, per_cell: int) -> Array:
    """The positions of the marks, which take 8 bytes each: first refuse a line with too many."""
    if len(marks) > MAX_CELLS:
        views = lines.views
        for line in np.flatnonzero(views.lengths > MAX_CELLS):
            count = np.count_nonzero(marks[views.starts[line] : views.ends[line]]) // per_cell
            if count > MAX_CELLS:
                problem = f"its {count:,} cells are past the limit of {MAX_COLUMNS:,} columns."
                raise ParseError(problem, lines.numbers[line])
    return np.flatnonzero(marks)


def _firsts(views: StringViews, lines: Lines) -> Array:
    """Where each line's cells begin. That all lines have as many is faster to check than find."""
    width, left = divmod(len(views), len(lines) or 1)
    if width and not left:
        after_last_line = views.starts[width::width] >= lines.ends[:-1]
        if after_last_line.all() and (views.starts[width - 1 :: width] < lines.ends).all():
            return np.arange(len(lines) + 1) * width
    return np.concatenate(([0], np.searchsorted(views.starts, lines.ends)))


def _join_quoted(cells: Cells) -> Cells:
    """Mend the quoted cells that hold separators, and so were split.

    Quotes inside are doubled, so only the first and last part have an odd number of them. A
    quote that has no such partner on its line is an ordinary character.
    """
    data, starts, ends = cells.views.data, cells.views.starts, cells.views.ends
    holders = np.searchsorted(starts, np.flatnonzero(data == QUOTE), "right") - 1
    odd = np.flatnonzero(np.bincount(holders) & 1)
    one_line = np.diff(np.searchsorted(cells.firsts, odd, "right")) == 0
    pairs = (data[starts[odd[:-1]]] == QUOTE) & (data[ends[odd[1:]] - 1] == QUOTE) & one_line
    if not pairs.any():
        return cells
    # A part cannot both close and open a cell: of pairs in a chain, every second one is real.
    index = np.arange(len(pairs))
    pairs &= (index - np.maximum.accumulate(np.where(pairs, -1, index))) % 2 == 1
    opening, closing = odd[:-1][pairs], odd[1:][pairs]
    ends = ends.copy()
    ends[opening] = ends[closing]
    depth = np.zeros(len(starts) + 1, np.int8)
    depth[opening + 1] += 1
    depth[closing + 1] -= 1
    return Cells(StringViews(data, starts, ends), cells.firsts).keep(np.cumsum(depth[:-1]) == 0)


def _drop_remarks(cells: Cells) -> Cells:
    """A lone # after a line's first cell starts a remark, which runs to the line's end."""
    views = cells.views
    lone = (views.data[views.starts] == HASH) & (views.lengths == 1) & ~were_quoted(views)
    seen = _running_total(lone & (cells.columns > 0))
    return cells.keep(seen[1:] == np.repeat(seen[cells.firsts[:-1]], cells.counts))


def _enclosed(views: StringViews) -> Array:
    """The indices of the cells that start and end with a quote."""
    opened = np.flatnonzero(views.data[views.starts] == QUOTE)
    found = views[opened]
    return opened[(views.data[found.ends - 1] == QUOTE) & (found.lengths > 1)]


def were_quoted(views: StringViews) -> Array:
    return views.data[views.starts - 1] == QUOTE


def _running_total(chosen: Array) -> Array:
    return np.concatenate(([0], np.cumsum(chosen)))
