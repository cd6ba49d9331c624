"""`psc`: PSC's k-means program, translated into `cluster` and `export`."""

import tempfile
from contextlib import closing
from pathlib import Path

from streamkm.api.cluster.cluster_job import run_clustering
from streamkm.api.export.export_job import write_labels_text
from streamkm.core.errors import file_errors
from streamkm.core.messages import counted
from streamkm.output.plain_file import is_stream, prepare_output
from streamkm.runtime.launcher import connect
from streamkm.runtime.progress import Progress
from streamkm.storage.files.atomic_writes import remove, temporary_name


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
    with closing(connect()) as ranks, ranks.sharing_errors():
        run_path = ranks.on_root(
            lambda: _place_for_run(source, output, ranks.node_size < ranks.size)
        )
        try:
            run = run_clustering(
                source, num_clusters, run_path, None, progress, options, disposable=True
            )
            ranks.on_root(lambda: write_labels_text(run, output))
            ranks.on_root(lambda: remove(run_path))
        finally:
            if ranks.rank == 0 and is_stream(output):
                remove(run_path.parent)
        if ranks.rank == 0:
            assignments = counted(run.n_iter + 1, "assignment")
            progress.say(f"Done after {assignments}, with a loss of {run.inertia:g}.")


def _place_for_run(source: Path, output: Path, several_nodes: bool) -> Path:
    """Beside an output file, the run holds the checkpoints, so that this command resumes."""
    prepare_output(output, [source], force=True)
    if not is_stream(output):
        return output.with_name(f".{output.name}.zarr")
    folder = temporary_name(Path.cwd() if several_nodes else Path(tempfile.gettempdir()))
    with file_errors(folder.parent, "write in"):
        folder.mkdir(0o700)
    return folder / "run.zarr"
