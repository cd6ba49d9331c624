"""`convert`: any input to a store, which every later pass reads at the speed of the disk."""

from dataclasses import asdict, dataclass
from typing import Any

from streamkm.core.options import sort_options
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import OutputOptions, Resources, StoreOptions
from streamkm.jobs.job import AnyPath, start_job
from streamkm.jobs.sparse_conversion import converter_for
from streamkm.output.job_fingerprint import as_fingerprint
from streamkm.runtime.progress import Progress
from streamkm.storage.container.schema import StoreAttributes
from streamkm.storage.container.store_table import shape_of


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
    local: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Store:
    """Write the rows of `inputs` to `store`, whose name ends in .zarr, .h5 or .hdf5.

    The options are the flags of `streamkm convert`. The same call again resumes.
    """
    groups = sort_options(options, StoreOptions, ReadOptions, Resources, OutputOptions)
    store_options, read_options, resources, output_options = groups
    with start_job(store, [inputs], resources, output_options, comm, progress) as job:
        job.check_same("options", lambda: (store_options, read_options, local))
        table = job.open(inputs, read_options, local)
        converter = converter_for(table, store_options)
        converter.require_memory(job.runtime)
        fingerprint = as_fingerprint(job="convert", **job.identify(table), **asdict(store_options))
        done = job.begin(lambda: fingerprint)
        if done:
            job.runtime.progress.say(f"{store} is already complete.")
        else:
            provenance = job.provenance(inputs, read_options, table, lambda: fingerprint)
            converter.write(job, job.target.writer, provenance)
            done = job.target.commit()
    found = StoreAttributes.parse(done.attributes)
    return Store(store, shape_of(done), found.missing_cells, found.facts)
