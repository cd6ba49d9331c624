"""The head of a file as a grid of cells: its separator, its width and its columns of numbers."""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.storage.formats.text.cell_kinds import CellKind, classify
from streamkm.storage.formats.text.cells import BLANK, drop_surplus, split_cells
from streamkm.storage.formats.text.lines import Lines
from streamkm.storage.formats.text.parse_errors import NoRows, ParseError, quote
from streamkm.storage.formats.text.parser import sort_lines
from streamkm.storage.formats.text.string_views import StringViews, among

_NUMERIC = (CellKind.NUMBER, CellKind.ADORNED)
_SEVERAL_NUMBERS = r"[-+.,\d][-+.,\deEdD]*(?:[ \t]+[-+.,\d][-+.,\deEdD]*)+"


class SplitHeadLines:
    """The head's lines, split at one separator."""

    def __init__(self, head: Lines, separator: str) -> None:
        self.head, self.separator = head, separator
        self.cells = split_cells(head, separator)
        self.kinds = classify(self.cells.views)
        filled, marked = sort_lines(head, separator)
        numbered = self.cells.count(self.kinds == CellKind.NUMBER) > 0
        if not (numbered & ~marked).any():  # Every row's name may be like #ff0000.
            marked &= ~head.views.matches(r"#\w.*\s")
        self.comments, self.others = marked, filled & ~marked
        self.likely_rows = self.others & numbered

    def row_count(self) -> int:
        parted = self.cells.counts > 1 if self.separator != BLANK else True
        return int((self.likely_rows & parted).sum())

    def digit_count(self) -> int:
        """The digits that lie within numbers. A wrong separator leaves many outside."""
        numbers = self.cells.views[(self.kinds == CellKind.NUMBER) & self.others[self.cells.lines]]
        digits = np.concatenate(([0], np.cumsum(numbers.data - ord("0") < 10, dtype=np.int32)))
        return int((digits[numbers.ends] - digits[numbers.starts]).sum())

    def joins_numbers(self) -> bool:
        """Whether some cell is several numbers with blanks between them."""
        views = self.cells.views[self.others[self.cells.lines]]
        return bool(views.matches(_SEVERAL_NUMBERS).any())


def choose_split(head: Lines, separators: str) -> SplitHeadLines:
    """The split at the best of the separators, or at blanks. The earlier wins a tie."""
    blank = SplitHeadLines(head, BLANK)
    splits = [
        SplitHeadLines(head, mark) for mark in separators if among(head.data, mark.encode()).any()
    ]
    most = max(split.row_count() for split in (blank, *splits))
    splits = [split for split in splits if 2 * split.row_count() >= max(most, 1)]
    if not splits:
        return blank
    best = max(splits, key=SplitHeadLines.digit_count)
    # Blanks find numbers in names like "Plot 7" too, so more digits are not reason enough.
    return blank if best.joins_numbers() and blank.digit_count() >= best.digit_count() else best


class TypedHeadLines:
    """The head's cells, with the width of a row and which columns are numeric."""

    def __init__(self, split: SplitHeadLines) -> None:
        self.head, self.separator = split.head, split.separator
        if not split.likely_rows.any():
            raise _no_numbers(split)
        self.width = _common_width(split)
        self.cells = drop_surplus(split.cells, self.width, self.separator)
        self.kinds = split.kinds if self.cells is split.cells else classify(self.cells.views)
        rows = np.flatnonzero(split.likely_rows & (self.cells.counts == self.width))
        rows = rows if len(rows) else np.flatnonzero(self.cells.counts >= self.width)
        self.grid = grid = self.cells.firsts[rows, None] + np.arange(self.width)  # Cells' indices.
        self.body = grid[1:] if len(grid) > 1 else grid  # The first may be a header of numbers.

        # Words must outnumber numbers, or a typo would cost a column.
        numbers = np.isin(self.kinds[grid], _NUMERIC).sum(0)
        words = self.kinds[grid] == CellKind.TEXT
        self.numeric = np.where(numbers > 0, numbers >= words[1:].sum(0), ~words.any(0))

    def column(self, index: int) -> StringViews:
        return self.cells.views[self.body[:, index]]

    def numbers(self, columns: Array, below: int) -> StringViews:
        """The numbers in the chosen columns, in rows that lie below a line."""
        rows = self.grid[self.grid[:, 0] >= self.cells.firsts[below + 1]]
        indices = np.sort(rows[:, columns], axis=None)
        return self.cells.views[indices[self.kinds[indices] == CellKind.NUMBER]]

    def cells_of(self, line: int) -> StringViews:
        return self.cells.views[self.cells.of_line(line)]

    def count_kinds(self, line: int) -> tuple[int, int]:
        """A line's numbers and words; in the numeric columns alone, if it has a row's width."""
        kinds = self.kinds_of(line)
        kinds = kinds[self.numeric] if len(kinds) == self.width else kinds
        return int(np.isin(kinds, _NUMERIC).sum()), int((kinds == CellKind.TEXT).sum())

    def kinds_of(self, line: int) -> Array:
        return self.kinds[self.cells.of_line(line)]


def _common_width(split: SplitHeadLines) -> int:
    """The count of cells that most likely rows have. One with few numbers has less of a vote."""
    cells, rows = split.cells, split.likely_rows
    filled = cells.views.lengths > 0
    numbers = cells.count(split.kinds == CellKind.NUMBER)[rows]
    weights = numbers / cells.count(filled)[rows] + numbers / (100 * numbers.max())
    votes = np.bincount(cells.counts[rows], weights)
    if split.separator == "\t":  # They may be doubled to line columns up.
        votes = max(votes, np.bincount(cells.count(filled)[rows], weights), key=np.max)
    # A separator that ends every line makes no column.
    last_filled = cells.columns[filled & ~split.comments[cells.lines]].max()
    return int(min(votes.argmax(), last_filled + 1))


def _no_numbers(split: SplitHeadLines) -> ParseError:
    if not len(lines := np.flatnonzero(split.others)):
        return NoRows("its top is all comments and empty lines. See --skip-lines.")
    line = lines[min(1, len(lines) - 1)]
    text = split.head.views.text(line).strip()
    only_header = len(lines) == 1 and not text[0].isdigit() and text.expandtabs().isprintable()
    problem = f"found no numbers in lines like {quote(text)}. See --separator and --encoding."
    return (NoRows if only_header else ParseError)(problem, line)
