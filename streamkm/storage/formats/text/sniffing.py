"""Working a file's dialect out from its head."""

from dataclasses import dataclass, replace

import numpy as np

from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.storage.columns.names import ID, bookkeeping_kind, may_be_bookkeeping
from streamkm.storage.columns.roles import SET_ASIDE, TEXT, assign_roles
from streamkm.storage.formats.text.cell_kinds import CellKind, classify
from streamkm.storage.formats.text.cells import BLANK
from streamkm.storage.formats.text.dialect import SEPARATORS, Dialect
from streamkm.storage.formats.text.head import SplitHeadLines, TypedHeadLines, choose_split
from streamkm.storage.formats.text.libsvm import is_libsvm
from streamkm.storage.formats.text.lines import Lines
from streamkm.storage.formats.text.numbers import NumberNotation, number_pattern, padded
from streamkm.storage.formats.text.parse_errors import ParseError, quote
from streamkm.storage.formats.text.parser import find_rows
from streamkm.storage.formats.text.preamble import Preamble, find_preamble
from streamkm.storage.formats.text.string_views import StringViews, among

_DECIMALS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class SniffResult:
    dialect: Dialect
    preamble: Preamble
    facts: dict[str, str]


def sniff(head: Lines, options: ReadOptions) -> SniffResult:
    if options.separator is None and is_libsvm(head.select(find_rows(head, Dialect()))):
        if options.id_column is not None:
            raise ParseError("libsvm rows have no ids. Leave --id-column out.")
        facts = {"format": "libsvm", SET_ASIDE: "the labels"}
        return SniffResult(Dialect(sparse=True), Preamble(0), facts)

    sample = TypedHeadLines(_split(head, options))
    numbers = max(int(sample.numeric[1:].sum()), 1)
    dialect = Dialect(sample.separator, width=sample.width)
    dialect = replace(dialect, numbers_after_word=0 if sample.numeric[0] else numbers)
    if not len(lines := find_rows(head, dialect)):
        raise ParseError("every line starts as a comment does. Name the rows with `--id-column 1`.")
    preamble = find_preamble(sample, lines, options.header)
    if options.separator is None and options.decimal == "auto":
        _refuse_lone_commas(sample, preamble)
    unfit = _unfit_columns(sample, preamble.names)
    roles = assign_roles(options, sample.width, preamble.names, unfit)
    if not roles.columns:
        raise ParseError("every column is text, empty or an id. Choose some with --columns.")
    by_default = options.choice_among(sample.width, preamble.names) is None
    values = sample.numbers(np.array(roles.columns), below=preamble.first_row - 1)
    dialect = replace(
        dialect,
        notation=_notation(values, sample, options.decimal),
        columns=roles.columns,
        id_column=roles.id_column,
        empty_columns=tuple(at for at in unfit if unfit[at] == "empty" and by_default),
        numbers_after_word=numbers
        if options.id_column and roles.id_column == 0
        else dialect.numbers_after_word,
    )
    if preamble.header is not None or not preamble.titles:  # The first rows may be empty ones.
        above = [line for line in lines.tolist() if line < preamble.first_row]
        rows = find_rows(head, dialect)
        first = rows[rows > max([*above, preamble.header or -1])].min(initial=preamble.first_row)
        preamble = replace(preamble, first_row=int(first))
    return SniffResult(dialect, preamble, _describe(dialect, preamble, head) | roles.facts)


def _split(head: Lines, options: ReadOptions) -> SplitHeadLines:
    if options.separator is None:
        commas_may_part = options.decimal != "comma" or head.views.matches(r'.*"[^"]+".*\s').any()
        return choose_split(head, "\t;|," if commas_may_part else "\t;|")
    mark = {**SEPARATORS, "space": BLANK, r"\t": "\t"}.get(options.separator, options.separator)
    if len(mark.encode()) != 1 or mark.isalnum() or mark in '\r\n".+-':
        raise StreamkmError(
            f"--separator must be {', '.join(SEPARATORS)} or one mark that is no part of a "
            f"number, not {options.separator!r}."
        )
    return SplitHeadLines(head, mark)


