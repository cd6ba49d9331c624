"""What it takes to label rows: centers, and how rows are normalized before they meet them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.normalization import Normalization
from streamkm.output.job_fingerprint import digest
from streamkm.storage.container.schema import RunAttributes

TYPICAL_ROWS = 64


@dataclass(frozen=True)
class Model:
    centers: Array
    normalization: Normalization
    attributes: RunAttributes = field(default_factory=RunAttributes)  # Of the run it comes from.
    history: Array = field(default_factory=lambda: np.empty(0))
    path: Path | None = None
    group_centers: Array | None = None

    @property
    def typical_rows(self) -> Array:
        return self.centers[:: -(-len(self.centers) // TYPICAL_ROWS)]

    def arrays(self) -> dict[str, Array]:
        mean, scale = self.normalization.mean, self.normalization.scale
        standard = {} if mean is None or scale is None else {"mean": mean, "scale": scale}
        groups = {} if self.group_centers is None else {"group_centers": self.group_centers}
        return {"centers": self.centers, **standard, **groups}

    def identity(self) -> dict[str, Any]:
        scaling = {"kind": RunAttributes.kind, "unit_length": self.normalization.unit_length}
        return digest(*self.arrays().values()) | scaling
