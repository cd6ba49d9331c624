"""Text whose lines hold whole vectors: JSON Lines, and CSV with a vector in one cell.

Arrow's parsers read blocks of lines on all threads, into a copy that every later pass reads.
"""

import io
import re
from bisect import bisect_left
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.csv
import pyarrow.json

from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.runtime.context import Runtime
from streamkm.storage.columns.names import may_be_bookkeeping
from streamkm.storage.formats.arrow import column_choice as choice
from streamkm.storage.formats.arrow.arrow_table import open_batches
from streamkm.storage.formats.arrow.column_types import (
    is_floating_vector,
    is_number,
    is_text,
    item_type,
    vector_fields,
)
from streamkm.storage.formats.arrow.ipc import copied
from streamkm.storage.formats.arrow.source import arrow_errors, in_memory
from streamkm.storage.formats.arrow.vectors import text_lengths
from streamkm.storage.formats.text.dialect import SEPARATORS
from streamkm.storage.formats.text.lines import MAX_LINE, TOO_LONG
from streamkm.storage.formats.text.plain_text import Utf8File
from streamkm.storage.table import Table

HEAD_BYTES = 1 << 20
_NOT_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+")|NaN|-?Infinity')

Parser = Callable[[bytes], pa.Table]


def open_json_lines(
    file: Utf8File, options: ReadOptions, runtime: Runtime, spool: Callable[[], Path]
) -> Table:
    def parse(block: bytes, **typing: object) -> pa.Table:
        if b"NaN" in block or b"Infinity" in block:  # Python writes these, though JSON has none.
            block = _NOT_FINITE.sub(lambda found: found[1] or b"null", block)
        whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
        return pyarrow.json.read_json(
            pa.py_buffer(block), whole, pyarrow.json.ParseOptions(**typing)
        )

    def first_schema() -> pa.Schema:
        """Beside vectors, a nested field is not read at all, and so may change its type."""
        offset, head = next(_blocks(file, 0, HEAD_BYTES))
        line = _parsed(
            file, parse, "JSON Lines", (offset, head.lstrip().partition(b"\n")[0])
        ).schema
        with suppress(*[StreamkmError, pa.ArrowInvalid] * any(map(is_floating_vector, line.types))):
            return _parsed(file, parse, "JSON Lines", (offset, head)).schema
        return line

    def whole_schema() -> pa.Schema:
        """With every field of every line, in the narrowest type that holds it."""
        blocks = _blocks(file, 0, 4 * runtime.memory.text_bytes)
        tables = runtime.pool.stream(partial(_parsed, file, parse, "JSON Lines"), blocks)
        schemas = {pa.schema(map(_undated, table.schema)): None for table in tables}
        return pa.unify_schemas([*schemas], promote_options="permissive")

    is_whole = bool(options.fallback("keeps_all_fields"))
    with arrow_errors(file.name, "JSON Lines"):
        found = runtime.comm.on_root(whole_schema if is_whole else first_schema)
    fields = [*found] if is_whole else [*map(_widened, found)]
    later = "ignore" if any(is_floating_vector(field.type) for field in fields) else "error"
    if later == "ignore" and not is_whole:
        plain = (is_number, is_text, item_type)
        fields = [field for field in fields if any(test(field.type) for test in plain)]
    schema = pa.schema(fields)

    def parse_block(block: bytes) -> pa.Table:
        return parse(block, explicit_schema=schema, unexpected_field_behavior=later)

    return _open_copy(file, 0, parse_block, "JSON Lines", options, runtime, spool)


class VectorCells(NamedTuple):
    separator: str
    schema: pa.Schema
    skipped: int  # Lines above the rows.
    are_wanted: bool  # False if the user has chosen other columns.


def open_vector_cells(
    file: Utf8File,
    cells: VectorCells,
    options: ReadOptions,
    runtime: Runtime,
    spool: Callable[[], Path],
) -> Table:
    separator, schema, skipped, _ = cells

    def parse(block: bytes) -> pa.Table:
        types = pyarrow.csv.ConvertOptions(column_types=schema, strings_can_be_null=False)
        return _read_csv(block, separator, types, _skip_if_blank, column_names=schema.names)

    return _open_copy(file, skipped, parse, "text", options, runtime, spool)


