"""What a cell looks like, before the file's notation is known."""

from enum import IntEnum

import numpy as np

from streamkm.core.arrays import Array
from streamkm.storage.formats.text.numbers import MISSING, number_pattern, padded
from streamkm.storage.formats.text.string_views import StringViews

NUMBER = padded(f"{number_pattern('.', grouped=True)}|{number_pattern(',', grouped=True)}")
_COMMON = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"  # A short pattern is compiled much sooner.
# With a bracket, a currency or a percent sign. It cannot be read, but its column is not text.
_ORNAMENT = r"(?:[][(){}<>$%;,' ]|\xc2[\xa0\xa3\xa5]|\xe2\x82\xac)*"
_ADORNED = rf"[-+]?{_ORNAMENT}(?:{NUMBER}){_ORNAMENT}-?"


class CellKind(IntEnum):
    NUMBER = 0
    MISSING = 1
    ADORNED = 2
    TEXT = 3


def classify(views: StringViews) -> Array:
    kinds = np.full(len(views), CellKind.TEXT, np.int8)
    unknown = np.arange(len(views))
    for kind, pattern in (
        (CellKind.NUMBER, _COMMON),
        (CellKind.MISSING, padded(f"{MISSING}|(?i:nan)")),
        (CellKind.NUMBER, NUMBER),
        (CellKind.ADORNED, _ADORNED),
    ):
        if len(unknown):
            found = views[unknown].matches(pattern)
            kinds[unknown[found]] = kind
            unknown = unknown[~found]
    return kinds
