"""The commands. Each is a few lines around one library call."""

from pathlib import Path
from typing import Any

import click

import streamkm
from streamkm.cli import flags as options
from streamkm.cli.flags import PATH, GroupedHelp, flags_of, showing
from streamkm.cli.printing import show
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import (
    PSC_INITIALIZER,
    DedupOptions,
    DeviceOptions,
    ExportOptions,
    IterationOptions,
    OutputOptions,
    PredictOptions,
    Resources,
    Settings,
    StoreOptions,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="streamkm")
def commands() -> None:
    """k-means for data larger than memory.

    Each command runs alone, on all cores, or under mpiexec. After an interruption, the same
    command resumes.
    """


def _show_run(run: "streamkm.Run", as_json: bool) -> None:
    figures = run.summary()
    if not as_json:
        figures["seconds"] = round(figures.pop("timings").get("total", 0.0), 2) or None
        figures["skipped"] = figures["skipped"] or None
    show(figures, as_json)


@commands.command(cls=GroupedHelp)
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="INPUT... STORE")
@flags_of(StoreOptions, ReadOptions, Resources, OutputOptions)
@options.as_json
@options.quiet
def convert(paths: tuple[Path, ...], as_json: bool, quiet: bool, **flags: Any) -> None:
    """Write rows to a STORE (.zarr or .h5), which is quick to read again and again."""
    *inputs, store = paths
    if not inputs:
        raise click.UsageError(f"Name the store to write as well, as in: {store} rows.zarr")
    with showing(quiet) as progress:
        done = streamkm.convert(inputs, store, progress=progress, **flags)
    rows, columns = done.shape
    counts = {"rows": rows, "columns": columns, "missing cells": done.missing_cells}
    show({"output": str(store), **counts, **done.facts}, as_json)


@commands.command(cls=GroupedHelp)
@options.inputs
@click.option(
    "-k",
    required=True,
    callback=options.whole_numbers,
    metavar="K",
    help="Clusters; or several, as in 2-8 or 8,16,32, to choose from by silhouette.",
)
@options.output("The run to write: NAME.zarr or NAME.h5.")
@flags_of(Settings, ReadOptions, Resources, DeviceOptions, OutputOptions)
@options.as_json
@options.quiet
def cluster(
    inputs: tuple[Path, ...], k: list[int], output: Path, as_json: bool, quiet: bool, **flags: Any
) -> None:
    """Cluster the rows of a store, a file or a folder of shards."""
    with showing(quiet) as progress:
        run = streamkm.cluster(inputs, k, output, progress=progress, **flags)
    _show_run(run, as_json)


@commands.command(cls=GroupedHelp)
@click.argument("run", type=PATH)
@options.inputs
@options.output("The run to write: NAME.zarr or NAME.h5.")
@flags_of(PredictOptions, ReadOptions, Resources, DeviceOptions, OutputOptions)
@options.as_json
@options.quiet
def predict(
    run: Path, inputs: tuple[Path, ...], output: Path, as_json: bool, quiet: bool, **flags: Any
) -> None:
    """Label other rows with the centers and normalization of a RUN."""
    with showing(quiet) as progress:
        predicted = streamkm.predict(run, inputs, output, progress=progress, **flags)
    _show_run(predicted, as_json)


@commands.command(cls=GroupedHelp)
@click.argument("run", type=PATH)
@options.inputs
@options.output("The run to write: NAME.zarr or NAME.h5.")
@flags_of(IterationOptions, ReadOptions, Resources, DeviceOptions, OutputOptions)
@options.as_json
@options.quiet
def update(
    run: Path, inputs: tuple[Path, ...], output: Path, as_json: bool, quiet: bool, **flags: Any
) -> None:
    """Fit new rows together with the centers of a RUN, and keep the clusters' numbers."""
    with showing(quiet) as progress:
        updated = streamkm.update(run, inputs, output, progress=progress, **flags)
    _show_run(updated, as_json)


_input = click.option(
    "--input",
    "inputs",
    multiple=True,
    type=PATH,
    help="The run's rows, if they have moved. Repeat it for several files.",
)
_force = click.option("--force", is_flag=True, help="Replace the output if it exists.")


@commands.command(cls=GroupedHelp)
@click.argument("run", type=PATH)
@options.output(
    "The file to write: .txt, .npy, .csv or .parquet; for a raster, .nc, .zarr or .tif."
)
@_input
@flags_of(ExportOptions, ReadOptions, Resources)
@_force
@options.quiet
def export(run: Path, output: Path, inputs: tuple[Path, ...], quiet: bool, **flags: Any) -> None:
    """Write the labels or centers of a RUN, or the input's rows with their clusters.

    CSV and Parquet also hold each row's id, or else its number, and its distance.
    """
    with showing(quiet) as progress:
        streamkm.export(run, output, data=inputs or None, progress=progress, **flags)


@commands.command(cls=GroupedHelp)
@click.argument("run", type=PATH)
@options.output("A .csv or .parquet table; or a .zarr or .h5 run, for export --drop-duplicates.")
@_input
@flags_of(DedupOptions, ReadOptions, Resources, OutputOptions)
@options.as_json
@options.quiet
def dedup(
    run: Path, output: Path, inputs: tuple[Path, ...], as_json: bool, quiet: bool, **flags: Any
) -> None:
    """Find the rows that are nearly copies of an earlier row of their cluster, by cosine."""
    with showing(quiet) as progress:
        found = streamkm.dedup(run, output, data=inputs or None, progress=progress, **flags)
    figures = found.summary()
    show(
        {"output": str(output)} | {name: figures[name] for name in ("rows", "duplicates")}, as_json
    )


@commands.command(cls=GroupedHelp)
@click.argument("run", type=PATH)
@options.output("The page to write: NAME.html.")
@_input
@flags_of(ReadOptions, Resources)
@_force
@options.quiet
def report(run: Path, output: Path, inputs: tuple[Path, ...], quiet: bool, **flags: Any) -> None:
    """Show how good the clusters of a RUN are, in one HTML file."""
    with showing(quiet) as progress:
        streamkm.report(run, output, data=inputs or None, progress=progress, **flags)


@commands.command(cls=GroupedHelp)
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PATH...")
@flags_of(ReadOptions, Resources)
@options.as_json
@options.quiet
def info(paths: tuple[Path, ...], as_json: bool, quiet: bool, **flags: Any) -> None:
    """Describe an input, a store or a run, finished or not."""
    with showing(quiet) as progress:
        description = streamkm.info(paths, progress=progress, **flags)
    show(description, as_json)


@commands.command(context_settings={"show_default": True})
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
    from streamkm.api.psc import cluster_as_psc

    with showing(quiet=False) as progress:
        cluster_as_psc(source, output, progress=progress, **flags)