def find_vector_cells(file: Utf8File, options: ReadOptions) -> VectorCells | None:
    skipped = options.skip_lines or 0
    _, head = next(_blocks(file, skipped, HEAD_BYTES // 16), (0, b""))
    if head.count(b"\n") < 8:
        _, head = next(_blocks(file, skipped, HEAD_BYTES), (0, b""))
    given = options.separator and SEPARATORS.get(options.separator, options.separator)
    lines, separators = head.splitlines(keepends=True), "\t,;|"
    for separator in [given] if given and len(given) == 1 else separators * bool(lines):
        with suppress(pa.ArrowInvalid, UnicodeError):
            top, has_header = _first_line(lines, separator, options.header)
            # A faulty line must not hide the vectors. It is reported when it is read.
            body, naming = b"".join(lines[top:]), {"autogenerate_column_names": not has_header}
            table = _read_csv(body, separator, None, lambda _: "skip", **naming)
            if len(set(names := table.schema.names)) < len(names):
                continue
            empty = (
                field.with_type(pa.string()) if field.type == pa.null() else field
                for field in table.schema
            )
            table = table.cast(pa.schema(empty))
            kinds = choice.column_kinds(in_memory(file.name, table), None)
            vectors = {
                at for at, kind in enumerate(kinds) if kind in (choice.PRINTED, choice.UNREADABLE)
            }
            if vectors and b"\n" not in head and lines[1:]:
                raise StreamkmError(f"The lines of {file.name} end in CR alone. Save it with LF.")
            if vectors:
                wanted = options.dataset or vectors & {*options.picked_among(len(names), names)}
                schema = pa.schema(map(_widened, table.schema))
                return VectorCells(separator, schema, skipped + top + has_header, bool(wanted))
    return None


def _first_line(lines: list[bytes], separator: str, header: str) -> tuple[int, bool]:
    """Below any titles: the header, or else the first row."""
    cells = [re.sub(rb'"[^"]*"', b"x", line).split(separator.encode()) for line in lines]
    width = Counter(map(len, cells[len(cells) // 2 :])).most_common(1)[0][0]
    filled = [sum(bool(cell.strip()) for cell in line) * (len(line) == width) for line in cells]
    top = next((at for at, count in enumerate(filled) if count >= max(max(filled) - 1, 1)), 0)
    first = _read_csv(lines[top].rstrip(b"\r\n") + b"\n", separator, None, None).schema.names
    return top, header == "yes" or (header == "auto" and not any(text_lengths([c]) for c in first))


def _skip_if_blank(line: Any) -> str:
    return "error" if line.text.strip() else "skip"


def _read_csv(block: bytes, separator: str, types: Any, if_ragged: Any, **naming: Any) -> pa.Table:
    whole = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, **naming)
    marks = pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=if_ragged)
    return pyarrow.csv.read_csv(pa.py_buffer(block), whole, marks, types)


def _widened(field: pa.Field) -> pa.Field:
    """Later lines may have fractions where the first have none. Dates stay text."""
    kind = field.type
    if pa.types.is_list(kind):
        return field.with_type(pa.list_(_widened(kind.value_field)))
    if pa.types.is_struct(kind):
        inner = [kind[at] for at in vector_fields(kind)] or [*kind]
        return field.with_type(pa.struct([*map(_widened, inner)]))
    if pa.types.is_integer(kind) and not may_be_bookkeeping(field.name or "id"):
        return field.with_type(pa.float64())
    return _undated(field)


def _undated(field: pa.Field) -> pa.Field:
    return field.with_type(pa.string()) if pa.types.is_temporal(field.type) else field


def _open_copy(
    file: Utf8File,
    skipped: int,
    parse: Parser,
    form: str,
    options: ReadOptions,
    runtime: Runtime,
    spool: Callable[[], Path],
) -> Table:
    def produce() -> Iterator[pa.Table]:
        blocks = _blocks(file, skipped, 4 * runtime.memory.text_bytes)
        return runtime.pool.stream(partial(_parsed, file, parse, form), blocks)

    with arrow_errors(file.name, form):
        source = copied(file.name, produce, runtime, spool())
    source.facts = {"format": form, **file.facts}
    source.files, source.identity = file.originals, file.identity
    return open_batches(source, options, runtime.comm)


def _parsed(file: Utf8File, parse: Parser, form: str, placed: tuple[int, bytes]) -> pa.Table:
    """An error names the first line at which the block fails, if that line fails alone too."""

    def fails_at(line: int) -> bool:
        try:
            parse(text) if (text := b"".join(lines[: line + 1])).strip() else None
        except pa.ArrowInvalid:
            return True
        return False

    offset, block = placed
    try:
        return parse(block)
    except pa.ArrowInvalid:
        with file.path.open("rb") as stream:
            sizes = (min(HEAD_BYTES, offset - at) for at in range(0, offset, HEAD_BYTES))
            above = sum(stream.read(size).count(b"\n") for size in sizes)
        lines = io.BytesIO(block).readlines()
        line = bisect_left(range(len(lines) - 1), True, key=fails_at)
        with arrow_errors(f"line {above + line + 1} of {file.name}", form):
            parse(lines[line])
        raise


def _blocks(file: Utf8File, skipped: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines, each time with their offset."""
    with arrow_errors(file.name, "text"), file.path.open("rb") as stream:
        stream.seek(len(BOM_UTF8) if stream.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
        for _ in range(skipped):
            stream.readline(MAX_LINE)
        while block := stream.read(size):
            offset = stream.tell() - len(block)
            if len(rest := stream.readline(MAX_LINE)) == MAX_LINE:
                raise StreamkmError(f"{file.name}: {TOO_LONG}")
            if not (block := block + rest).isspace():
                yield offset, block
