"""What Zarr and HDF5 have in common: attributes, and a tree of named arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.errors import StreamkmError
from streamkm.storage.arrays.array_table import ArrayTable, check_matrix
from streamkm.storage.arrays.fingerprints import fingerprint_files
from streamkm.storage.arrays.stored_array import NUMBER_KINDS, StoredArray

MOST_LISTED = 12


@dataclass(frozen=True)
class ArrayInfo:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attributes: Mapping[str, Any]


class ArrayGroup(ABC):
    format: str
    path: Path
    attributes: dict[str, Any]

    @abstractmethod
    def members(self) -> dict[str, ArrayInfo | None]:
        """Every array, by its path from here. None stands for a sparse matrix."""

    @abstractmethod
    def open(self, name: str, mapped: bool, is_own: bool = False) -> StoredArray:
        """An array. In our own containers, an absent chunk is an error, not the fill value."""

    @abstractmethod
    def files(self, name: str) -> list[Path]:
        """The files that hold an array."""


def is_sparse(attributes: Mapping[str, Any], names: set[str]) -> bool:
    """Whether a group is a sparse matrix, as AnnData, 10x Genomics and MATLAB write them."""
    return {"data", "indices", "indptr"} <= names or "MATLAB_sparse" in attributes


def choose_member(group: ArrayGroup, wanted: str | None) -> tuple[str, ArrayInfo]:
    """The array that --dataset names, or else the only one that can be meant."""
    members = group.members()
    dense = {name: m for name, m in members.items() if m and m.dtype.kind in NUMBER_KINDS}
    matrices = [name for name, found in dense.items() if len(found.shape) >= 2]
    sparse = [name for name, found in members.items() if found is None]
    candidates = matrices or sparse or [name for name in dense if dense[name].shape] or [*members]
    if not candidates:
        raise StreamkmError(f"{group.path} holds no array.")
    name = candidates[0] if wanted is None else wanted.strip("/")
    if name not in members or (wanted is None and len(candidates) > 1):
        listed = [_describe(name, members[name]) for name in candidates[:MOST_LISTED]]
        more = f" and {len(candidates) - MOST_LISTED} more" if candidates[MOST_LISTED:] else ""
        problem = "holds several arrays" if wanted is None else f"has no array {wanted!r}"
        raise StreamkmError(
            f"{group.path} {problem}. Choose with --dataset: {', '.join(listed)}{more}."
        )
    if (member := members[name]) is None:
        raise StreamkmError(
            f"{name} in {group.path} is a sparse matrix, and rows must be dense. "
            "Reduce it first, by PCA for example, or name a dense array with --dataset."
        )
    return name, member


def _describe(name: str, member: ArrayInfo | None) -> str:
    return f"{name} ({' × '.join(map(str, member.shape)) if member else 'sparse'})"


def open_member(group: ArrayGroup, wanted: str | None, mapped: bool) -> ArrayTable:
    name, member = choose_member(group, wanted)
    title = f"{name} in {group.path}" if name else str(group.path)
    check_matrix(title, member.shape, member.dtype)
    dataset = {"dataset": name} if name else {}
    return ArrayTable(
        group.open(name, mapped),
        title,
        lambda: dataset | fingerprint_files(group.files(name)),
        {"format": group.format, **dataset},
        member.attributes,
        lambda: group.files(name),
    )
