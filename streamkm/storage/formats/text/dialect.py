"""What the parser needs to know of a file."""

from dataclasses import dataclass, field

from streamkm.storage.formats.text.cells import BLANK
from streamkm.storage.formats.text.numbers import NumberNotation

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "blank": BLANK}


@dataclass(frozen=True)
class Dialect:
    separator: str = BLANK
    notation: NumberNotation = field(default_factory=NumberNotation)
    sparse: bool = False  # libsvm's index:value rows, to which nothing below applies.
    width: int = 0  # Cells in a row.
    columns: tuple[int, ...] = ()  # Those that make the row, in order.
    id_column: int | None = None
    empty_columns: tuple[int, ...] = ()  # Left out for being empty, which they must stay.
    numbers_after_word: int = 0  # How many follow, if rows start with a word, which may be #.

    @property
    def keeps_empty_rows(self) -> bool:
        """Whether a line of separators alone is a row of missing cells, as pandas writes one."""
        return self.separator != BLANK and bool(self.columns) and self.id_column is None
