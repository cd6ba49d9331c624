"""`psc`: PSC's k-means program, translated into `cluster` and `export`."""

import tempfile
from contextlib import closing
from pathlib import Path

from streamkm.base.errors import naming
from streamkm.base.progress import Progress
from streamkm.base.wording import counted
from streamkm.comm.launch import connect
from streamkm.jobs.clustering import run_clustering
from streamkm.jobs.derived import is_stream, make_way
from streamkm.jobs.export.exporting import write_labels_text
from streamkm.storage.durable import remove, temporary_name


def cluster_as_psc(
    source: Path,
    output: Path,
    num_clusters: int,
    initialization_method: str,
    kmeans_loop: int,
    kmeans_threshold: float,
    progress: Progress,
) -> None:
    options = {
        "normalize": "l2",
        "init": initialization_method,
        "max_iter": kmeans_loop - 1,
        "tol": kmeans_threshold,
        "header": "no",
        "separator": "blank",
    }
    with closing(connect()) as ranks, ranks.together():
        stopover = ranks.once(lambda: _place_for_run(source, output, ranks.node_size < ranks.size))
        try:
            run = run_clustering(
                source, num_clusters, stopover, None, progress, options, disposable=True
            )
            ranks.once(lambda: write_labels_text(run, output))
            ranks.once(lambda: remove(stopover))
        finally:
            if ranks.rank == 0 and is_stream(output):
                remove(stopover.parent)
        if ranks.rank == 0:
            assignments = counted(run.n_iter + 1, "assignment")
            progress.say(f"Done after {assignments}, with a loss of {run.inertia:g}.")


def _place_for_run(source: Path, output: Path, several_nodes: bool) -> Path:
    """Beside an output file, the run holds the checkpoints, so that this command resumes."""
    make_way(output, [source], force=True)
    if not is_stream(output):
        return output.with_name(f".{output.name}.zarr")
    folder = temporary_name(Path.cwd() if several_nodes else Path(tempfile.gettempdir()))
    with naming(folder.parent, "write in"):
        folder.mkdir(0o700)
    return folder / "run.zarr"
