"""The commands that look at what is there. Each is a few lines around one library call."""

from pathlib import Path
from typing import Any

import click

import streamkm
from streamkm.base.reading import Reading
from streamkm.base.settings import Resources
from streamkm.cli import options
from streamkm.cli.options import PATH, flags_of, showing
from streamkm.cli.printing import show

_force = click.option("--force", is_flag=True, help="Replace the output if it exists.")


@click.command()
@click.argument("run", type=PATH)
@options.output("The file to write: NAME.txt, NAME.npy, NAME.csv or NAME.parquet.")
@click.option("--by-cluster", is_flag=True, help="Order the rows by cluster, nearest first.")
@click.option("--centers", is_flag=True, help="Write the centers, in the input's units.")
@flags_of(Resources, without="io")
@_force
@options.quiet
def export(run: Path, output: Path, quiet: bool, **flags: Any) -> None:
    """Write the labels or centers of a RUN to a plain file.

    CSV and Parquet also hold each row's id, or else its number, and its distance.
    """
    with showing(quiet) as progress:
        streamkm.export(run, output, progress=progress, **flags)


@click.command()
@click.argument("run", type=PATH)
@options.output("The page to write: NAME.html.")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    type=PATH,
    help="The run's rows, if they have moved. Repeat it for several files.",
)
@flags_of(Reading, Resources)
@_force
@options.quiet
def report(run: Path, output: Path, inputs: tuple[Path, ...], quiet: bool, **flags: Any) -> None:
    """Show how good the clusters of a RUN are, in one HTML file."""
    with showing(quiet) as progress:
        streamkm.report(run, output, data=inputs or None, progress=progress, **flags)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PATH...")
@flags_of(Reading, Resources)
@options.as_json
@options.quiet
def info(paths: tuple[Path, ...], as_json: bool, quiet: bool, **flags: Any) -> None:
    """Describe an input, a store or a run, finished or not."""
    with showing(quiet) as progress:
        description = streamkm.info(paths, progress=progress, **flags)
    show(description, as_json)
