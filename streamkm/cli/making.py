"""The commands that make stores and runs. Each is a few lines around one library call."""

from pathlib import Path
from typing import Any

import click

import streamkm
from streamkm.base.reading import Reading
from streamkm.base.settings import Computing, Predicting, Resources, Saving, Settings, Storing
from streamkm.cli import options
from streamkm.cli.options import PATH, flags_of, showing
from streamkm.cli.printing import show


def _show_run(run: "streamkm.Run", as_json: bool) -> None:
    figures = run.summary()
    if not as_json:
        figures["seconds"] = round(figures.pop("timings").get("total", 0.0), 2) or None
        figures["skipped"] = figures["skipped"] or None
    show(figures, as_json)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="INPUT... STORE")
@flags_of(Storing, Reading, Resources, Saving)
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


@click.command()
@options.inputs
@click.option(
    "-k",
    required=True,
    callback=options.whole_numbers,
    metavar="K",
    help="Clusters; or several, as in 2-8 or 8,16,32, to choose from by silhouette.",
)
@options.output("The run to write: NAME.zarr or NAME.h5.")
@flags_of(Settings, Reading, Resources, Computing, Saving)
@options.as_json
@options.quiet
def cluster(
    inputs: tuple[Path, ...], k: list[int], output: Path, as_json: bool, quiet: bool, **flags: Any
) -> None:
    """Cluster the rows of a store, a file or a folder of shards."""
    with showing(quiet) as progress:
        run = streamkm.cluster(inputs, k, output, progress=progress, **flags)
    _show_run(run, as_json)


@click.command()
@click.argument("run", type=PATH)
@options.inputs
@options.output("The run to write: NAME.zarr or NAME.h5.")
@flags_of(Predicting, Reading, Resources, Computing, Saving)
@options.as_json
@options.quiet
def predict(
    run: Path, inputs: tuple[Path, ...], output: Path, as_json: bool, quiet: bool, **flags: Any
) -> None:
    """Label other rows with the centers and normalization of a RUN."""
    with showing(quiet) as progress:
        predicted = streamkm.predict(run, inputs, output, progress=progress, **flags)
    _show_run(predicted, as_json)
