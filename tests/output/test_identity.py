"""A job never takes other work for its own, and never mixes two inputs."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from processes import script
from runs import blobs, differences

import streamkm
from streamkm import StreamkmError

ROWS = blobs(3000, 4, spread=0.5)
FRAME = pd.DataFrame(ROWS, columns=[*"abcd"]).assign(id=[f"r{at}" for at in range(len(ROWS))])
SLOW = {"init": "random", "tol": 0, "checkpoint_every": 0}


class At(streamkm.Progress):
    """Does something after an iteration."""

    def __init__(self, iteration, action):
        self.iteration, self.action = iteration, action

    def iterated(self, iteration, loss, remaining):
        if iteration == self.iteration:
            self.action()


def interrupt():
    raise KeyboardInterrupt


def stop_at(iteration, data, output="run.h5", **options):
    with pytest.raises(KeyboardInterrupt):
        streamkm.cluster(data, 9, output, progress=At(iteration, interrupt), **SLOW | options)


def keeping_times(files, change):
    times = {file: file.stat().st_mtime_ns for file in files}
    change()
    for file, time in times.items():
        os.utime(file, ns=(time, time))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    "other",
    [FRAME.replace({"r7": "R7"}), FRAME.rename(columns={"a": "e"}), FRAME.drop(columns="id")],
)
def test_ids_and_names_are_part_of_the_input(other, stored):
    def jobs(frame):
        data = streamkm.convert(frame, "in.zarr", force=True) if stored else frame
        yield lambda: streamkm.cluster(data, 3, "run.h5")
        yield lambda: streamkm.convert(data, "store.h5")
        yield lambda: streamkm.predict(streamkm.cluster(ROWS, 3), data, "again.h5")

    for job in [*jobs(FRAME), *jobs(FRAME.copy())]:
        job()
    for job in jobs(other):
        with pytest.raises(StreamkmError, match="the input has changed"):
            job()


WRITERS = {
    "rows.npy": np.save,
    "rows.txt": lambda name, rows: np.savetxt(name, rows, "%+.6e"),
    "rows.zarr": lambda name, rows: zarr.create_array(
        name, data=rows, chunks=(500, 4), compressors=None, overwrite=True
    ),
    "shards": lambda name, rows: [
        Path(name).mkdir(exist_ok=True) or np.save(f"{name}/{at}.npy", part)
        for at, part in enumerate(np.split(rows, [1, 2, 3]))
    ],
}


def rewrite_one_value(name):
    changed = ROWS.copy()
    changed[1700, 2] = 9
    files = [path for path in (Path(name), *Path(name).rglob("*")) if path.is_file()]
    keeping_times(files, lambda: WRITERS[name](name, changed))


@pytest.mark.parametrize("name", WRITERS)
def test_another_file_of_the_same_size_and_time_is_told_apart(name):
    WRITERS[name](name, ROWS)
    streamkm.cluster(name, 3, "run.h5")
    rewrite_one_value(name)
    with pytest.raises(StreamkmError, match="the input has changed"):
        streamkm.cluster(name, 3, "run.h5")


def test_a_large_file_is_told_apart_by_a_sample_and_a_copy_is_not(monkeypatch):
    monkeypatch.setattr("streamkm.jobs.job.WHOLLY_COMPARED", 1)
    np.save("rows.npy", ROWS)
    stop_at(3, "rows.npy")
    shutil.copy2("rows.npy", "copy.npy")
    keeping_times([Path("rows.npy")], lambda: np.save("rows.npy", ROWS + 1))
    with pytest.raises(StreamkmError, match="the input has changed"):
        streamkm.cluster("rows.npy", 9, "run.h5", **SLOW)
    assert streamkm.cluster("copy.npy", 9, "run.h5", **SLOW).resumed_from == 3


@pytest.mark.parametrize("output", ["run.h5", None])
@pytest.mark.parametrize("name", WRITERS)
def test_an_input_that_is_rewritten_stops_the_job(name, output):
    WRITERS[name](name, ROWS)
    with pytest.raises(StreamkmError, match="has changed while this job was reading it"):
        streamkm.cluster(name, 9, output, progress=At(2, lambda: rewrite_one_value(name)), **SLOW)
    assert not Path("run.h5").exists()


def test_new_permissions_are_no_change_of_the_input():
    np.save(file := Path("rows.npy"), ROWS)
    run = streamkm.cluster(file, 9, "run.h5", progress=At(2, lambda: file.chmod(0o444)), **SLOW)
    assert run.converged


@pytest.mark.parametrize("finished", [False, True])
def test_force_starts_over_and_its_work_resumes_without_it(finished):
    wanted = streamkm.cluster(ROWS, 9, "run.h5" if finished else None, **SLOW)
    stop_at(5, ROWS, force=True)
    stop_at(2, ROWS, force=True)
    resumed = streamkm.cluster(ROWS, 9, "run.h5", **SLOW)
    assert (resumed.resumed_from, differences(resumed, wanted)) == (2, [])


def test_a_recipe_of_the_first_release_still_resumes():
    stop_at(3, ROWS)
    recipe = json.loads((file := Path("run.h5.partial/recipe.json")).read_text())
    del recipe["content"]
    file.write_text(json.dumps(recipe))
    assert streamkm.cluster(ROWS, 9, "run.h5", **SLOW).resumed_from == 3


def test_a_checkpoint_of_another_version_is_refused_and_kept():
    stop_at(3, ROWS)
    for file in (files := [*Path("run.h5.partial").glob("checkpoint*")]):
        with np.load(file) as saved:
            arrays = dict(saved)
        notes = json.loads(arrays["notes"].item()) | {"format_version": 99}
        np.savez(file, **arrays | {"notes": json.dumps(notes)})
    with pytest.raises(StreamkmError, match="format version 99"):
        streamkm.cluster(ROWS, 9, "run.h5", **SLOW)
    assert all(map(Path.exists, files))


def test_ranks_that_were_given_different_things_are_refused():
    source = """
import os, numpy as np, pandas as pd, streamkm
from mpi4py.MPI import COMM_WORLD as comm

rank, rows = comm.rank, np.random.default_rng(0).random((400_000, 4))
tail = rows.copy()
tail[-1, 0] += rank
np.savetxt(f"{rank}.txt", rows[:50] + rank)
named = pd.DataFrame(rows[:50]).assign(id=f"r{rank}")
model = streamkm.cluster(rows[:50], 2)
os.mkdir(str(rank))
os.chdir(str(rank))
np.save("own.npy", rows[:50] + rank)
calls = [
    lambda: streamkm.cluster(tail, 2),
    lambda: streamkm.cluster(rows[: 50 + rank], 2),
    lambda: streamkm.cluster(f"../{rank}.txt", 2),
    lambda: streamkm.cluster(named, 2),
    lambda: streamkm.cluster("own.npy", 2),
    lambda: streamkm.cluster(rows, 2 + rank),
    lambda: streamkm.cluster(rows, 2, weights=rows[:, rank]),
    lambda: streamkm.cluster(rows, 2, weights=rows[:, 0] if rank else None),
    lambda: streamkm.cluster(rows, 2, init=rows[rank:][:2]),
    lambda: streamkm.predict(model, tail),
    lambda: streamkm.convert(tail, "../store.h5"),
    lambda: streamkm.KMeans(2, comm=comm).fit(tail),
]
refused = []
for call in calls:
    try:
        refused.append(not call())
    except streamkm.StreamkmError as error:
        refused.append("Ranks 0 and 1 were given different" in str(error))
assert all(refused), refused
"""
    script(source, ranks=2)
