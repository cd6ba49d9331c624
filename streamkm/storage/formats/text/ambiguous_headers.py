"""Headers that could be mistaken for a row or a title: one cell short, or made of numbers."""

import numpy as np

from streamkm.storage.columns.names import is_id_name
from streamkm.storage.formats.text.cell_kinds import CellKind
from streamkm.storage.formats.text.cells import BLANK, were_quoted
from streamkm.storage.formats.text.head import TypedHeadLines
from streamkm.storage.formats.text.parse_errors import ParseError, quote
from streamkm.storage.formats.text.string_views import StringViews

_YEARS = range(1800, 2200)


def heads_row_names(sample: TypedHeadLines, line: int) -> bool:
    """Whether a line that is one cell short is a header, as R writes it above named rows."""
    views, (numbers, words) = sample.cells_of(line), sample.count_kinds(line)
    if not (words > numbers or were_quoted(views).all() or _counts_up(views, (0,))):
        return False
    first = sample.column(0)
    quoted_alone = were_quoted(first).all() and not were_quoted(sample.column(1)).all()
    if quoted_alone or not sample.numeric[0]:
        return True
    # Bare row numbers. Between blanks, a title of as many words is likely, so more is asked.
    distinct = _are_whole(first) and len(set(first.texts())) == len(first)
    numbered = _counts_up(first, least=1) if sample.separator == BLANK else distinct
    return len(views) > 1 and numbered


def is_numbered_header(sample: TypedHeadLines, line: int) -> bool:
    """Whether a line of numbers names the columns. If that is too close to call, an error."""
    views = sample.cells_of(line)
    columns = sample.numeric & (sample.kinds_of(line) == CellKind.NUMBER)
    names, body = views[columns], sample.numbers(columns, below=line)
    if not len(body):
        return False
    if were_quoted(names).all() and not were_quoted(body).any():
        return True
    if _heads_an_index(sample, views.text(0), names):
        return True
    if not _is_sequence(sample, names) or _counts_up(body[: len(names)]):
        return False
    # A row counts up by chance the less, the longer it is and the less it is like the others.
    fractional = not body.matches(r"[-+]?\d+").any()
    if len(names) >= (3 if fractional else 8) or is_id_name(views.text(0)):
        return True
    if fractional or len(names) > 2 or int(names.text(0)) in _YEARS:
        text = quote(sample.head.views.text(line).strip())
        remedy = "Decide with `--header yes` or `--header no`."
        raise ParseError(f"{text} may be a row or the columns' names. {remedy}", line)
    return False


def _heads_an_index(sample: TypedHeadLines, corner: str, names: StringViews) -> bool:
    """Whether the line's first cell is what stands above an index: nothing, or a word like id."""
    if corner:
        return bool(sample.numeric[0]) and is_id_name(corner)
    first = sample.column(0)
    is_index = not sample.numeric[0] or _counts_up(first, (0, 1)) or _counts_up(names, (0,))
    return is_index and bool(first.lengths.all())


def _is_sequence(sample: TypedHeadLines, names: StringViews) -> bool:
    """Whether these are pandas' 0,1,2 or, beside row names, 1,2,3 or years."""
    starts = (0,) if sample.numeric[0] else (0, 1, *_YEARS)
    return sample.separator != BLANK and _are_whole(names) and _counts_up(names, starts)


def _are_whole(views: StringViews) -> bool:
    return bool(views.matches(r"\d+").all())


def _counts_up(views: StringViews, starts: tuple[int, ...] = (), least: int = 2) -> bool:
    """Whether these are whole numbers in a row, from any of `starts` if given."""
    if len(views) < least or not views.matches(r"\d{1,15}(?:\.0+)?").all():
        return False
    values = np.array(views.texts(), float)
    return bool((np.diff(values) == 1).all()) and (not starts or values[0] in starts)
