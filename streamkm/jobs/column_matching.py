"""Matching the columns of an input to those of a run, or of the rows that centers are for."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from streamkm.core.errors import StreamkmError
from streamkm.core.messages import counted, listed
from streamkm.core.options import option
from streamkm.core.read_options import Choice, ReadOptions, pick_columns
from streamkm.jobs.model import Model
from streamkm.storage.columns.names import distinct
from streamkm.storage.table import Table


@dataclass(frozen=True)
class ColumnMatchingOptions(ReadOptions):
    """Picks the wanted columns, if the input has them."""

    width: int = option(0, "How many columns are wanted.")
    names: tuple[str, ...] = option((), "Their names, if they have any.")
    fitted: Mapping[str, Any] | None = option(None, "How a run's own rows were read.")

    @property
    def numbers(self) -> Choice | None:
        """How columns without names were chosen among others."""
        return None if self.names else self.fallback("columns")

    def fallback(self, name: str) -> Any:
        return self.width if name == "width" else (self.fitted or {}).get(name)

    def excluded_among(self, width: int, names: Sequence[str] | None) -> set[int]:
        is_unsaid = self.columns is None and self.exclude is None
        if is_unsaid and not (names or self.names) and width > self.width:
            return ReadOptions(exclude=self.fallback("exclude")).excluded_among(width, None)
        return super().excluded_among(width, names)

    def choice_among(self, width: int, names: Sequence[str] | None) -> Choice | None:
        if self.columns is not None:
            return self._in_wanted_order(width, names)
        if names and self.names:
            usable = len(set(self.names) & set(names)) == len(self.names)
            return self.names if usable else None
        if names or self.numbers is None or width < self.width:
            return None
        if width > self.width:
            return self.numbers
        if self._were_reordered():
            raise StreamkmError(
                "The run took its columns in another order than its input's, and these have no "
                "names to tell which order they are in. Give --columns."
            )
        return None

    def _in_wanted_order(self, width: int, names: Sequence[str] | None) -> Choice | None:
        if names and self.names and self.columns is not None and self.dataset is None:
            chosen = [names[at] for at in pick_columns(self.columns, width, names)]
            if len(set(chosen)) == len(chosen) and sorted(chosen) == sorted(self.names):
                return self.names
        return self.columns

    def _were_reordered(self) -> bool:
        try:
            picked = pick_columns(self.numbers or (), self.width)
        except StreamkmError:  # The run chose among more columns than this input has.
            return False
        return picked != sorted(picked)


def to_match(
    options: ReadOptions, width: int, names: Sequence[str] | None
) -> ColumnMatchingOptions:
    return ColumnMatchingOptions(**asdict(options), width=width, names=tuple(names or ()))


def read_options_for(model: Model, options: ReadOptions) -> ReadOptions:
    """The user's way to read rows, which picks the run's columns unless it names others."""
    matching = to_match(options, model.centers.shape[1], model.attributes.column_names)
    fitted = model.attributes.reading | {"first_index": model.attributes.first_index}
    return replace(matching, fitted=fitted)


def check_columns(model: Model, table: Table, options: ReadOptions) -> None:
    """Names may differ from the run's only if the user has listed them, as stand-ins."""
    fitted, given = model.attributes.column_names, table.column_names
    if fitted and given and not names_agree(fitted, given):
        known, pairs = set(fitted), zip(fitted, given, strict=False)
        moved = any(name != own and name in known for own, name in pairs)
        if moved or not options.lists_by_name(given):
            raise mismatch(table.name, given, "the run", fitted, "or list others in --columns")
    if table.shape[1] != (width := model.centers.shape[1]):
        found = counted(table.shape[1], "column")
        remedy = ""
        if table.first_index is not None and table.shape[1] < width:
            last = table.first_index + width - 1
            remedy = f" libsvm does not state its width, so add {last}:0 to one of its rows."
        raise StreamkmError(
            f"The centers have {width:,} columns, and {table.name} has {found}.{remedy}"
        )


def names_agree(wanted: Sequence[str], given: Sequence[str]) -> bool:
    """pandas numbers the columns that have no names. Those go by position, beside other names."""
    numbered = any([*names] == [*map(str, range(len(names)))] for names in (wanted, given))
    return as_exported(wanted) == as_exported(given) or (numbered and not {*wanted} & {*given})


def as_exported(names: Sequence[str]) -> list[str]:
    """A form that survives `export` and reading back: distinct, and with no padding or guard."""
    return distinct([name.lstrip("' ").rstrip() for name in names])


def mismatch(
    name: str, given: Sequence[str], owner: str, wanted: Sequence[str], remedy: str
) -> StreamkmError:
    present = set(given)
    lacking = [column for column in wanted if column not in present]
    problem = f"lack {listed(lacking)}" if lacking else "are in another order, or repeat"
    return StreamkmError(
        f"The columns of {name} ({listed(given)}) {problem}: {owner} has {listed(wanted)}. "
        f"Rename them, {remedy}."
    )
