"""How to read an input, where the file alone does not say or the user knows better."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, TypeAlias

from streamkm.core.errors import StreamkmError
from streamkm.core.options import OptionGroup, option

Choice: TypeAlias = str | int | Sequence[str | int]


@dataclass(frozen=True)
class ReadOptions(OptionGroup):
    """The defaults leave everything to the file."""

    heading = "Reading the input"
    columns: str | int | Sequence[str | int] | None = option(
        None,
        "Columns to use: names, numbers from 1, or ranges, as in age,3,5-9.  [default: numeric]",
        metavar="LIST",
    )
    exclude: str | int | Sequence[str | int] | None = option(
        None, "Columns to leave out, in the same form.", metavar="LIST"
    )
    id_column: str | int | None = option(
        None, "The column that names the rows: a name, or a number from 1.", metavar="COLUMN"
    )
    dataset: str | None = option(
        None, "The array, the column of vectors, or several arrays as bands.", metavar="NAME,..."
    )
    features: str | int | Sequence[str | int] | None = option(
        None,
        "The axes of an array that make one row: names, numbers from 0, or none.  [default: band]",
        metavar="AXIS,...",
    )
    encoding: str | None = option(None, "Text encoding, such as cp1252.", metavar="NAME")
    separator: str | None = option(
        None, "Between cells of text: blank, tab, comma, semicolon or a character.", metavar="MARK"
    )
    header: str = option("auto", "Whether text has a line of column names.", ("auto", "yes", "no"))
    decimal: str = option("auto", "The decimal mark in text.", ("auto", "point", "comma"))
    skip_lines: int | None = option(None, "Lines of text to pass over at the top.", int, least=0)
    raw_type: str | None = option(
        None, "Number type of a binary file without a header, such as float32.", metavar="TYPE"
    )
    raw_width: int | None = option(None, "Columns of a binary file without a header.", int, least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("columns", "exclude", "id_column", "features"):  # As JSON can hold them.
            choice = getattr(self, name)
            if isinstance(choice, Integral):
                object.__setattr__(self, name, int(choice))
            elif choice is not None and not isinstance(choice, str):
                object.__setattr__(self, name, tuple(listed_items(choice)))

    def choice_among(self, width: int, names: Sequence[str] | None) -> Choice | None:
        """Which of an input's columns to use; None leaves it to their types."""
        return self.columns

    def excluded_among(self, width: int, names: Sequence[str] | None) -> set[int]:
        if self.exclude is None or not listed_items(self.exclude):
            return set()
        return set(pick_columns(self.exclude, width, names))

    def picked_among(self, width: int, names: Sequence[str] | None) -> list[int]:
        """The columns to use, where all are numbers."""
        choice, excluded = self.choice_among(width, names), self.excluded_among(width, names)
        chosen = range(width) if choice is None else pick_columns(choice, width, names)
        if not (picked := [at for at in chosen if at not in excluded]) and width:
            raise StreamkmError("--exclude leaves no column.")
        return picked

    def narrowed_to(self, width: int, names: Sequence[str] | None) -> list[int] | None:
        """Like `picked_among`, but None for all columns, of which there may be many millions."""
        if self.choice_among(width, names) is None and not self.excluded_among(width, names):
            return None
        picked = self.picked_among(width, names)
        return None if len(picked) == width and picked == sorted(picked) else picked

    def refuse_features(self, name: str) -> None:
        if self.features is not None and listed_items(self.features):
            raise StreamkmError(
                f"{name} is a table, and has no axes for --features. See --columns."
            )

    def fallback(self, name: str) -> Any:
        """What to go by where the input alone is unclear, and the user has not said."""
        return None

    def lists_by_name(self, names: Sequence[str]) -> bool:
        """Whether the user asked for just these columns, by their names."""
        return self.columns is not None and [*names] in ([self.columns], listed_items(self.columns))

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON."""
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name in (spec.name for spec in fields(ReadOptions))
            if (value := getattr(self, name)) != getattr(ReadOptions, name)
        }


@dataclass(frozen=True)
class WeightOptions(ReadOptions):
    """Each number is one row's, whatever the array's shape."""

    def fallback(self, name: str) -> Any:
        return () if name == "features" else None


def pick_columns(choice: Choice, width: int, names: Sequence[str] | None = None) -> list[int]:
    """The chosen columns' positions from 0, in the order given. People count them from 1.

    A range is 3-7, or 3- for all from the third. Text that holds nothing but columns' names
    means those columns, even if the names are numbers.
    """
    known = {name: at for at, name in reversed(list(enumerate(names or ())))}
    items = [choice] if isinstance(choice, str) and choice in known else listed_items(choice)
    if all(item in known for item in items):
        picked = [known[str(item)] for item in items]
    else:
        picked = [at for item in items for at in _positions(item, width, known)]
    if not picked:
        raise StreamkmError("No column is chosen. Give at least one name or number.")
    if repeated := [at for at, count in Counter(picked).items() if count > 1]:
        raise StreamkmError(f"Column {repeated[0] + 1} is chosen twice in {choice!r}.")
    return picked


def pick_id_column(choice: Choice, width: int, names: Sequence[str] | None = None) -> int:
    """The position of the one chosen column."""
    first, *others = pick_columns(choice, width, names)
    if others:
        raise StreamkmError(f"--id-column takes one column, but {choice!r} is {len(others) + 1}.")
    return first


def listed_items(choice: Any) -> list[str | int]:
    if isinstance(choice, str):
        return [item.strip() for item in choice.split(",") if item.strip()]
    items = choice if isinstance(choice, Iterable) else [choice]
    return [int(item) if isinstance(item, Integral) else str(item) for item in items]


def _positions(item: str | int, width: int, known: dict[str, int]) -> Sequence[int]:
    if found := re.fullmatch(r"([0-9]{1,18})(-([0-9]{1,18})?)?", str(item)):
        first = int(found[1])
        last = int(found[3] or width) if found[2] else first
        if 1 <= first <= last <= width:
            return range(first - 1, last)
    if item in known:
        return [known[str(item)]]
    listed = sorted(known, key=known.__getitem__)
    named = f", named {', '.join(listed[:12])}{', ...' * (len(listed) > 12)}" if listed else ""
    raise StreamkmError(f"There is no column {item!r}: the columns are 1 to {width}{named}.")
