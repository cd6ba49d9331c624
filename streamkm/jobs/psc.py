"""`psc`: PSC's k-means program, translated into `cluster` and `export`."""

from contextlib import closing
from pathlib import Path

from streamkm.base.progress import Progress
from streamkm.base.wording import counted
from streamkm.comm.launch import connect
from streamkm.jobs.clustering import cluster
from streamkm.jobs.derived import make_way
from streamkm.jobs.export.exporting import write_labels_text
from streamkm.storage.durable import remove


def cluster_as_psc(
    source: Path,
    output: Path,
    num_clusters: int,
    initialization_method: str,
    kmeans_loop: int,
    kmeans_threshold: float,
    progress: Progress,
) -> None:
    make_way(output, [source], force=True)
    # A run beside the output holds the checkpoints, so that this command resumes like the others.
    stopover = output.with_name(f".{output.name}.zarr")
    run = cluster(
        source,
        num_clusters,
        stopover,
        normalize="l2",
        init=initialization_method,
        max_iter=kmeans_loop - 1,
        tol=kmeans_threshold,
        header="no",
        separator="blank",
        force=True,
        progress=progress,
    )
    with closing(connect()) as ranks, ranks.together():
        ranks.once(lambda: write_labels_text(run, output))
        ranks.once(lambda: remove(stopover))
    assignments = counted(run.n_iter + 1, "assignment")
    progress.say(f"Done after {assignments}, with a loss of {run.inertia:g}.")
