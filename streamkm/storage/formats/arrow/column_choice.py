"""The one rule for typed columns: which hold the rows, and which one names them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streamkm.core.errors import StreamkmError
from streamkm.core.messages import listed
from streamkm.core.read_options import ReadOptions
from streamkm.storage.columns.names import ID, bookkeeping_kind, is_vector_name, may_be_bookkeeping
from streamkm.storage.columns.roles import TEXT, assign_roles
from streamkm.storage.formats.arrow import column_types as kinds
from streamkm.storage.formats.arrow.source import BatchSource
from streamkm.storage.formats.arrow.vectors import flattened, text_lengths

NUMBERS, VECTORS, PRINTED, UNREADABLE = "numbers", "vectors", "vectors as text", "unreadable"
HEAD_ROWS, HEAD_CELLS = 1000, 128  # Of numbers; of anything longer.
UNNAMED_INDEX = "__index_level_"  # pandas' prefix.
LONG_LIST, LONG_CELL = 16, 128  # Numbers, and bytes: more than tags, a pair or a hash have.


@dataclass(frozen=True)
class ColumnSelection:
    values: tuple[int, ...]  # Columns' positions.
    listed: bool  # Whether `values` is one column of vectors.
    ids: int | None
    facts: dict[str, str]


def select_columns(source: BatchSource, options: ReadOptions, has_ids: bool) -> ColumnSelection:
    """`has_ids` says that the rows are named by something other than a column."""
    names, found = source.schema.names, column_kinds(source, options.dataset)
    unfit = _unfit_columns(source, found)
    if (vectors := _find_vectors(source, found, unfit, options)) is not None:
        excluded = options.exclude if options.dataset is None else None
        options = ReadOptions(columns=vectors + 1, exclude=excluded, id_column=options.id_column)
    if has_ids:
        unfit = {
            at: f"{why}, not the ids" if why in (ID, TEXT) else why for at, why in unfit.items()
        }
    roles = assign_roles(
        replace(options, id_column=None) if has_ids else options, len(names), names, unfit
    )
    if not roles.columns and options.excluded_among(len(names), names):
        raise StreamkmError("--exclude leaves no column of numbers.")
    if not roles.columns:
        only = ", ".join(f"{names[at]} ({unfit.get(at, 'id')})" for at in range(len(names))[:12])
        raise StreamkmError(
            f"There are no numbers and no lists of them in {source.name}, only: {only}."
        )
    for at in roles.columns if vectors is None else ():
        if found[at] != NUMBERS:
            raise StreamkmError(
                f"Column {names[at]!r} of {source.name} is {found[at]}, not numbers."
            )
    facts = ({} if vectors is None else {VECTORS: repr(names[vectors])}) | roles.facts
    return ColumnSelection(roles.columns, vectors is not None, roles.id_column, facts)


def column_kinds(source: BatchSource, wanted: str | None) -> list[str]:
    """Text and bytes are looked at only if no other column has the vectors."""
    schema = source.schema
    found = [_kind(kind) for kind in schema.types]
    index = _index_columns(schema)
    others = [
        at for at, kind in enumerate(found) if kind not in (NUMBERS, VECTORS) and at not in index
    ]
    if any(kinds.is_floating_vector(kind) for kind in schema.types):
        others = [at for at in others if schema.names[at] == wanted]
    for at, cells in zip(others, _head(source, others, HEAD_CELLS), strict=False):
        found[at] = _kind_of_cells(schema.names[at], cells) or found[at]
    return found


def _kind(kind: pa.DataType) -> str:
    if kinds.item_type(kind) is not None:
        return VECTORS
    return NUMBERS if kinds.is_number(kind) else TEXT if kinds.is_text(kind) else str(kind)


def _kind_of_cells(name: str, cells: pa.Array) -> str | None:
    is_named, kind = is_vector_name(name), kinds.plain_type(cells.type)
    if pa.types.is_nested(kind):
        has_vectors = pa.types.is_struct(kind) and kinds.vector_fields(kind)
        return UNREADABLE if has_vectors or (is_named and not kinds.is_list(kind)) else None
    is_text = kinds.is_text(kind)
    if not (is_text or "binary" in str(kind)):
        return None
    values = [*filter(None, cells.to_pylist())][:16]
    if is_named and is_text and not values:  # The first rows may have no vectors.
        return PRINTED
    if is_text and (lengths := text_lengths(values)):
        return (
            PRINTED
            if is_named or min(lengths) == max(lengths) or max(lengths) > LONG_LIST
            else None
        )
    sizes = {len(value) for value in values if isinstance(value, str | bytes) and value}
    is_packed = len(sizes) == 1 and min(sizes) >= (32 if is_named else LONG_CELL)
    return UNREADABLE if is_packed and (is_named or not is_text) else None


def _index_columns(schema: pa.Schema) -> list[int]:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [at for at, name in enumerate(schema.names) if name in index or (at, name) == (0, "")]


def _head(source: BatchSource, columns: Sequence[int], rows: int) -> list[pa.Array]:
    head = next(source.scan(columns, rows), None) if columns else None
    return [] if head is None else head.columns


def _find_vectors(
    source: BatchSource, found: list[str], unfit: dict[int, str], options: ReadOptions
) -> int | None:
    """The column that holds the rows, if any does."""
    name, names, types = source.name, source.schema.names, source.schema.types
    lists = {names[at]: at for at, kind in enumerate(found) if kind in (VECTORS, PRINTED)}
    if options.dataset is not None:
        if options.dataset not in lists:
            there = ", ".join(lists) or "none"
            raise StreamkmError(f"{name} has no list column {options.dataset!r}; it has: {there}.")
        return lists[options.dataset]
    if options.choice_among(len(names), names) is not None:
        first, *others = options.picked_among(len(names), names)
        return first if first in lists.values() and not others else None

    excluded = options.excluded_among(len(names), names)
    candidates = [at for at in lists.values() if at not in excluded]
    # Lists of whole numbers beside one of fractions are tokens or tags.
    likely = [
        at for at in candidates if found[at] == PRINTED or kinds.is_floating_vector(types[at])
    ]
    for at in set(range(len(names))) - excluded if not likely else ():
        if found[at] == UNREADABLE:
            raise StreamkmError(
                f"Column {names[at]!r} of {name} seems to hold vectors, in a form that cannot be "
                f"read ({types[at]}). Save them as lists, or leave it out with --exclude."
            )
    if len(candidates := likely or candidates) > 1:
        if (fitted := lists.get(options.fallback("dataset"))) is not None:
            return fitted
        several = ", ".join(names[at] for at in candidates)
        raise StreamkmError(
            f"{name} has several vector columns: {several}. Pick one with --dataset."
        )
    numeric = [names[at] for at in range(len(names)) if at not in unfit and at not in excluded]
    if not candidates or not numeric or is_vector_name(names[candidates[0]]):
        return next(iter(candidates), None)
    head = _head(source, candidates, 16)[0]
    lengths = flattened(head, np.dtype("float64"))[1]
    if not 0 < lengths.max() < len(numeric):
        return candidates[0]
    at = candidates[0]
    raise StreamkmError(
        f"{name} has short vectors in {names[at]!r}, and numbers in {listed(numeric)}. For the "
        f"vectors, pass `--dataset {names[at]}`; for the numbers, `--exclude {names[at]}`."
    )


def _unfit_columns(source: BatchSource, found: list[str]) -> dict[int, str]:
    """Why each column that does not belong in the rows does not, the fittest for ids first."""
    names = source.schema.names
    unfit = dict.fromkeys(_index_columns(source.schema), ID)
    marked = [at for at, name in enumerate(names) if at not in unfit and may_be_bookkeeping(name)]
    numeric = [at for at in marked if found[at] == NUMBERS]
    heads = dict(zip(numeric, _head(source, numeric, HEAD_ROWS), strict=False))
    for at in marked:
        values = kinds.numbers_of(heads[at], np.dtype("float64")) if at in heads else np.empty(0)
        why = bookkeeping_kind(names[at], np.fmax.reduce(values, initial=0))
        # An index of refraction has fractions; an id has none.
        is_whole = found[at] == NUMBERS and np.array_equal(values, np.floor(values), equal_nan=True)
        if why and (is_whole or (found[at], why) == (TEXT, ID)):
            unfit[at] = why
    # An index without a name may be no more than what was left of the row numbers.
    unfit = dict(sorted(unfit.items(), key=lambda item: names[item[0]].startswith(UNNAMED_INDEX)))
    return unfit | {
        at: kind for at, kind in enumerate(found) if kind != NUMBERS and at not in unfit
    }
