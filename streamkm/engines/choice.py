"""The engine that `--device` names."""

from streamkm.base.arrays import Array
from streamkm.base.comm import Comm
from streamkm.base.engine import Engine, EngineFactory, RowSource
from streamkm.base.errors import import_extra
from streamkm.base.normalization import Normalization
from streamkm.base.settings import Computing
from streamkm.engines.cpu import CpuEngine
from streamkm.engines.reference import ReferenceEngine

SMALL_SAMPLE = 1 << 22  # Values. The CPU is done with these before a GPU has started.


def engine_for(computing: Computing, comm: Comm) -> EngineFactory:
    if computing.device != "cuda":
        return ReferenceEngine if computing.device == "reference" else CpuEngine
    import_extra("torch", "cuda")
    import_extra("triton", "cuda")
    from streamkm.engines.cuda.engine import CudaEngine
    from streamkm.engines.cuda.gpu import Gpu

    gpu = Gpu(computing.device_memory, comm)

    def make_engine(rows: RowSource, normalization: Normalization, probe: Array) -> Engine:
        if rows.is_sample and rows.count * rows.width < SMALL_SAMPLE:
            return CpuEngine(rows, normalization, probe)
        return CudaEngine(rows, normalization, probe, gpu)

    return make_engine
