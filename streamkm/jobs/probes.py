"""What jobs do about `--probes`: advise it, prepare it, and measure how exact it has been."""

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.messages import counted
from streamkm.core.rng import CounterRng
from streamkm.core.settings import DeviceOptions
from streamkm.data.blocks import BlockReader
from streamkm.data.probing import CenterGrouping, parents_of
from streamkm.engines.interface import EngineFactory, Probing, first_labels
from streamkm.jobs.job import Job
from streamkm.jobs.model import Model
from streamkm.kmeans.init.auto.schedule import group_count
from streamkm.kmeans.init.sampling import stratified_indices
from streamkm.storage.table import Table

LONG_SECONDS = 600
PRODUCTS_A_SECOND = {"cpu": 1.5e11, "cuda": 1e14}  # Roughly: on a core, and on a GPU.
CHECKED_ROWS = 4096  # The standard error of a share near 97% is then 0.3%.


def advise_probes(
    job: Job, table: Table, k: int, probes: int | None, device: DeviceOptions
) -> None:
    runtime = job.runtime
    workers = runtime.comm.size * (runtime.pool.threads if device.device == "cpu" else 1)
    rate = PRODUCTS_A_SECOND.get(device.device, np.inf) * workers
    seconds = table.shape[0] * k * (table.shape[1] + 16) / rate
    if not probes and k >= 1024 and seconds > LONG_SECONDS:
        advice = (
            f"Each pass of exact labels will take about {counted(round(seconds / 60), 'minute')}. "
            f"With `--probes 8`, a row meets about {8 * group_count(k):,} of the {k:,} centers, "
            "and the run reports how many labels are still exact."
        )
        runtime.progress.say(runtime.progress.spell_options(advice))


def probing_for(job: Job, model: Model, probes: int | None) -> Probing | None:
    """Collective."""
    if not probes or model.group_centers is None:
        return None
    return CenterGrouping(probes, model.group_centers, job.runtime).probing(model.centers)


def model_arrays(job: Job, model: Model) -> dict[str, Array]:
    """As a run stores them. Collective."""
    if model.group_centers is None:
        return model.arrays()
    return model.arrays() | {"parents": parents_of(model.centers, model.group_centers, job.runtime)}


def exact_share(
    job: Job, table: Table, model: Model, probes: int | None, make_engine: EngineFactory
) -> float | None:
    """Of an even sample of the complete rows, those whose label is the exact one. Collective."""
    if not (probing := probing_for(job, model, probes)):
        return probes and 1.0
    runtime, count, k = job.runtime, table.shape[0], len(model.centers)
    owned, rng = table.rows_of(runtime.comm), CounterRng("exact share")
    indices = stratified_indices(count, min(CHECKED_ROWS, count), rng, owned) - owned.start
    runtime.progress.begin("measuring the share of exact labels", 2 * len(indices))
    sample = BlockReader(table, owned, runtime, k).subset(indices, (), k, None)
    sample.revisited = False
    engine = make_engine(sample, model.normalization, model.typical_rows)

    def labels(probing: Probing | None) -> Array:
        nearest = engine.top_k(model.centers, 1, probing, model.binding_prices)
        return np.concatenate([[], *sample.map(first_labels(nearest))])

    exact = labels(None)
    counts = np.array([(labels(probing) == exact)[exact >= 0].sum(), (exact >= 0).sum()])
    runtime.comm.allreduce(counts)
    return float(counts[0] / counts[1]) if counts[1] else 1.0
