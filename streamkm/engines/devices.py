"""The engine that `--device` names."""

from streamkm.core.arrays import Array
from streamkm.core.errors import import_extra
from streamkm.core.normalization import Normalization
from streamkm.core.settings import DeviceOptions
from streamkm.engines.cpu.cpu_engine import CpuEngine
from streamkm.engines.interface import Engine, EngineFactory, RowSource
from streamkm.engines.reference import ReferenceEngine
from streamkm.engines.sparse.sparse_engine import SparseEngine
from streamkm.runtime.comm import Comm

SMALL_SAMPLE = 1 << 22  # Values. The CPU is done with these before a GPU has started.


def engine_for(device_options: DeviceOptions, comm: Comm) -> EngineFactory:
    if device_options.device == "reference":
        return ReferenceEngine
    for_dense = CpuEngine if device_options.device == "cpu" else _on_gpu(device_options, comm)

    def make_engine(rows: RowSource, normalization: Normalization, typical_rows: Array) -> Engine:
        return (SparseEngine if rows.is_sparse else for_dense)(rows, normalization, typical_rows)

    return make_engine


def _on_gpu(device_options: DeviceOptions, comm: Comm) -> EngineFactory:
    import_extra("torch", "cuda")
    import_extra("triton", "cuda")
    from streamkm.engines.cuda.cuda_engine import CudaEngine
    from streamkm.engines.cuda.gpu import Gpu

    gpu = Gpu(device_options.device_memory, comm)

    def make_engine(rows: RowSource, normalization: Normalization, typical_rows: Array) -> Engine:
        if rows.is_sample and rows.count * rows.width < SMALL_SAMPLE:
            return CpuEngine(rows, normalization, typical_rows)
        return CudaEngine(rows, normalization, typical_rows, gpu)

    return make_engine
