"""Which typed columns hold the rows, and which one names them: in Parquet and in data frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import Choice, ReadOptions, pick_columns
from streamkm.storage.columns.roles import assign_roles, is_id_name

NUMBERS, TEXT, VECTORS = "numbers", "text", "vectors"
HEAD_ROWS = 1000
UNNAMED_INDEX = "__index_level_"  # pandas' prefix.


Head: TypeAlias = Callable[[list[int]], list[Array]]


class Column(NamedTuple):
    name: str
    kind: str  # NUMBERS, TEXT, VECTORS, or the name of another type.
    is_index: bool


@dataclass(frozen=True)
class ColumnSelection:
    values: tuple[int, ...]  # Columns' positions.
    listed: bool  # Whether `values` is one column of vectors.
    within: Choice | None  # The user's choice among a vector's numbers.
    ids: int | None
    facts: dict[str, str]


def select_columns(
    name: str, columns: Sequence[Column], head: Head, options: ReadOptions
) -> ColumnSelection:
    """`head` gives the first HEAD_ROWS values, or so, of some columns of numbers."""
    names = [column.name for column in columns]
    vectors = _find_vectors(name, columns, options)
    within = None if options.dataset is None else options.columns
    if vectors is not None:
        options = replace(options, columns=[names.index(vectors) + 1])
    unfit = _unfit_columns(columns, head)
    roles = assign_roles(options, len(names), names, unfit)
    if not roles.columns:
        listed = ", ".join(f"{names[at]} ({unfit.get(at, 'id')})" for at in range(len(names))[:12])
        raise StreamkmError(f"There are no numbers and no lists of them in {name}, only: {listed}.")
    for at in roles.columns if vectors is None else ():
        if (kind := columns[at].kind) != NUMBERS:
            raise StreamkmError(f"Column {names[at]!r} of {name} is {kind}, not numbers.")
    facts = ({} if vectors is None else {"vectors": repr(vectors)}) | roles.facts
    return ColumnSelection(roles.columns, vectors is not None, within, roles.id_column, facts)


def _find_vectors(name: str, columns: Sequence[Column], options: ReadOptions) -> str | None:
    """The list column that holds the rows, if any does."""
    names = [column.name for column in columns]
    lists = [column.name for column in columns if column.kind == VECTORS]
    if options.dataset is not None:
        if options.dataset not in lists:
            found = ", ".join(lists) or "none"
            raise StreamkmError(f"{name} has no list column {options.dataset!r}; it has: {found}.")
        return options.dataset
    if (choice := options.choice_among(len(names), names)) is not None:
        first, *others = (names[at] for at in pick_columns(choice, len(names), names))
        return first if first in lists and not others else None
    if len(lists) > 1:
        raise StreamkmError(
            f"{name} has several vector columns: {', '.join(lists)}. Pick one with --dataset."
        )
    return lists[0] if lists else None


def _unfit_columns(columns: Sequence[Column], head: Head) -> dict[int, str]:
    """Why each column that does not belong in the rows does not, the fittest for ids first."""
    named = [at for at, column in enumerate(columns) if is_id_name(column.name)]
    numeric = [at for at in named if columns[at].kind == NUMBERS and not columns[at].is_index]
    heads = zip(numeric, head(numeric) if numeric else [], strict=False)
    whole = {at for at, values in heads if _are_whole(values)}
    marked = [at for at, column in enumerate(columns) if column.is_index]
    marked += [at for at in named if columns[at].kind == TEXT or at in whole]
    # An index without a name may be no more than what was left of the row numbers.
    marked.sort(key=lambda at: columns[at].name.startswith(UNNAMED_INDEX))
    unfit = dict.fromkeys(marked, "id")
    for at, column in enumerate(columns):
        if column.kind != NUMBERS:
            unfit.setdefault(at, column.kind)
    return unfit


def _are_whole(values: Array) -> bool:
    """An index of refraction has fractions; an id has none."""
    return values.dtype.kind != "f" or np.array_equal(values, np.floor(values), equal_nan=True)
