"""What it takes to label rows: centers, and how rows are normalized before they meet them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import TYPICAL_ROWS, Array
from streamkm.core.errors import StreamkmError
from streamkm.core.normalization import Normalization
from streamkm.output.job_fingerprint import digest
from streamkm.storage.container.schema import RunAttributes


@dataclass(frozen=True)
class Model:
    centers: Array
    normalization: Normalization
    attributes: RunAttributes = field(default_factory=RunAttributes)  # Of the run it comes from.
    history: Array = field(default_factory=lambda: np.empty(0))
    path: Path | None = None
    group_centers: Array | None = None
    fill: Array | None = None  # (d,) what stands in for NaN, in the input's units.
    masses: Array | None = None  # (k,) what the centers weigh in an update, if that is known.
    prices: Array | None = None  # (k,) added to squared distances, if sizes were limited.

    @property
    def typical_rows(self) -> Array:
        return self.centers[:: -(-len(self.centers) // TYPICAL_ROWS)]

    def for_missing(self, missing: str) -> "Model":
        """Gaps are filled as in the fit, unless their rows are to be skipped."""
        if missing == "mean" and self.fill is None:
            raise StreamkmError(
                "The fit has kept no means to fill in. Fit with `--missing mean`, or pass "
                "`--missing skip`."
            )
        return replace(self, fill=None) if missing == "skip" else self

    def arrays(self) -> dict[str, Array]:
        mean, scale = self.normalization.mean, self.normalization.scale
        standard = {} if mean is None or scale is None else {"mean": mean, "scale": scale}
        optional = {"group_centers": self.group_centers, "fill": self.fill, "prices": self.prices}
        kept = {name: values for name, values in optional.items() if values is not None}
        return {"centers": self.centers, **standard, **kept}

    @property
    def binding_prices(self) -> Array | None:
        return self.prices if self.prices is not None and self.prices.any() else None

    def identity(self) -> dict[str, Any]:
        scaling = {"kind": RunAttributes.kind, "unit_length": self.normalization.unit_length}
        return digest(*self.arrays().values()) | scaling
