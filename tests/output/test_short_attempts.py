"""Jobs that are stopped again and again, each time after less than half a pass."""

import itertools
import json
import signal
from pathlib import Path

import numpy as np
import pytest
from processes import script
from runs import DEVICES, Limited, blobs, differences

import streamkm
from streamkm.output.checkpoints import Checkpoints
from streamkm.output.saved_passes import SavedPass
from streamkm.storage.container.reader import open_container
from streamkm.storage.container.zarr_writer import ZarrWriter

N = 150_000
ROWS = blobs(N, 6, spread=1.0, dtype="float32")
GAPS = np.where(np.arange(N)[:, None] % 1000 == 999, np.nan, ROWS)
FAR = np.vstack([ROWS[:-40], 300 + ROWS[-40:] * 50])
TWINS = np.vstack([ROWS[:-4], np.full((4, 6), 99)])
CASES = {
    "default": (ROWS, {"effort": "low", "tol": 1e-7, "max_iter": 3}),
    "far rows": (FAR, {"effort": "low", "max_iter": 1}),
    "standard": (ROWS, {"normalize": "standard", "init": "random", "max_iter": 2}),
    "gaps": (GAPS, {"missing": "skip", "weights": np.arange(N) % 3, "effort": "low"}),
    "orthogonal": (ROWS, {"init": "orthogonal", "max_iter": 1}),
    "sample": (ROWS, {"sample": N // 2, "init": "random", "max_iter": 2}),
    "probes": (FAR, {"effort": "low", "probes": 1, "tol": 0, "max_iter": 2}),
    "empty clusters": (TWINS, {"init": ROWS[[0, 0, 0, 1]], "max_iter": 2}),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("streamkm.storage.container.array_spec.USUAL_CHUNK", 1 << 15)


def in_short_attempts(job, limit, stages=None, most=100):
    """The result, the work that all attempts did, and the stages in which they were stopped."""
    work, stopped = 0, []
    for threads, memory in itertools.islice(
        itertools.cycle([(1, "2M"), (2, "5M"), (3, "3M")]), most
    ):
        progress = Limited(limit, stages)
        try:
            return (
                job(progress=progress, threads=threads, memory=memory),
                work + progress.done,
                stopped,
            )
        except KeyboardInterrupt:
            work, stopped = work + progress.done, [*stopped, progress.stage]
    raise AssertionError(f"The job does not end: {stopped}")


@pytest.mark.parametrize("device", [*DEVICES, "reference"])
@pytest.mark.parametrize("case", CASES)
def test_a_run_ends_and_repeats_no_pass(case, device):
    rows, options = CASES[case]
    np.save("rows.npy", rows)
    whole = streamkm.cluster("rows.npy", 4, progress=(needed := Limited(np.inf)), **options)
    run, work, stopped = in_short_attempts(
        lambda **own: streamkm.cluster("rows.npy", 4, "run.h5", device=device, **options, **own),
        limit=N * 0.3,
    )
    assert differences(run, whole) == []
    assert len(stopped) > 6
    assert work < needed.done + 0.1 * N * len(stopped)


@pytest.mark.parametrize(
    ("rows", "k", "options", "stage"),
    [
        (FAR, 4, {"effort": "low"}, "searching with far rows"),
        (ROWS[:9000], [3, 5], {"init": "random", "n_init": 2}, "comparing candidates, k = 5"),
        (ROWS[:9000], 140, {"init": "k-means++"}, "k-means++ on a sample"),
    ],
)
def test_an_initializer_goes_on_from_each_step(rows, k, options, stage, monkeypatch):
    def stop_after_a_new_step(self, checkpoint):
        save(self, checkpoint)
        if progress.stage == stage and checkpoint.progress not in seen:
            seen.append(checkpoint.progress)
            raise KeyboardInterrupt
        assert progress.stage != stage or checkpoint.progress == seen[-1]

    save, seen, progress = Checkpoints.save, [], Limited(np.inf)
    monkeypatch.setattr(Checkpoints, "save", stop_after_a_new_step)
    for _ in range(30):
        try:
            run = streamkm.cluster(
                rows, k, "r.h5", progress=progress, checkpoint_every=0, **options
            )
            break
        except KeyboardInterrupt:
            continue
    assert len(seen) >= 2
    whole = streamkm.cluster(rows, k, **options)
    assert (differences(run, whole), run.candidates) == ([], whole.candidates)


@pytest.mark.parametrize("job", ["convert", "predict"])
def test_saved_chunks_are_not_read_back(job, monkeypatch):
    def work(name, **own):
        if job == "convert":
            return open_container(Path(streamkm.convert(GAPS, name, **own))).attributes
        return streamkm.predict(model, GAPS, name, missing="skip", **own).summary() | {"timings": 0}

    model, read, reads = streamkm.cluster(ROWS, 3), ZarrWriter.read, []
    monkeypatch.setattr(ZarrWriter, "read", lambda *given: reads.append(1) or read(*given))
    found, _, stopped = in_short_attempts(lambda **own: work("a.zarr", **own), N * 0.3)
    assert found == work("a.zarr", force=True)
    assert len(stopped) >= 2
    assert not reads


def test_lines_are_counted_once():
    def convert(name="a.h5", **own):
        return streamkm.convert("rows.txt", name, **own | {"threads": 1, "memory": "9M"})

    np.savetxt("rows.txt", ROWS[:30_000])
    size = Path("rows.txt").stat().st_size
    store, work, stopped = in_short_attempts(convert, size * 0.3, ["counting rows"])
    assert len(stopped) == 3
    assert work < 1.2 * size
    assert np.array_equal(open_container(Path(store)).read("rows"), ROWS[:30_000])


def test_a_damaged_piece_is_never_used():
    def cluster(**own):
        return streamkm.cluster(ROWS, 4, "run.h5", init="random", max_iter=2, memory="2M", **own)

    with pytest.raises(KeyboardInterrupt):
        cluster(progress=Limited(N / 2, ["iterating"]))
    (file,) = Path("run.h5.partial").rglob("*.rows")
    file.write_bytes(b"\7" + file.read_bytes()[1:])
    with pytest.raises(streamkm.StreamkmError, match="was damaged"):
        cluster()
    assert differences(cluster(), streamkm.cluster(ROWS, 4, init="random", max_iter=2)) == []


def test_sums_whose_labels_are_gone_are_not_recalled():
    options = {"init": "random", "max_iter": 3, "tol": 0}
    with pytest.raises(KeyboardInterrupt):
        stopping = Limited(N * 2.5, ["iterating"])
        streamkm.cluster(ROWS, 4, "run.h5", checkpoint_every=0, progress=stopping, **options)
    for file in Path("run.h5.partial/passes").glob("assignment*.npz"):
        if "result" not in file.name:
            file.unlink()
    run = streamkm.cluster(ROWS, 4, "run.h5", **options)
    assert differences(run, streamkm.cluster(ROWS, 4, **options)) == []


@pytest.mark.timeout(60)
def test_ctrl_c_as_a_block_begins_leaves_nothing_to_wait_for(monkeypatch):
    def interrupted(self, rows):
        held.append(working(self, rows))
        held[-1].__enter__()
        raise KeyboardInterrupt

    working, held = SavedPass.working, []
    monkeypatch.setattr(SavedPass, "working", interrupted)
    with pytest.raises(KeyboardInterrupt):
        streamkm.cluster(ROWS, 4, "run.h5", threads=1)
    assert not [*Path("run.h5.partial/passes").iterdir()]


STOPPED = """
import json, os, sys, streamkm
from streamkm.runtime.launcher import world_size
from streamkm.runtime.signals import stop_on_signals
from streamkm.storage.container import array_spec

class Limited(streamkm.Progress):
    done = 0

    def advance(self, amount):
        self.done += amount * world_size()
        if self.done > 0.4 * 150_000:
            os.kill(os.getpid(), int(sys.argv[1]))

stop_on_signals()
array_spec.USUAL_CHUNK = 1 << 15
try:
    streamkm.cluster("rows.npy", 4, "run.zarr", progress=Limited(), **json.loads(sys.argv[2]))
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize(("number", "every"), [(signal.SIGUSR1, None), (signal.SIGKILL, 0)])
def test_a_run_ends_on_changing_ranks(number, every):
    np.save("rows.npy", GAPS)
    options = {"normalize": "standard", "missing": "skip", "init": ROWS[:4].tolist(), "max_iter": 2}
    resources = {"memory": "3M", "threads": 1, "checkpoint_every": every}
    for attempts, ranks in enumerate(itertools.cycle([2, 3, 1])):
        assert attempts < 30
        script(STOPPED, int(number), json.dumps(options | resources), ranks=ranks, ok=None)
        if Path("run.zarr").exists():
            break
    assert attempts > 5
    assert differences(streamkm.load("run.zarr"), streamkm.cluster(GAPS, 4, **options)) == []
