"""libsvm's rows: a label, which is set aside, then index:value for each cell that is not zero."""

from dataclasses import dataclass

import numpy as np

from streamkm.core.arrays import MAX_SPARSE_COLUMNS, Array
from streamkm.core.sparse_rows import SparseRows
from streamkm.storage.formats.text.cell_kinds import NUMBER
from streamkm.storage.formats.text.cells import BLANK, split_cells
from streamkm.storage.formats.text.lines import Lines
from streamkm.storage.formats.text.numbers import NotANumber, NumberNotation
from streamkm.storage.formats.text.parse_errors import ParseError, quote
from streamkm.storage.formats.text.string_views import StringViews

COLON = ord(":")
_AT_MOST_A_TIME = r"[^:]*|\s*\S+\s+[0-2]\d:[0-5]\d\s+"
_LABEL = rf"{NUMBER}|\d+(?:,\d+)+"


@dataclass(frozen=True)
class LibsvmEntries:
    """The cells that some rows state."""

    rows: Array
    indices: Array
    values: Array

    def as_rows(self, count: int, indices: range) -> SparseRows:
        columns = self.indices - indices.start
        return SparseRows.from_entries(self.rows, columns, self.values, (count, len(indices)))


def is_libsvm(lines: Lines) -> bool:
    """Whether most lines, of those that hold more than a label, are a label and pairs."""
    if not (lines.data == COLON).any() or lines.views.matches(_AT_MOST_A_TIME).all():
        return False
    label, pair = r"(?:[-+.,\w]+\s+)?(?:qid:\d+\s+)?", r"\d+:[-+.\w]+\s+"
    paired = lines.views.matches(rf"\s*{label}(?:{pair})+(?:#.*\s)?")
    return 2 * paired.sum() > (~lines.views.matches(r"\s*[^\s:]*\s*")).sum()


def parse_entries(rows: Lines) -> LibsvmEntries:
    cells = split_cells(rows, BLANK)
    views, lines, columns = cells.views, cells.lines, cells.columns

    def refuse(chosen: Array, problem: str) -> None:
        """Raise for the first of the cells at these indices, if there is any."""
        for cell in chosen[:1]:
            text = f"{quote(views.text(cell))} {problem}"
            raise ParseError(text, rows.numbers[lines[cell]], columns[cell])

    colons = np.append(np.flatnonzero(views.data == COLON), len(views.data))
    colons = colons[np.searchsorted(colons, views.starts)]
    paired = colons < views.ends
    refuse(np.flatnonzero(~paired & (columns > 0)), "is not index:value.")
    alone = cells.firsts[:-1][cells.counts == 1]
    alone = alone[~paired[alone]]
    refuse(alone[~views[alone].matches(_LABEL)], "is neither a label nor index:value.")
    seconds = np.flatnonzero(columns == 1)
    paired[seconds[views[seconds].matches("qid:.*")]] = False

    pairs = np.flatnonzero(paired)
    try:
        indices = NumberNotation().parse(
            StringViews(views.data, views.starts[pairs], colons[pairs])
        )
        values = NumberNotation().parse(
            StringViews(views.data, colons[pairs] + 1, views.ends[pairs])
        )
    except NotANumber as error:
        refuse(pairs[error.index :], "is not index:value.")
    valid = (indices >= 0) & (indices <= MAX_SPARSE_COLUMNS) & (indices == np.floor(indices))
    refuse(
        pairs[~valid], f"needs a whole index within the limit of {MAX_SPARSE_COLUMNS:,} columns."
    )
    keys = lines[pairs] * (MAX_SPARSE_COLUMNS + 1) + indices
    order = np.argsort(keys, kind="stable")
    refuse(pairs[order[1:][np.diff(keys[order]) == 0]], "repeats an index of its row.")
    return LibsvmEntries(lines[pairs], indices.astype(np.int64), values)
