"""What it takes to label rows: centers, and how rows are normalized before they meet them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.normalization import Normalization
from streamkm.jobs.recipe import digest
from streamkm.storage.schema import RunAttributes


@dataclass(frozen=True)
class Model:
    centers: Array
    normalization: Normalization
    attributes: RunAttributes = field(default_factory=RunAttributes)  # Of the run it comes from.
    history: Array = field(default_factory=lambda: np.empty(0))
    path: Path | None = None

    def arrays(self) -> dict[str, Array]:
        """As a run stores them."""
        mean, scale = self.normalization.mean, self.normalization.scale
        standard = {} if mean is None or scale is None else {"mean": mean, "scale": scale}
        return {"centers": self.centers, **standard}

    def identity(self) -> dict[str, Any]:
        scaling = {"kind": RunAttributes.kind, "unit_length": self.normalization.unit_length}
        return digest(*self.arrays().values()) | scaling
