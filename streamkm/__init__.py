"""k-means for data larger than memory: fast, and the same bytes on any ranks, threads or memory."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamkm.base.errors import StreamkmError as StreamkmError
    from streamkm.base.progress import Progress as Progress
    from streamkm.estimator import KMeans as KMeans
    from streamkm.jobs.clustering import cluster as cluster
    from streamkm.jobs.converting import convert as convert
    from streamkm.jobs.describing import info as info
    from streamkm.jobs.export.exporting import export as export
    from streamkm.jobs.predict import predict as predict
    from streamkm.jobs.report.reporting import report as report
    from streamkm.jobs.run import Run as Run
    from streamkm.jobs.run import load as load

# Names are imported on first use, since numba alone would triple the time of `streamkm --help`.
_HOMES = {
    "KMeans": "estimator",
    "Progress": "base.progress",
    "Run": "jobs.run",
    "StreamkmError": "base.errors",
    "cluster": "jobs.clustering",
    "convert": "jobs.converting",
    "export": "jobs.export.exporting",
    "info": "jobs.describing",
    "load": "jobs.run",
    "predict": "jobs.predict",
    "report": "jobs.report.reporting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamkm' has no attribute {name!r}")
    return getattr(import_module(f"streamkm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    # `help` fetches every name that is listed, which must not fail for want of an extra.
    return sorted({*globals(), *_HOMES} - (set() if find_spec("sklearn") else {"KMeans"}))
