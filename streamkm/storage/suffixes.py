"""Names that mean something: standard input, and containers, finished and unfinished."""

from pathlib import Path

from streamkm.base.errors import StreamkmError

STDIN = Path("-")
ZARR_SUFFIX = ".zarr"
CONTAINER_SUFFIXES = (ZARR_SUFFIX, ".h5", ".hdf5")
PARTIAL_SUFFIX = ".partial"


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in CONTAINER_SUFFIXES:
        raise StreamkmError(
            f"Cannot tell the format of {path}. End its name in .zarr for Zarr, "
            "or in .h5 or .hdf5 for HDF5."
        )


def is_workplace(path: Path) -> bool:
    """Whether this is the folder in which a container is built."""
    return path.name.lower().endswith(tuple(end + PARTIAL_SUFFIX for end in CONTAINER_SUFFIXES))


def check_exists(path: Path) -> None:
    if is_workplace(path) and path.is_dir():
        raise unfinished(path.with_suffix(""))
    if not path.exists():
        if Path(f"{path}{PARTIAL_SUFFIX}").is_dir():
            raise unfinished(path)
        raise StreamkmError(f"{path} does not exist.")


def unfinished(path: Path) -> StreamkmError:
    return StreamkmError(
        f"{path} is unfinished. Wait for the job that writes it, "
        "or run that command again to resume it."
    )
