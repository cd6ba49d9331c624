"""xarray's objects, and Dask's arrays. Only the blocks that are asked for are computed."""

from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.storage.arrays.chunked import DecodedArray, library_errors
from streamkm.storage.arrays.stored_array import Box, MemoryArray, StoredArray
from streamkm.storage.formats.array_group import ArrayGroup, ArrayInfo

TIME = {"units": "microseconds since 1970-01-01", "calendar": "proleptic_gregorian"}


class LazyArray(DecodedArray):
    def __init__(self, name: str, array: Any) -> None:
        if np.isnan(array.shape).any():
            array.compute_chunk_sizes()
        stored = getattr(array, "encoding", {}).get("preferred_chunks", {})
        axes = getattr(array, "dims", ())
        chunks = [max(*sizes, 1) for sizes in array.chunks or ()] or [
            stored.get(a, 1) for a in axes
        ]
        super().__init__(tuple(array.shape), array.dtype, chunks)
        self._name, self._array = name, array

    def box(self, box: Box) -> Array:
        with library_errors(self._name):  # The job's own threads keep the cores busy.
            part = self._array[box]
            return np.asarray(part.compute(scheduler="synchronous") if part.chunks else part)


class XarrayGroup(ArrayGroup):
    """A Dataset; a DataArray counts as one with a single variable."""

    format, is_object = "xarray", True

    def __init__(self, data: Any) -> None:
        self.path, self.attributes = Path(f"the {type(data).__name__}"), {}
        whole = data if hasattr(data, "data_vars") else data.to_dataset(name="values")
        self._variables = {str(name): found for name, found in whole.variables.items()}
        self._coordinates = " ".join(map(str, whole.coords))
        for name in map(str, whole.coords):
            if (found := self._variables[name]).dtype.kind == "M":
                numbers = found.values.astype("datetime64[us]").astype(np.int64)
                self._variables[name] = found.to_base_variable().copy(data=numbers)
                self._variables[name].attrs |= TIME

    def members(self) -> dict[str, ArrayInfo | None]:
        return {name: self._describe(variable) for name, variable in self._variables.items()}

    def open(self, name: str, mapped: bool, is_own: bool = False) -> StoredArray:
        variable = self._variables[name]
        is_lazy = variable.chunks or "source" in variable.encoding or "chunks" in variable.encoding
        return LazyArray(name, variable) if is_lazy else MemoryArray(variable.values)

    def files(self, name: str) -> list[Path]:
        return []

    def _describe(self, variable: Any) -> ArrayInfo:
        mapping = {"grid_mapping": variable.encoding.get("grid_mapping")}
        attributes = mapping | variable.attrs | {"coordinates": self._coordinates}
        if {"scale_factor", "add_offset"} & {*variable.encoding}:
            attributes = _with_unpacked_range(attributes, variable.encoding)
        dtype = variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object)
        return ArrayInfo(variable.shape, dtype, attributes, [*map(str, variable.dims)])


def _with_unpacked_range(attributes: dict[str, Any], encoding: dict[str, Any]) -> dict[str, Any]:
    """xarray unpacks the values, but not their valid range. Half a step allows for rounding."""
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    for key, margin in {
        "valid_range": [-0.5, 0.5],
        "valid_min": [-0.5],
        "valid_max": [0.5],
    }.items():
        if np.asarray(attributes.get(key, 0.0)).dtype.kind in "iu":
            attributes[key] = np.add(attributes[key], margin) * scale + offset
    return attributes
