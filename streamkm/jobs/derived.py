"""What the jobs that turn a run into one plain file have in common."""

import os
from collections.abc import Sequence
from pathlib import Path

from streamkm.base.errors import StreamkmError, naming
from streamkm.jobs.draft import check_apart
from streamkm.jobs.run import Run


def sources_of(run: Run, attribute: str = "source") -> list[Path]:
    """Where the run's input was, if it came from files."""
    folder = run.path.resolve().parent if run.path else Path()
    return [(folder / path).resolve() for path in run.output.attributes.get(attribute, ())]


def files_of(run: Run) -> list[Path]:
    """The run's own, and those of its input."""
    return [*filter(None, [run.path]), *sources_of(run), *sources_of(run, "weights_source")]


def make_way(output: Path, inputs: Sequence[Path], force: bool) -> None:
    """Refuse an output that would cost the user a file, and create its folder."""
    check_apart(output, inputs)
    if output.exists() and not output.is_file():
        raise StreamkmError(f"{output} is not an ordinary file. Choose another output.")
    if os.path.lexists(output) and not force:
        raise StreamkmError(
            f"{output} exists. Pass --force to replace it, or choose another output."
        )
    with naming(output.parent, "create"):
        output.parent.mkdir(parents=True, exist_ok=True)
