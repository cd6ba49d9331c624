"""Initialization and Lloyd's iterations, with checkpoints and progress around them."""

import math
from dataclasses import replace

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import counted
from streamkm.core.settings import Settings
from streamkm.core.size_limits import SizeLimits
from streamkm.data.dataset import Dataset
from streamkm.data.limits.limited_dataset import LimitedDataset
from streamkm.jobs.job import Job
from streamkm.kmeans.init.auto.groups import probe
from streamkm.kmeans.init.initializers import initialize, stop_criteria
from streamkm.kmeans.lloyd import StopCriteria, iterate
from streamkm.kmeans.state import LloydResult, LloydState
from streamkm.output.checkpoints import Checkpoint, Checkpoints
from streamkm.output.target import OutputArrays
from streamkm.storage.table import Table

USUAL_ITERATIONS, AFTER_THE_SEARCH = 20, 1


class CheckpointedFit:
    """Every rank follows the checkpoints; the first one writes them."""

    def __init__(self, job: Job, earlier: OutputArrays | None, table: Table) -> None:
        """`earlier` is a finished run to go on from, unless a checkpoint has come farther."""
        self._job, folder, width = job, job.target.folder, table.shape[1]
        self._files = Checkpoints(folder) if folder and job.runtime.comm.rank == 0 else None
        self.latest: Checkpoint | None
        self.latest = job.runtime.comm.broadcast(self._files.load() if self._files else None)
        if earlier and not self.latest:
            self.latest = Checkpoint.restore(earlier.names, earlier.read, earlier.attributes)
        if self.latest and (saved := self.latest.state.centers.shape[1]) not in (0, width):
            raise StreamkmError(
                f"The saved centers have {saved:,} columns, and this version takes {width:,} from "
                "the input. Pass `--force` to start over."
            )
        # A fit goes on as it began, and 0.1.0 took all rows as dense.
        self.is_sparse = table.is_sparse and (not self.latest or bool(self.latest.sparse))
        self._is_saved = True
        self.resumed_from = self.latest.state.iteration if self.latest else None
        if self.latest and self.latest.started:
            job.runtime.progress.say(f"Resuming from iteration {self.resumed_from}.")
        elif self.latest and self.latest.search:
            job.runtime.progress.say("Resuming the search for starting centers.")
        elif self.latest:
            chosen = counted(len(self.latest.state.centers), "starting center")
            job.runtime.progress.say(f"Resuming with {chosen}.")

    def start(self, data: Dataset, ks: list[int], settings: Settings) -> None:
        """Choose the starting centers, or what is left of them."""
        if not (self.latest and self.latest.started):
            with self._job.checkpointing(self._save) as timer:
                so_far = self.latest.as_start() if self.latest else None
                for start in initialize(data, ks, settings, so_far, bool(self._job.target.folder)):
                    self._advance(Checkpoint.of_start(start))
                    timer.tick()
                timer.end_stage()

    def start_from(self, centers: Array, group_centers: Array | None) -> None:
        self.latest = Checkpoint(LloydState(centers), group_centers=group_centers)

    def iterate(self, data: Dataset, settings: Settings) -> LloydResult:
        """No name here holds on to earlier centers, which may take gigabytes."""
        assert self.latest
        groups = probe(data, settings.probes, self.latest.state.centers, self.latest.group_centers)
        self.latest = replace(self.latest, group_centers=groups)
        criteria = stop_criteria(data, len(self.latest.state.centers), settings)
        if isinstance(data, LimitedDataset):
            k, prices = len(self.latest.state.centers), self.latest.start_prices
            limits = SizeLimits.of(settings, data.count - data.incomplete, k)
            data.limit(limits, np.zeros(k) if prices is None else prices)
        data.begin("iterating")
        with self._job.checkpointing(self._save) as timer:
            for step in iterate(data, self.latest.state, criteria):
                if isinstance(step, LloydResult):
                    break
                self._advance(replace(self.latest, state=step, start_prices=data.start_prices))
                timer.tick()
                remaining = _iterations_left(step, criteria)
                self._job.runtime.progress.iterated(step.iteration, step.history[-1], remaining)
            timer.now()
        assert isinstance(step, LloydResult)
        return step

    def _advance(self, checkpoint: Checkpoint) -> None:
        self.latest, self._is_saved = replace(checkpoint, sparse=self.is_sparse or None), False

    def _save(self) -> None:
        if self._files and self.latest and not self._is_saved:
            self._files.save(self.latest)
            self._is_saved = True
            self._job.passes.forget_superseded()


def _iterations_left(state: LloydState, criteria: StopCriteria) -> int:
    """A guess: the decrease of the loss tends to shrink with the square of the iteration."""
    most = criteria.max_iter - state.iteration
    if not (enough := max(criteria.tol, criteria.negligible) * state.history[-1]):
        return most
    if state.loss_decrease is None:
        return min(most, AFTER_THE_SEARCH if criteria.negligible else USUAL_ITERATIONS)
    return math.ceil(
        min(max(state.iteration * (math.sqrt(abs(state.loss_decrease) / enough) - 1), 0), most)
    )
