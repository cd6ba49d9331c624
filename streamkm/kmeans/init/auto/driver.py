"""Taking the search through its schedule: with candidates, checkpoints and progress."""

from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.rng import CounterRng
from streamkm.core.settings import Settings
from streamkm.core.size_limits import SizeLimits, has_limits
from streamkm.data.dataset import Dataset
from streamkm.data.local_dataset import gather
from streamkm.data.partition import Snapshot
from streamkm.data.sketched_rows import search_width, stand_in
from streamkm.kernels.search.encoding import WIDEST_INT8
from streamkm.kmeans.init.auto.far_rows import WITH_FAR_ROWS, with_far_rows
from streamkm.kmeans.init.auto.limited_search import LimitedSearch
from streamkm.kmeans.init.auto.schedule import WIDEST_FLOAT, Schedule, Step, effort_for
from streamkm.kmeans.init.auto.search import Search
from streamkm.kmeans.init.auto.sparse_start import sparse_centers
from streamkm.kmeans.init.model_selection import Candidates
from streamkm.kmeans.init.sampling import Sample, draw_sample
from streamkm.kmeans.state import InitialCenters, SearchState

METHOD = 2  # A checkpoint of a search by another method is of no use.


def schedule_for(count: int, width: int, ks: Sequence[int], settings: Settings) -> Schedule:
    effort = effort_for(settings, max(ks))
    return Schedule(effort, count, width, ks, settings.n_init, has_limits(vars(settings)))


