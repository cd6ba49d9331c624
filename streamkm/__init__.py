"""k-means for data larger than memory: fast, and the same bytes on any ranks, threads or memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamkm.base.errors import StreamkmError as StreamkmError
    from streamkm.jobs.clustering import cluster as cluster
    from streamkm.jobs.converting import convert as convert
    from streamkm.jobs.predicting import predict as predict
    from streamkm.jobs.run import Run as Run
    from streamkm.jobs.run import load as load

# Names are imported on first use, since numba alone would triple the time of `streamkm --help`.
_HOMES = {
    "Run": "jobs.run",
    "StreamkmError": "base.errors",
    "cluster": "jobs.clustering",
    "convert": "jobs.converting",
    "load": "jobs.run",
    "predict": "jobs.predicting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamkm' has no attribute {name!r}")
    return getattr(import_module(f"streamkm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
