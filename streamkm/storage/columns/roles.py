"""Which columns make the rows, and which one names them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions, pick_id_column
from streamkm.storage.columns.names import ID, KEY

_LISTED = 8
USING, IDS, SET_ASIDE, PASSED_OVER = _SHOWN = "using", "ids", "set aside", "passed over"
TEXT = "text"
MAX_ID = 1024  # Bytes. Every id is stored at the width of the longest.
ID_BATCH_BYTES = 1 << 21


@dataclass(frozen=True)
class ColumnRoles:
    columns: tuple[int, ...]
    id_column: int | None
    facts: dict[str, str]


def assign_roles(
    options: ReadOptions, width: int, names: Sequence[str] | None, unfit: dict[int, str]
) -> ColumnRoles:
    """`unfit` says why a column is left out unless chosen; the first that can be is the id."""
    choice, excluded = options.choice_among(width, names), options.excluded_among(width, names)
    chosen = None if choice is None else options.picked_among(width, names)
    unfit = unfit | dict.fromkeys(excluded, "excluded")
    if options.id_column is None:
        taken = set(chosen or ())
        naming = (at for kinds in ((TEXT, ID), (KEY,)) for at in unfit if unfit[at] in kinds)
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


def noting(facts: Mapping[str, str], name: str, fact: str) -> dict[str, str]:
    """The facts, with one added to what they say under that name."""
    return {**facts, name: ", ".join(filter(None, [facts.get(name), fact]))}


def notices(facts: Mapping[str, str]) -> list[str]:
    """The facts that a user must see, since they say what the rows are and what is left out."""
    return [f"{name.capitalize()}: {facts[name]}." for name in _SHOWN if name in facts]


T = TypeVar("T", bound=Hashable)


@lru_cache(maxsize=32)
def _first_seen(value: Hashable) -> Hashable:
    return value


def interned(value: T) -> T:
    """An equal value seen lately, if any: thousands of shards need one list of columns."""
    return _first_seen(value)  # type: ignore[return-value]
