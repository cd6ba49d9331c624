"""What stands above the rows: titles, a header, units, a count line.

A line that might be a faulty row is left to the parser, which then names the error.
"""

import re
from dataclasses import dataclass

import numpy as np

from streamkm.core.arrays import Array
from streamkm.storage.formats.text.ambiguous_headers import heads_row_names, is_numbered_header
from streamkm.storage.formats.text.cell_kinds import CellKind
from streamkm.storage.formats.text.cells import BLANK
from streamkm.storage.formats.text.head import TypedHeadLines
from streamkm.storage.formats.text.parse_errors import ParseError
from streamkm.storage.formats.text.parser import COMMENT_MARKS, sort_lines

_COUNT_LINE = re.compile(r"\s*([0-9]{1,18})(?:[\s,;]+([0-9]{1,7}))?[\s,;]*")
_MISTYPED = r"[-+]?(?:\d+[.,]?\d*[^\s\d]?|[^\s\d]?[.,]\d+)[\d.,]*(?:[eE][-+]?\d*)?"
_RUN_TOGETHER = r"(?:[-+]?[\d.]+(?:[eE][-+]?\d+)?[\s,;|]+)+[-+]?[\d.]+(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class Preamble:
    first_row: int  # Like all lines here, by its index in the head.
    names: tuple[str, ...] | None = None
    header: int | None = None
    titles: tuple[int, ...] = ()
    count_line: int | None = None
    stated_rows: int = 0


def find_preamble(sample: TypedHeadLines, lines: Array, header: str) -> Preamble:
    """`lines` are those that are neither empty nor comments; `header` is the user's word."""
    rest = lines.tolist()
    if header == "no":
        return Preamble(rest[0])
    named = _stated_header(sample, rest) if header == "yes" else _find_header(sample, rest)
    titles = [line for line in rest if named is not None and line < named]
    rest = [line for line in rest if named is None or line > named]
    while rest and not _may_be_row(sample, rest[0], below_header=named is not None):
        titles.append(rest.pop(0))
    stated = _stated_rows(sample, rest[0]) if named is None and len(rest) > 1 else None
    count_line = None if stated is None else rest.pop(0)
    if not rest:
        raise ParseError("there are no rows below the header. If it is one, give `--header no`.")
    if named is None:
        named = _commented_header(sample, rest[0])
    names = None if named is None else _names(sample, named, named in lines)
    return Preamble(rest[0], names, named, tuple(titles), count_line, stated or 0)


def _stated_header(sample: TypedHeadLines, lines: list[int]) -> int:
    line = lines[0]
    if (count := len(sample.cells_of(line))) not in (sample.width, sample.width - 1):
        problem = f"the header has {count} names for {sample.width} columns. See --skip-lines."
        raise ParseError(problem, line)
    return line


def _find_header(sample: TypedHeadLines, lines: list[int]) -> int | None:
    """Of the lines above the first row, the one that names the most columns."""
    candidates: list[int] = []
    named = False  # Whether the last of them has a name for every column.
    for line in lines:
        views, (numbers, words) = sample.cells_of(line), sample.count_kinds(line)
        if len(views) != sample.width:
            fits = len(views) == sample.width - 1 and heads_row_names(sample, line)
        elif numbers and not named and is_numbered_header(sample, line):
            return line
        elif numbers and not words:
            break
        else:
            fits = words > numbers and not _has_one_typo(sample, line, below_header=named)
        if fits:
            candidates.append(line)
            named = len(views) == sample.width and bool(views.lengths[1:].all())
    if sample.separator == BLANK:  # A title may have as many words; elsewhere, units follow names.
        candidates.reverse()
    return max(candidates, key=lambda at: (sample.cells_of(at).lengths > 0).sum(), default=None)


def _has_one_typo(sample: TypedHeadLines, line: int, below_header: bool) -> bool:
    """Whether a line of a row's width, with no numbers, may yet be a row with one wrong cell."""
    words = sample.cells_of(line)[sample.numeric & (sample.kinds_of(line) == CellKind.TEXT)]
    return len(words) == 1 and (below_header or bool(words.matches(_MISTYPED)[0]))


def _may_be_row(sample: TypedHeadLines, line: int, below_header: bool) -> bool:
    views, (numbers, words) = sample.cells_of(line), sample.count_kinds(line)
    if len(views) == sample.width:
        return numbers >= words or _has_one_typo(sample, line, below_header)
    typos = (
        views[sample.kinds_of(line) == CellKind.TEXT].matches(f"{_MISTYPED}|{_RUN_TOGETHER}").sum()
    )
    numbers, words = numbers + typos, words - typos
    if below_header or 2 * numbers >= sample.numeric.sum():
        words -= (~sample.numeric).sum()
    return numbers > max(words, 0) or words == 0


def _stated_rows(sample: TypedHeadLines, line: int) -> int | None:
    """The n of a line "n d" that agrees with the width, or of a lone n above wider rows."""
    if not (found := _COUNT_LINE.fullmatch(sample.head.views.text(line))):
        return None
    rows, cells = int(found[1]), len(sample.cells_of(line))
    if cells == sample.width and (cells != 2 or rows < 2):  # So 1 2 above 3 4 is a row.
        return None
    if found[2] is None:
        return rows
    # A column of classes may come on top of the d.
    widths = (sample.numeric.sum(), sample.width, *([sample.width - 1] * (sample.width > 2)))
    return rows if int(found[2]) in widths else None


def _commented_header(sample: TypedHeadLines, first_row: int) -> int | None:
    """The last comment above the rows, if it has a word for each column, as NumPy writes it."""
    _, marked = sort_lines(sample.head, sample.separator)
    for line in np.flatnonzero(marked[:first_row])[-1:]:
        names = _names(sample, line, uncommented=False)
        plain = not any(name.endswith(":") for name in names)
        if len(names) == sample.width and plain and CellKind.NUMBER not in sample.kinds_of(line):
            return int(line)
    return None


def _names(sample: TypedHeadLines, line: int, uncommented: bool) -> tuple[str, ...]:
    names = [name.replace('""', '"').strip() for name in sample.cells_of(line).texts()]
    if uncommented:
        return ("",) * (sample.width - len(names)) + tuple(names)
    names[0] = names[0].lstrip(COMMENT_MARKS.decode() + " ")
    return tuple(names[1:] if sample.separator == BLANK and not names[0] else names)
