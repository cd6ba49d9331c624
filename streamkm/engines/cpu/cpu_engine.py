"""The CPU engine: bounds, then a screen in integers, then exact distances for what is left."""

from streamkm.core.arrays import Array
from streamkm.core.distance import padded
from streamkm.core.exact_sums import FixedPoint
from streamkm.core.normalization import Normalization
from streamkm.engines.cpu.assigners import BoundedAssigner, ProbingAssigner
from streamkm.engines.cpu.screening import Screening
from streamkm.engines.interface import Assigner, Block, Engine, Labeller, Probing, RowSource, TopK
from streamkm.runtime.scratch import ScratchArray


class CpuEngine(Engine):
    def __init__(self, rows: RowSource, normalization: Normalization, typical_rows: Array) -> None:
        super().__init__(rows, normalization, typical_rows)
        self._screening = Screening(rows, normalization, typical_rows)

    def top_k(
        self, centers: Array, m: int, probing: Probing | None = None, prices: Array | None = None
    ) -> TopK:
        return self._screening.top_k(centers, m, probing, prices)

    def labeller(
        self, centers: Array, probing: Probing | None, prices: Array | None = None
    ) -> Labeller:
        if probing or prices is not None:
            return super().labeller(centers, probing, prices)
        return self._screening.labeller(centers)

    def add_cosines(self, block: Block, centers: Array, scores: Array) -> None:
        self._screening.workspace.add_cosines(block, padded(centers), scores)

    def assigner(
        self, weights: ScratchArray | None, fixed_point: FixedPoint, probes: bool
    ) -> Assigner:
        kind = ProbingAssigner if probes else BoundedAssigner
        return kind(self._screening, weights, fixed_point)
