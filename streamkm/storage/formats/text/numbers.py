"""From cells to correctly rounded float64, by Arrow's parser."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkm.core.arrays import Array
from streamkm.storage.columns.arrow_values import values_of
from streamkm.storage.formats.text.string_views import StringViews, among, matches

# Patterns over UTF-8 bytes.
MINUS = r"\xe2\x88\x92"
HARD_SPACE = r"\xc2\xa0|\xe2\x80[\x89\xaf]"
GROUP_MARK = rf"[ ']|\xe2\x80\x99|{HARD_SPACE}"  # Besides the one of . and , that is not decimal.
MISSING = r"|\?|\\N|NA|na|(?i:n/a|#n/a|<na>|null|none|missing)"
_SPACE = rf"(?:[ \t]|{HARD_SPACE})"


def number_pattern(decimal: str, grouped: bool) -> str:
    whole = r"\d+"
    if grouped:
        other = "," if decimal == "." else r"\."
        whole = rf"(?:\d+|[1-9]\d?\d?(?:(?:{other}|{GROUP_MARK})\d\d\d)+)"
    digits = rf"(?:{whole}(?:\.\d*)?|\.\d+)" if decimal == "." else rf"(?:{whole}(?:,\d+)?|,\d+)"
    return rf"(?:[-+]|{MINUS})?(?:{digits}(?:[eEdD][-+]?\d+)?|(?i:inf|infinity|nan))"


def padded(pattern: str) -> str:
    return f"{_SPACE}*(?:{pattern}){_SPACE}*"


class NotANumber(Exception):
    def __init__(self, index: int) -> None:
        self.index = index


@dataclass(frozen=True)
class NumberNotation:
    """How a file writes its numbers."""

    decimal: str = "."
    grouped: bool = False  # As in 1,234.5.
    fortran: bool = False  # Exponents with D are common. It is only a matter of speed.

    def parse(self, views: StringViews, wanted: Array | None = None) -> Array:
        """The value of each `wanted` cell, NaN if it is missing. The others' are arbitrary."""
        views = StringViews(self._respell(views.data), views.starts, views.ends)
        # What marks a missing cell does not end in a digit, and would fail the whole cast.
        usual = (views.data.take(views.ends - 1) - ord("0")) < 10
        unusual = ~usual
        if wanted is not None:
            usual, unusual = usual & wanted, unusual & wanted
        try:
            values = _cast(views.interleaved(usual))[::2].copy()
        except pa.ArrowInvalid:
            values, unusual = np.empty(len(views)), usual | unusual
        if len(indices := np.flatnonzero(unusual)):
            values[indices] = self._parse_slowly(views[indices].packed(), indices)
        return values

    def _respell(self, data: Array) -> Array:
        """The bytes with a point as the decimal mark, and E for D."""
        if self.decimal == ",":  # The two trade places, so that a stray point is still refused.
            data = data ^ among(data, b".,") * np.uint8(ord(".") ^ ord(","))
        return data + among(data, b"dD") if self.fortran else data

    def _parse_slowly(self, strings: pa.Array, indices: Array) -> Array:
        present = ~matches(strings, padded(MISSING))
        wrong = present & ~matches(strings, padded(number_pattern(".", self.grouped)))
        if wrong.any():
            raise NotANumber(int(indices[wrong.argmax()]))
        for pattern, replacement in (
            (f"^{padded(MISSING)}$", "nan"),
            (rf"[,\t]|{GROUP_MARK}", ""),
            (MINUS, "-"),
            ("[dD]", "e"),
        ):
            strings = pc.replace_substring_regex(strings, pattern, replacement)
        return _cast(strings)


def _cast(strings: pa.Array) -> Array:
    return values_of(strings.cast(pa.float64()), np.float64)
