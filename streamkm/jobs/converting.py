"""`convert`: any input to a store, which every later pass reads at the speed of the disk."""

from dataclasses import asdict, dataclass
from typing import Any

from streamkm.base.options import sort_options
from streamkm.base.progress import Progress
from streamkm.base.reading import Reading
from streamkm.base.settings import Resources, Saving, Storing
from streamkm.jobs.copying import Copier
from streamkm.jobs.job import AnyPath, working
from streamkm.jobs.recipe import as_recipe
from streamkm.storage.schema import StoreAttributes


@dataclass(frozen=True)
class Store:
    """What `convert` wrote. It stands for its path, so `cluster` takes it as it is."""

    path: AnyPath
    shape: tuple[int, ...]
    missing_cells: int
    facts: dict[str, str]  # What was understood of the input.

    def __fspath__(self) -> str:
        return str(self.path)


def convert(
    inputs: Any,
    store: AnyPath,
    *,
    comm: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Store:
    """Write the rows of `inputs` to `store`, whose name ends in .zarr, .h5 or .hdf5.

    The options are the flags of `streamkm convert`. The same call again resumes.
    """
    groups = sort_options(options, Storing, Reading, Resources, Saving)
    storing, reading, resources, saving = groups
    with working(store, [inputs], resources, saving, comm, progress) as job:
        job.check_same("options", lambda: (storing, reading))
        table = job.open(inputs, reading)
        copier = Copier(table, storing)
        copier.require_memory(job.runtime)
        recipe = as_recipe(job="convert", **job.identify(table), **asdict(storing))
        done = job.workplace.begin(lambda: recipe)
        if done:
            job.runtime.progress.say(f"{store} is already complete.")
        else:
            writer = job.workplace.writer(copier.arrays, copier.inspect)
            copier.fill(job, writer, job.provenance(inputs, reading, table, lambda: recipe))
            done = job.workplace.commit()
    found = StoreAttributes.parse(done.attributes)
    return Store(store, done.shape("rows"), found.missing_cells, found.facts)
