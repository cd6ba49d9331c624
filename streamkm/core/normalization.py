"""What is done to each row as it streams by. The input is never changed."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.distance import padded, to_unit_length
from streamkm.core.sparse_rows import Rows, dense


@dataclass(frozen=True, eq=False)
class Normalization:
    """Columns are standardized first, if `mean` and `scale` are given; then rows are scaled."""

    unit_length: bool = False
    mean: Array | None = None
    scale: Array | None = None  # Each column's deviation; 1 for a constant column.

    @cached_property
    def padded_columns(self) -> Array:
        """The means and the inverse scales, (2, padded d); empty if there are none."""
        if self.mean is None or self.scale is None:
            return np.empty((2, 0))
        return padded(np.stack([self.mean, 1.0 / self.scale]))

    def equals(self, other: "Normalization") -> bool:
        same_columns = np.array_equal(self.padded_columns, other.padded_columns)
        return same_columns and self.unit_length == other.unit_length

    @property
    def keeps_zeros(self) -> bool:
        return self.mean is None or not self.mean.any()

    def of_columns(self, columns: list[int] | slice) -> "Normalization":
        if self.mean is None or self.scale is None:
            return self
        return Normalization(self.unit_length, self.mean[columns], self.scale[columns])

    def apply(self, stored: Rows) -> Array:
        """The result is dense."""
        rows = dense(stored).astype(np.float64)
        with np.errstate(invalid="ignore"):  # Incomplete rows stay incomplete.
            if self.padded_columns.size:
                means, factors = self.padded_columns[:, : rows.shape[-1]]
                rows = (rows - means) * factors
            return to_unit_length(rows) if self.unit_length else rows

    def undo(self, centers: Array) -> Array:
        """Centers in the input's units. Of unit-length rows, only the direction comes back."""
        if self.mean is None:
            return centers
        return centers * self.scale + self.mean

    def magnitudes(
        self, smallest: float, largest: float, stored: np.dtype, width: int
    ) -> tuple[float, float]:
        """From the stored magnitudes: a quantum that divides every value, and a limit above all."""
        digits = 0 if stored.kind in "iu" else np.finfo(stored).nmant
        quantum = 1.0 if stored.kind in "iu" else quantum_of(smallest, digits)
        if self.padded_columns.size:
            means, factors = np.abs(self.padded_columns[:, :width])
            # x − mean is exact, and so a multiple of the finer quantum, or else half of the mean.
            smallest = np.where(means > 0, means * 2.0**-54, smallest).min() * factors.min()
            largest = ((largest + means) * factors).max()
            quantum = quantum_of(smallest / 2)
        if self.unit_length and largest:
            quantum = quantum_of(smallest / max(largest * math.sqrt(width), 1.0) / 2)
            largest = 2.0  # A length that is computed from subnormal squares can be that far off.
        return quantum, largest


def quantum_of(smallest: float, digits: int = 52) -> float:
    """A power of two that divides all floats of `digits` fraction bits from `smallest` up."""
    return max(math.ldexp(1.0, math.frexp(smallest)[1] - 1 - digits) if smallest else 0, 5e-324)