class SearchDriver:
    _sample: Dataset
    _rows: Dataset  # The same, or its dense stand-in.
    _search: Search
    _candidates: Candidates

    def __init__(self, data: Dataset, ks: Sequence[int], settings: Settings) -> None:
        self._data, self._rng = data, CounterRng.from_seed(settings.seed)
        self._settings = settings
        self._schedule = schedule_for(data.count, search_width(data.blocks.table), ks, settings)
        self._wider: Sample | None = None  # The sample with far rows, once the search has those.

    def run(
        self, saved: SearchState | None, resumable: bool, probe: Callable[[Array], Array | None]
    ) -> Iterator[InitialCenters]:
        """Yield the state after each step if `resumable`, and at last the centers.

        `probe` prepares the rows to meet some centers, and gives those centers' groups.
        """
        data, sample = self._data, (yield from self.search(saved, resumable))
        k, table, size = self._steps[-1].k, self._candidates.table(), self._rows.count
        (centers, prices), search_again = self._result(), self._suspend()
        groups = probe(centers)
        may_lack_rows = size < data.count - data.incomplete and k > 1 and not self._wider
        if may_lack_rows and not self._settings.balanced:  # Far rows could not have their own.
            data.begin("looking for far rows")
            if wider := with_far_rows(data, sample, size, centers):
                del centers
                search_again(wider)
                yield from self._take_steps(resumable)
                centers, prices = self._result()
                groups = probe(centers)
        yield InitialCenters(centers, candidates=table, group_centers=groups, prices=prices)

    def search(
        self, saved: SearchState | None, resumable: bool
    ) -> Generator[InitialCenters, None, Sample]:
        """On the sample alone, which it returns."""
        data = self._data
        saved = saved if saved and saved.notes["method"] == METHOD else None
        data.begin("sampling", passes=None)
        if saved and saved.notes.get("has_far_rows"):
            indices, weights = saved.arrays["indices"], saved.arrays["weights"]
            first = np.searchsorted(indices, data.first)
            own = data.own(indices)
            sample = self._wider = Sample(WITH_FAR_ROWS, own, weights[first : first + len(own)])
        else:
            sample = draw_sample(data, self._schedule.sample_size, self._rng.child("sample"))
        self._take_sample(sample)
        if saved:
            self._resume(saved)
        else:
            self._begin(is_int8=WIDEST_FLOAT < self._rows.width <= WIDEST_INT8)
        yield from self._take_steps(resumable)
        return sample

    def centers(self) -> Array:
        """If the sample has too few distinct rows for k, some repeat."""
        partition, sample, k = self._search.partition, self._sample, self._steps[-1].k
        if sample.width == self._rows.width:
            return partition.centers(k)
        labels = partition.live().searchsorted(self._search.labels()).astype(np.int32)
        return sparse_centers(sample, labels, k, may_replace=k > 1 and not partition.prices.any())

    def _suspend(self) -> Callable[[Sample], None]:
        """Free the search's memory. What this returns begins anew, from the rows' exact labels."""
        partition, k, scores = self._search.partition, self._steps[-1].k, self._candidates.scores
        slots, neighbours = np.resize(partition.live(), k), partition.neighbours
        is_int8 = partition.sample.form.is_int8
        del self._search, self._sample, self._rows, self._candidates

        def search_again(wider: Sample) -> None:
            start = Snapshot(2 * slots[self._data.labels[wider.own]], neighbours)
            self._data.forget_assignment()
            self._wider = wider
            self._take_sample(wider)
            self._begin(is_int8, k)
            self._search.restore(start, self._search.seeds, share=1)
            self._candidates.scores = scores

        return search_again

    def _take_sample(self, sample: Sample) -> None:
        self._sample = sample.take(self._data)
        self._rows = stand_in(self._sample)

    def _result(self) -> tuple[Array, Array | None]:
        """The centers, and their prices if size limits have needed any."""
        search, centers = self._search, self.centers()
        if isinstance(search, LimitedSearch) and search.partition.prices.any():
            return search.settled(self._sample, centers)
        return centers, None

    def _take_steps(self, resumable: bool) -> Iterator[InitialCenters]:
        while self._done < len(self._steps):
            self._take(self._steps[self._done])
            if resumable:
                counted = np.empty((len(self._search.partition.live()), 0))  # Only for `info`.
                yield InitialCenters(counted, False, search=self._state())

    def _begin(self, is_int8: bool, chosen: int | None = None) -> None:
        rng = self._rng.child("far") if self._wider else self._rng
        given = (self._rows, self._schedule, is_int8, rng)
        count = self._data.count - self._data.incomplete
        if self._schedule.is_limited:
            self._search = LimitedSearch(
                partial(SizeLimits.of, self._settings, count), count, *given
            )
        else:
            self._search = Search(*given)
        self._candidates = Candidates(self._data, self._rows, max(self._schedule.ks), self._rng)
        self._best: dict[int, tuple[Snapshot, Array]] = {}  # For each k, with its seeds.
        self._done = 0
        self._plan(chosen)

    def _plan(self, chosen: int | None) -> None:
        self._chosen, self._steps, stage = chosen, self._schedule.steps(chosen), "searching"
        if self._wider and chosen:
            self._steps = [Step("seed", chosen, 1), *self._schedule.last_steps(chosen, 1)]
            stage = "searching with far rows"
        self._rows.begin(stage, sum(step.share for step in self._steps[self._done :]))

    def _take(self, step: Step) -> None:
        search, number = self._search, self._done
        self._done += 1
        if step.action == "score":
            with search.on_all_rows(number):
                loss = search.partition.loss()
                if self._candidates.add(step.k, step.number, loss, search.labels()):
                    snapshot = search.partition.snapshot()._replace(own_sums=None)
                    self._best[step.k] = snapshot, search.seeds
        elif step.action == "choose":
            self._plan(k := self._candidates.best_k())
            search.restore(*self._best[k], share=1)
            self._best.clear()
        else:
            search.take(step, number)
        self._rows.advance(step.share)
        if self._wider:
            return
        is_futile = step.action == "swap" and search.is_settled
        while is_futile and self._steps[self._done][:3] == step[:3]:
            self._done += 1
            self._rows.advance(step.share)
        if step.share == 1 and search.sample.form.is_int8 and search.is_limited_by_rounding():
            del search, self._search
            self._begin(is_int8=False)

    def _state(self) -> SearchState:
        search, arrays, runtime = self._search, {}, self._rows.blocks.runtime

        def gathered(own: Array) -> Array:
            """Only the first rank saves."""
            return gather(runtime.scratch.copy_of(own), runtime)[:]

        current = Snapshot(search.sample.labels, search.partition.neighbours), search.seeds
        for k, (snapshot, seeds) in {0: current, **self._best}.items():
            lists = snapshot.neighbours[: 0 if runtime.comm.rank else None]
            arrays[f"labels_{k}"], arrays[f"seeds_{k}"] = gathered(snapshot.labels), seeds
            arrays[f"neighbours_{k}"] = runtime.scratch.copy_of(lists)[:]
        arrays["prices"] = search.partition.prices.copy()
        notes: dict[str, Any] = {"method": METHOD, "step": self._done, "chosen": self._chosen}
        notes |= {"is_int8": search.sample.form.is_int8, "failures": search.failures}
        notes |= {"best": [*self._best], "scores": [*self._candidates.scores.values()]}
        if self._wider and self._wider.weights is not None:
            notes["has_far_rows"] = True
            arrays["indices"] = gathered(self._wider.own + self._data.first)
            arrays["weights"] = gathered(self._wider.weights)
        return SearchState(notes, arrays)

    def _resume(self, saved: SearchState) -> None:
        def stored(k: int) -> tuple[Snapshot, Array]:
            labels = self._rows.own_part(saved.arrays[f"labels_{k}"])
            return Snapshot(labels, saved.arrays[f"neighbours_{k}"]), saved.arrays[f"seeds_{k}"]

        self._begin(saved.notes["is_int8"])
        self._done, self._best = saved.notes["step"], {k: stored(k) for k in saved.notes["best"]}
        self._candidates.scores = {score["k"]: score for score in saved.notes["scores"]}
        self._search.failures = saved.notes["failures"]
        self._search.partition.prices[:] = saved.arrays.get("prices", 0)
        self._plan(saved.notes["chosen"])
        if self._done:
            self._search.restore(*stored(0), share=self._steps[self._done - 1].share)
