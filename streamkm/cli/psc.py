"""The flags of PSC's `kmeans`, exactly."""

from pathlib import Path
from typing import Any

import click

from streamkm.base.settings import PSC_INITIALIZER
from streamkm.cli.options import PATH, showing


@click.command(context_settings={"show_default": True})
@click.option("--num_clusters", required=True, type=int)
@click.option("--input", "source", required=True, type=PATH, help="One row a line.")
@click.option("--output", required=True, type=PATH, help="One label a line; - for standard output.")
@click.option(
    "--initialization_method",
    type=click.Choice([PSC_INITIALIZER, "random"]),
    default=PSC_INITIALIZER,
)
@click.option("--kmeans_loop", type=click.IntRange(min=1), default=100, help="Most assignments.")
@click.option("--kmeans_threshold", type=click.FloatRange(min=0), default=1e-3)
def psc(source: Path, output: Path, **flags: Any) -> None:
    """Stand in for the kmeans program of Parallel Spectral Clustering."""
    from streamkm.jobs.psc import cluster_as_psc

    with showing(quiet=False) as progress:
        cluster_as_psc(source, output, progress=progress, **flags)
