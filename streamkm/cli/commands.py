"""The list of commands."""

import click

from streamkm.cli.making import cluster, convert, predict
from streamkm.cli.psc import psc
from streamkm.cli.results import export, info, report


@click.group(
    commands=[convert, cluster, predict, export, report, info, psc],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="streamkm")
def commands() -> None:
    """k-means for data larger than memory.

    Each command runs alone, on all cores, or under mpiexec. After an interruption, the same
    command resumes.
    """
