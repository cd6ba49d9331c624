"""Settings may change the answer; resources never do."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from streamkm.core.options import OptionGroup, option

INITIALIZERS = ("auto", "k-means++", "orthogonal", "random")
USUAL_THRESHOLD = 0.95
PSC_INITIALIZER = "orthogonal_centers"  # `orthogonal`, from the row that PSC starts with.


@dataclass(frozen=True)
class MissingValueOptions(OptionGroup):
    """What to do with incomplete rows."""

    missing: str = option(
        "error",
        "At a row with NaN: stop, label it -1, or fill in its columns' means.",
        ("error", "skip", "mean"),
    )


@dataclass(frozen=True)
class LabelOptions(MissingValueOptions):
    """How a row gets its label."""

    probes: int | None = option(
        None,
        "For a large k: compare a row only with the centers in its P nearest groups, of about √k.",
        int,
        least=1,
        metavar="P",
    )


@dataclass(frozen=True)
class IterationOptions(LabelOptions):
    """How centers are fitted, once they have a start."""

    heading = "The fit"
    max_iter: int = option(300, "Most center updates.", int, least=0)
    tol: float = option(1e-4, "Stop when the loss changes by this share or less.", float, least=0)
    weights: Any = option(None, "A file with one weight for each row.", metavar="FILE")


@dataclass(frozen=True)
class Settings(IterationOptions):
    """What a clustering computes."""

    normalize: str = option(
        "none",
        "Scale each row to unit length (l2), or each column to mean 0 and variance 1.",
        ("none", "l2", "standard"),
        common=True,
    )
    init: Any = option("auto", f"{', '.join(INITIALIZERS)}, or a file of starting centers.")
    effort: str = option(
        "normal", "How hard --init auto searches.", ("low", "normal", "high"), common=True
    )
    seed: int = option(0, "Seed of every random choice.", int, least=0)
    spherical: bool = option(
        False, "Cosine similarity: unit-length rows and centers.", bool, common=True
    )
    balanced: bool = option(False, "Clusters of equal size, give or take a row.", bool, common=True)
    min_size: int | None = option(None, "The least rows in a cluster.", int, least=0, metavar="N")
    max_size: int | None = option(None, "The most rows in a cluster.", int, least=1, metavar="N")
    sample: int | None = option(None, "Fit on this many rows, then label all.", int, least=1)
    n_init: int = option(
        1, "Initializations to compare on a sample; the best is used.", int, least=1
    )


@dataclass(frozen=True)
class Resources(OptionGroup):
    """What a job may use."""

    heading = "Resources, which never change the result"
    memory: int | str | None = option(
        None, "Budget for each node, such as 8G.  [default: what is available]", metavar="SIZE"
    )
    threads: int | None = option(
        None, "Threads for each rank.  [default: its share of the cores]", int, least=1
    )
    scratch: str | PathLike[str] | None = option(
        None, "Folder for what exceeds the budget.  [default: beside the output]", metavar="FOLDER"
    )
    io: str = option(
        "auto", "Map files or read them; auto goes by the file system.", ("auto", "mmap", "read")
    )


@dataclass(frozen=True)
class OutputOptions(OptionGroup):
    """How a job that can resume treats its output."""

    heading = "Resuming"
    checkpoint_every: float | None = option(
        None,
        "Time between checkpoints.  [default: as often as costs 1%]",
        float,
        least=0,
        metavar="SECONDS",
    )
    force: bool = option(
        False, "Start over, and replace an output that streamkm wrote before.", bool, common=True
    )


@dataclass(frozen=True)
class DeviceOptions(OptionGroup):
    """Where nearest centers are found."""

    heading = "Device"
    device: str = option(
        "cpu", "The engine; reference is plain NumPy, and slow.", ("cpu", "cuda", "reference")
    )
    device_memory: int | str | None = option(
        None, "Budget for each GPU.  [default: what is free]", metavar="SIZE"
    )


@dataclass(frozen=True)
class StoreOptions(OptionGroup):
    """The form of a store."""

    heading = "The store"
    dtype: str | None = option(
        None,
        "Number type.  [default: float64 for text, else the input's]",
        ("float64", "float32", "float16"),
    )
    compress: bool = option(False, "A smaller store, which is slower to read.", bool)


@dataclass(frozen=True)
class PredictOptions(LabelOptions):
    """What a prediction computes."""

    heading = "The labels"
    top: int = option(1, "Also store this many nearest centers, with distances.", int, least=1)


@dataclass(frozen=True)
class DedupOptions(OptionGroup):
    """Which rows are duplicates."""

    heading = "Duplicates"
    threshold: float | None = option(
        None,
        f"The cosine from which a row is a duplicate.  [default: {USUAL_THRESHOLD}, or dedup's]",
        float,
        least=-1,
        most=1,
        metavar="T",
    )


@dataclass(frozen=True)
class ExportOptions(DedupOptions):
    """Which rows and columns an export has, and in what order."""

    heading = "Choosing rows"
    with_input: bool = option(
        False, "Write the input's own columns, and each row's cluster.", bool, common=True
    )
    by_cluster: bool = option(False, "Order the rows by cluster, nearest first.", bool, common=True)
    partition: bool = option(
        False, "Write a folder, with one of Parquet files for each cluster.", bool, common=True
    )
    centers: bool = option(False, "Write the centers, in the input's units.", bool, common=True)
    drop_duplicates: bool = option(False, "Leave out the duplicates that dedup found.", bool)
    per_cluster: int | None = option(
        None, "Only each cluster's N nearest rows.", int, least=1, metavar="N"
    )
    balanced_sample: int | None = option(
        None,
        "N random rows, spread as evenly as can be over the clusters.",
        int,
        least=1,
        metavar="N",
    )
    seed: int = option(0, "Seed of --balanced-sample.", int, least=0)