def _refuse_lone_commas(sample: TypedHeadLines, preamble: Preamble) -> None:
    """Rows like 1,5 below a single name may be one column or two."""
    if sample.separator == "," and sample.width == 2:
        above = [*preamble.titles[-1:], *([] if preamble.header is None else [preamble.header])]
        rows = sample.head.views[preamble.first_row :]
        named_once = above and sample.head.views[max(above) :][:1].matches(r"\s*[^\s,#]+\s*")[0]
        if named_once and rows.matches(r'\s*(?:[-+]?\d+(?:,\d+)?|"")?\s*').all():
            raise ParseError(
                f"{quote(rows.text(0).strip())} may be one number or two. "
                "Decide with `--decimal comma` or `--separator comma`.",
                preamble.first_row,
            )


def _unfit_columns(sample: TypedHeadLines, names: tuple[str, ...] | None) -> dict[int, str]:
    """Why each column that does not belong in the rows does not."""
    unfit = dict.fromkeys(np.flatnonzero(~sample.numeric).tolist(), TEXT)
    empty = ~sample.cells.views.lengths[sample.grid].any(axis=0)
    margin = np.logical_and.accumulate(empty)
    for at in np.flatnonzero(empty).tolist():
        if not names[at] if names else margin[at] or sample.separator == "\t":
            unfit[at] = "empty"
    leftmost = int(margin.sum())
    for at, name in enumerate(names or ()):
        if at in unfit:
            continue
        if at == leftmost and not name:
            unfit[at] = ID
        elif may_be_bookkeeping(name) and (why := _bookkeeping(name, sample.column(at))):
            unfit[at] = why
    return dict(sorted(unfit.items()))


def _bookkeeping(name: str, cells: StringViews) -> str | None:
    """An index of refraction has fractions; an id has none."""
    numbers = cells[classify(cells) == CellKind.NUMBER]
    if not numbers.matches(r"[-+]?\d+(?:\.0*)?").all():
        return None
    return bookkeeping_kind(name, max(map(float, numbers.texts()), default=0))


def _notation(numbers: StringViews, sample: TypedHeadLines, given: str) -> NumberNotation:
    """Digits are taken as grouped only on proof or on the user's word: 1,234 may be a typo."""
    fortran = bool(among(numbers.data, b"dD").any() and numbers.matches(".*[dD].*").any())
    if given != "auto":
        return NumberNotation(_DECIMALS[given], grouped=True, fortran=fortran)
    if numbers.matches(r"[-+.\w]*").all() and not numbers.matches(r".*\..*\..*").any():
        return NumberNotation(fortran=fortran)
    plain, loose = (
        {mark: numbers.matches(padded(number_pattern(mark, grouped))) for mark in ".,"}
        for grouped in (False, True)
    )
    points, commas = (loose["."] & ~loose[","]).sum(), (loose[","] & ~loose["."]).sum()
    undecided = np.flatnonzero(plain[","] & ~plain["."])
    if not points and not commas and len(undecided):
        if sample.separator != ";":
            line = np.searchsorted(sample.head.ends, numbers.starts[undecided[0]], "right")
            raise ParseError(
                f"the comma in {quote(numbers.text(undecided[0]))} may be a decimal mark or group "
                "thousands. Decide with `--decimal comma` or `--decimal point`.",
                int(line),
            )
        commas = len(undecided)
    decimal = "," if commas > points else "."
    return NumberNotation(
        decimal, bool((loose[decimal] & ~plain["."] & ~plain[","]).any()), fortran
    )


def _describe(dialect: Dialect, preamble: Preamble, head: Lines) -> dict[str, str]:
    known = {mark: name for name, mark in SEPARATORS.items()}
    facts = {"format": "text", "separator": known.get(dialect.separator, dialect.separator)}
    if dialect.notation.decimal == ",":
        facts["decimal mark"] = "comma"
    facts["header"] = "none" if preamble.header is None else _show(head, preamble.header)
    if titles := preamble.titles:
        more = f" and {len(titles) - 1} more" if len(titles) > 1 else ""
        facts["title"] = _show(head, titles[0]) + more
    return facts


def _show(head: Lines, line: int) -> str:
    return quote(head.views.text(line).strip())
