"""The axes, coordinates and reference system of an array, by the CF conventions of netCDF."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamkm.storage.arrays.scale_and_fill import DEFAULT_FILL
from streamkm.storage.arrays.stored_array import NUMBER_KINDS
from streamkm.storage.formats.array_group import ArrayGroup, ArrayInfo
from streamkm.storage.grid import Grid

LONGEST_AXIS = 1 << 19  # Coordinates are kept in an attribute.
NOT_A_VARIABLE = "This is a netCDF dimension but not a netCDF variable"
_OF_THE_FILE = ("CLASS", "NAME", "REFERENCE_LIST", "DIMENSION_LIST", "bounds", DEFAULT_FILL)


def auxiliary(members: Mapping[str, ArrayInfo | None]) -> set[str]:
    """The arrays that only say where the cells of others lie."""
    found = set()
    for name, member in members.items():
        folder, slash, own = name.rpartition("/")
        if member and ([*member.axes] == [own] or "REFERENCE_LIST" in member.attributes):
            found.add(name)
        for key in ("coordinates", "bounds", "grid_mapping") if member else ():
            named = member and plain(member.attributes.get(key))
            found |= {folder + slash + other for other in str(named or "").split()}
    return found


def grid_of(
    group: ArrayGroup, members: Mapping[str, ArrayInfo | None], array: ArrayInfo
) -> Grid | None:
    if not any(array.axes):
        return None
    by_name = {name.rpartition("/")[2]: (name, member) for name, member in members.items()}
    coordinates = {}
    for axis, length in zip(array.axes, array.shape, strict=True):
        name, member = by_name.get(axis, ("", None))
        is_usable = member and member.shape == (length,) and member.dtype.kind in NUMBER_KINDS
        if not member or not is_usable or NOT_A_VARIABLE in str(member.attributes.get("NAME")):
            continue
        if 0 < length <= LONGEST_AXIS:
            values = group.open(name, mapped=False).read(0, length)
            coordinates[axis] = {"values": values.tolist(), "type": values.dtype.name}
            coordinates[axis]["attributes"] = _portable(member.attributes)
    mapping = plain(array.attributes.get("grid_mapping")) or "spatial_ref"
    crs = by_name.get(str(mapping), by_name.get("crs", ("", None)))[1]
    return Grid(
        [*array.shape], [*array.axes], coordinates, _portable(crs.attributes if crs else {})
    )


def plain(value: Any) -> Any:
    """An attribute as JSON can hold it; None if it cannot."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str) or value is None:
        return value
    numbers = np.asarray(value)
    if numbers.dtype.kind not in NUMBER_KINDS or not np.isfinite(numbers).all():
        return None
    return numbers.item() if numbers.size == 1 else numbers.tolist()


def _portable(attributes: Mapping[str, Any]) -> dict[str, Any]:
    own = (name for name in attributes if not name.startswith("_") and name not in _OF_THE_FILE)
    return {name: value for name in own if (value := plain(attributes[name])) is not None}
