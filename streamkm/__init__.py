"""k-means for data larger than memory: fast, and the same bytes on any ranks, threads or memory."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamkm.api.cluster.cluster_job import cluster as cluster
    from streamkm.api.convert import convert as convert
    from streamkm.api.dedup.dedup_job import dedup as dedup
    from streamkm.api.export.export_job import export as export
    from streamkm.api.info import info as info
    from streamkm.api.predict import predict as predict
    from streamkm.api.report.report_job import report as report
    from streamkm.api.run import Run as Run
    from streamkm.api.run import load as load
    from streamkm.api.update import update as update
    from streamkm.core.errors import StreamkmError as StreamkmError
    from streamkm.estimator import KMeans as KMeans
    from streamkm.runtime.progress import Progress as Progress

# Names are imported on first use, since numba alone would triple the time of `streamkm --help`.
_HOMES = {
    "KMeans": "estimator",
    "Progress": "runtime.progress",
    "Run": "api.run",
    "StreamkmError": "core.errors",
    "cluster": "api.cluster.cluster_job",
    "convert": "api.convert",
    "dedup": "api.dedup.dedup_job",
    "export": "api.export.export_job",
    "info": "api.info",
    "load": "api.run",
    "update": "api.update",
    "predict": "api.predict",
    "report": "api.report.report_job",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamkm' has no attribute {name!r}")
    return getattr(import_module(f"streamkm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    # `help` fetches every name that is listed, which must not fail for want of an extra.
    return sorted({*globals(), *_HOMES} - (set() if find_spec("sklearn") else {"KMeans"}))
