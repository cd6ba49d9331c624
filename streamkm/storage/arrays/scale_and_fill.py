"""Marks for missing data, scales and offsets, as the CF conventions of netCDF declare them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamkm.core.arrays import Array, row_type
from streamkm.core.errors import StreamkmError


class ScaleAndFill:
    def __init__(self, attributes: Mapping[str, Any], stored: np.dtype[Any], name: str) -> None:
        def numbers(key: str) -> list[float]:
            try:
                return np.asarray(attributes.get(key, []), np.float64).ravel().tolist()
            except (TypeError, ValueError):
                raise StreamkmError(
                    f"The {key} of {name} is {attributes[key]!r}, which is not a number."
                ) from None

        marks = np.unique([*numbers("_FillValue"), *numbers("missing_value")])
        if stored.kind == "f":  # A mark such as 1e20 is often declared wider than it is stored.
            with np.errstate(over="ignore"):
                marks = marks.astype(stored)
        self.marks = marks[~np.isnan(marks)]
        self.scale = np.array(numbers("scale_factor") or [1.0])
        self.offset = np.array(numbers("add_offset") or [0.0])
        if len(self.scale) > 1 or len(self.offset) > 1:
            raise StreamkmError(f"{name} declares more than one scale_factor or add_offset.")
        self.scaled = bool(self.scale != 1 or self.offset != 0)
        self.dtype = row_type(stored)
        if self.scaled:
            self.dtype = np.dtype("float64")
        elif len(self.marks):
            self.dtype = np.promote_types(self.dtype, "float16")

    def __bool__(self) -> bool:
        return self.scaled or len(self.marks) > 0

    def unpack(self, values: Array) -> Array:
        rows = values.astype(self.dtype, order="C")
        for mark in self.marks:
            rows[values == mark] = np.nan
        if self.scaled:
            rows *= self.scale
            rows += self.offset
        return rows

    def identity(self) -> dict[str, str]:
        """Runs store this, so its form must not change. It also serves to show to people."""
        missing = {"missing value": ", ".join(map(str, self.marks))} if len(self.marks) else {}
        scaled = {"unpacked": f"× {self.scale[0]:g} + {self.offset[0]:g}"} if self.scaled else {}
        return missing | scaled
