"""Paths with a special meaning: standard input, and containers, finished and unfinished."""

from difflib import get_close_matches
from pathlib import Path

from streamkm.core.errors import StreamkmError, check_local

STDIN = STDOUT = Path("-")
ZARR_SUFFIX = ".zarr"
CONTAINER_SUFFIXES = (ZARR_SUFFIX, ".h5", ".hdf5")
PARTIAL_SUFFIX = ".partial"


def check_suffix(path: Path) -> None:
    check_local(path)
    if path.suffix.lower() not in CONTAINER_SUFFIXES:
        hint = "`streamkm export` turns a run into other files."
        raise StreamkmError(
            f"Cannot tell the format of the output {path}. End its name in .zarr, .h5 or .hdf5. "
            + ("If it is the input, it comes first." if path.exists() else hint)
        )


def is_staging_folder(path: Path) -> bool:
    """Whether this is the folder in which a container is built."""
    return path.name.lower().endswith(tuple(end + PARTIAL_SUFFIX for end in CONTAINER_SUFFIXES))


def check_exists(path: Path) -> None:
    if is_staging_folder(path) and path.is_dir():
        raise unfinished(path.with_suffix(""))
    if not path.exists():
        check_local(path)
        if Path(f"{path}{PARTIAL_SUFFIX}").is_dir():
            raise unfinished(path)
        alike = get_close_matches(
            path.name, [other.name for other in path.parent.glob("*")], 1, 0.8
        )
        remedy = f"Did you mean {path.with_name(alike[0])}?" if alike else "Check the path."
        raise StreamkmError(f"{path} does not exist. {remedy}")


def unfinished(path: Path) -> StreamkmError:
    return StreamkmError(
        f"{path} is unfinished. Wait for the job that writes it, "
        "or run that command again to resume it."
    )
