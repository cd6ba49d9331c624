"""The engine that `--device` names."""

from streamkm.base.engine import EngineFactory


def engine_for(device: str) -> EngineFactory:
    if device == "reference":
        from streamkm.engines.reference import ReferenceEngine

        return ReferenceEngine
    from streamkm.engines.cpu import CpuEngine

    return CpuEngine
