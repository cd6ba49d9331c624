"""`predict`: label other rows with a run's centers and its normalization."""

import time
from pathlib import Path
from typing import Any

from streamkm.api.run import Run, load
from streamkm.jobs.job import AnyPath
from streamkm.jobs.prediction import label_rows
from streamkm.runtime.progress import Progress


def predict(
    run: Run | AnyPath,
    data: Any,
    output: AnyPath | None = None,
    *,
    comm: Any = None,
    local: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """A run with the centers of `run`, and the labels, distances, sizes and inertia of `data`.

    The options are the flags of `streamkm predict`. With an `output`, the same call again resumes.
    """
    started = time.perf_counter()
    options |= {"comm": comm, "local": local, "progress": progress}
    done, owned = label_rows(load(run).model, data, output, **options)
    timings = {"total": time.perf_counter() - started}
    return Run(done, None if output is None else Path(output), None, timings, owned).prefetched()
