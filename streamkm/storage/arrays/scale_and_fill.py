"""Marks for missing data, scales and offsets, as netCDF's conventions and GDAL declare them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamkm.core.arrays import Array, row_type
from streamkm.core.errors import StreamkmError

MARKS = ("_FillValue", "missing_value", "nodata", "NoData", "NODATA", "nodatavals")
DEFAULT_FILL = "default fill"  # Not an attribute of the file: what netCDF left where none wrote.


class ScaleAndFill:
    def __init__(self, attributes: Mapping[str, Any], stored: np.dtype[Any], name: str) -> None:
        def numbers(*keys: str) -> Array:
            found = [np.empty(0)]
            for key in filter(attributes.__contains__, keys):
                try:
                    found.append(np.asarray(attributes[key], np.float64).ravel())
                except (TypeError, ValueError):
                    raise StreamkmError(
                        f"The {key} of {name} is {attributes[key]!r}, which is not a number."
                    ) from None
            return np.concatenate(found)

        def as_stored(values: Array) -> Array:
            """A mark such as 1e20 is often declared wider than it is stored."""
            if self._type != stored:
                return np.where(values < 0, values + 2.0 ** (8 * stored.itemsize), values)
            with np.errstate(over="ignore"):
                return values.astype(stored) if stored.kind == "f" else values

        is_unsigned = stored.kind == "i" and "true" in str(attributes.get("_Unsigned")).lower()
        self._type = np.dtype(stored.str.replace("i", "u")) if is_unsigned else stored
        self._is_unsigned = is_unsigned
        marks = np.unique(as_stored(numbers(*MARKS)))
        self._declared = marks[~np.isnan(marks)]
        self._marks = np.append(self._declared, as_stored(numbers(DEFAULT_FILL)))
        scale, offset = numbers("scale_factor"), numbers("add_offset")
        if len(scale) > 1 or len(offset) > 1:
            raise StreamkmError(f"{name} declares more than one scale_factor or add_offset.")
        self._scale, self._offset = next(iter(scale), 1.0), next(iter(offset), 0.0)
        self._scaled = bool(self._scale != 1 or self._offset != 0)

        both, keys = numbers("valid_range"), ("valid_range", "valid_min", "valid_max")
        ends = both[:1], both[1:2]
        low, high = (
            as_stored(np.append(e, numbers(k))) for e, k in zip(ends, keys[1:], strict=True)
        )
        self._range = (
            (low.max(initial=-np.inf), high.min(initial=np.inf)) if len(low) + len(high) else None
        )
        # A range in floats for packed integers can only mean the unpacked values.
        in_floats = any(np.asarray(attributes.get(key, 0)).dtype.kind == "f" for key in keys)
        self._range_is_unpacked = self._scaled and in_floats and stored.kind != "f"

        self.dtype = row_type(self._type)
        if self._scaled:
            self.dtype = np.dtype("float64")
        elif len(self._marks) or self._range:
            self.dtype = np.promote_types(
                self.dtype, "float32" if stored.kind != "f" else "float16"
            )

    def __bool__(self) -> bool:
        return bool(self._scaled or len(self._marks) or self._range or self._is_unsigned)

    def unpack(self, values: Array) -> Array:
        values = values.view(self._type)
        missing = [found for mark in self._marks if (found := _equal(values, mark)).any()]
        is_changed = bool(missing or self._scaled or self._range)
        rows = values.astype(self.dtype, order="C", copy=is_changed)
        if self._scaled:
            rows *= self._scale
            rows += self._offset
        if self._range:
            checked = rows if self._range_is_unpacked else values
            missing.append((checked < self._range[0]) | (checked > self._range[1]))
        for found in missing:
            np.putmask(rows, found, np.nan)
        return rows

    def identity(self) -> dict[str, str]:
        """Runs store this, so its form must not change. It also serves to show to people."""
        found = {
            "missing value": ", ".join(map(str, self._declared)),
            "unpacked": f"× {self._scale:g} + {self._offset:g}" * self._scaled,
            "valid range": "{:g} to {:g}".format(*self._range) if self._range else "",
            "unsigned": "yes" * self._is_unsigned,
        }
        return {name: fact for name, fact in found.items() if fact}


def _equal(values: Array, mark: Any) -> Array:
    """As a Python number, the mark does not widen the values."""
    is_whole = values.dtype.kind in "iu" and float(mark).is_integer()
    return values == (int(mark) if is_whole else float(mark))
