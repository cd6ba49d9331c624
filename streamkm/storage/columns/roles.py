"""Which columns make the rows, and which one names them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions, pick_columns, pick_id_column

_ID_NAME = re.compile(
    r"(?i:id|idx|index|row[_. ]?(id|names?|number)|unnamed: \d+|__index_level_\d+__"
    r"|.*[_. -]id|id[_. -]\D*)|.*[a-z](ID|Id)"
)
_LISTED = 8
IDS, SET_ASIDE, PASSED_OVER = _LEFT_OUT = "ids", "set aside", "passed over"
MAX_ID = 1024  # Bytes. Every id is stored at the width of the longest.
ID_BATCH_BYTES = 1 << 21


def is_id_name(name: str) -> bool:
    """Whether a header marks its column as an index or id."""
    return bool(_ID_NAME.fullmatch(name))


@dataclass(frozen=True)
class ColumnRoles:
    columns: tuple[int, ...]
    id_column: int | None
    facts: dict[str, str]


def assign_roles(
    options: ReadOptions, width: int, names: Sequence[str] | None, unfit: dict[int, str]
) -> ColumnRoles:
    """`unfit` says why a column is left out unless chosen; the first "text" or "id" is the id."""
    choice = options.choice_among(width, names)
    chosen = None if choice is None else pick_columns(choice, width, names)
    if options.id_column is None:
        taken = set(chosen or ())
        naming = (at for at in unfit if unfit[at] in ("text", "id"))
        id_column = next((at for at in naming if at not in taken), None)
    else:
        id_column = pick_id_column(options.id_column, width, names)
    if chosen is None:
        chosen = [at for at in range(width) if at not in unfit and at != id_column]

    def label(at: int) -> str:
        return repr(names[at]) if names and names[at] else f"column {at + 1}"

    aside = sorted(set(range(width)) - {*chosen, id_column})
    listed = [f"{label(at)} ({unfit.get(at, 'not chosen')})" for at in aside[:_LISTED]]
    if len(aside) > _LISTED:
        listed.append(f"and {len(aside) - _LISTED} more")
    facts = {IDS: "" if id_column is None else label(id_column), SET_ASIDE: ", ".join(listed)}
    return ColumnRoles(
        interned(tuple(chosen)), id_column, {key: fact for key, fact in facts.items() if fact}
    )


def checked_id_width(longest: int, options: ReadOptions, facts: dict[str, str]) -> int:
    """The table's `id_width`. A column of whole documents is no id, and `facts` then says so."""
    if longest <= MAX_ID:
        return longest
    problem = f"has a cell of {longest} bytes, and an id may have {MAX_ID}"
    if options.id_column is not None:
        raise StreamkmError(f"Column {options.id_column!r} {problem}. Choose another --id-column.")
    facts[IDS] = f"none: {facts[IDS]} {problem}"
    return 0


def notices(facts: Mapping[str, str]) -> list[str]:
    """The facts that a user must see, since they say what is left out of the rows."""
    return [f"{name.capitalize()}: {facts[name]}." for name in _LEFT_OUT if name in facts]


T = TypeVar("T", bound=Hashable)


@lru_cache(maxsize=32)
def _first_seen(value: Hashable) -> Hashable:
    return value


def interned(value: T) -> T:
    """An equal value seen lately, if any: thousands of shards need one list of columns."""
    return _first_seen(value)  # type: ignore[return-value]
