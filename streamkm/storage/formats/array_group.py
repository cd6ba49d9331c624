"""The interface of files with several named arrays, such as Zarr, HDF5 and .npz."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.storage.arrays.stored_array import StoredArray


@dataclass(frozen=True)
class ArrayInfo:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    axes: Sequence[str] = ()  # Their names, if the format has any.
    is_reversed: bool = False  # See `ArrayTable`.


Members = Mapping[str, ArrayInfo | None]


class ArrayGroup(ABC):
    format: str
    path: Path
    attributes: dict[str, Any]
    is_object = False  # Of Python's: it has no files, and its owner has put in what is meant.

    @abstractmethod
    def members(self) -> dict[str, ArrayInfo | None]:
        """Every array, by its path from here. None stands for a sparse matrix."""

    @abstractmethod
    def open(self, name: str, mapped: bool, is_own: bool = False) -> StoredArray:
        """An array. In our own containers, an absent chunk is an error, not the fill value."""

    @abstractmethod
    def files(self, name: str) -> list[Path]:
        """The files that hold an array."""

    def attributes_at(self, name: str) -> Mapping[str, Any]:
        """Those of a group within this one."""
        return {}


def is_sparse(attributes: Mapping[str, Any], names: set[str]) -> bool:
    """Whether a group is a sparse matrix, as AnnData, 10x Genomics and MATLAB write them."""
    return {"data", "indices", "indptr"} <= names or "MATLAB_sparse" in attributes
