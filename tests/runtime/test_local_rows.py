"""Each rank passes its own rows; and no rank repeats what another has read."""

import numpy as np
import pandas as pd
import pytest
from processes import script
from runs import blobs, differences

import streamkm

LOCAL = """
import numpy as np, pandas as pd, pytest, streamkm
from mpi4py.MPI import COMM_WORLD as comm
from streamkm.runtime.comm import SerialComm

rows, weights = np.load("rows.npy"), np.arange(9000) % 3
rows[17, 1], own = np.nan, slice(*[0, 0, 7001, 7002, 9000][comm.rank :][:2])
together = {"comm": comm, "local": True, "missing": "skip"}
alone = {"comm": SerialComm(), "missing": "skip"}

def check(run, whole):
    assert run.labels.tobytes() == whole.labels[own].tobytes()
    assert run.distances.tobytes() == whole.distances[own].tobytes()
    assert (run.centers.tobytes(), run.inertia) == (whole.centers.tobytes(), whole.inertia)
    assert (run.count, run.sizes.tolist()) == (9000, whole.sizes.tolist())

for options in ({}, {"normalize": "standard", "init": "orthogonal"}, {"sample": 900}):
    whole = streamkm.cluster(rows, 7, weights=weights, **options, **alone)
    check(streamkm.cluster(rows[own], 7, weights=weights[own], **options, **together), whole)
whole = streamkm.cluster(rows, 7, **alone)
check(run := streamkm.cluster(rows[own] if comm.rank else None, 7, "run.h5", **together), whole)
assert streamkm.cluster(rows, 7, "run.h5", comm=comm, missing="skip").resumed_from is not None
top = streamkm.predict(run, rows[own], "top.zarr", top=2, **together)
assert (top.top_labels == streamkm.predict(whole, rows, top=2, **alone).top_labels[own]).all()
assert (run.predict(rows[own], **together) == run.labels).all()

frame = pd.DataFrame(rows, [f"r{at}" for at in range(9000)], [*"abcde"]).assign(n=range(9000))
check(named := streamkm.cluster(frame[own], 7, **together), whole)
assert named.ids.tolist() == frame.index[own].tolist()
streamkm.convert(frame[own], "store.zarr", comm=comm, local=True)
with pytest.raises(streamkm.StreamkmError, match="only its own labels"):
    streamkm.export(named, "labels.csv", comm=comm)
with pytest.raises(streamkm.StreamkmError, match="Rank 1 has 5 columns, and rank 3 has 2"):
    streamkm.cluster(rows[own, : 2 if comm.rank == 3 else 5], 7, **together)
"""


def test_local_rows_give_the_bytes_of_the_joined_ones(tmp_path):
    np.save(tmp_path / "rows.npy", blobs(9000, 5))
    script(LOCAL, cwd=tmp_path, ranks=4)
    stored = streamkm.cluster(tmp_path / "store.zarr", 7, missing="skip")
    assert differences(stored, streamkm.load(tmp_path / "run.h5")) == []
    assert stored.ids[-1] == "r8999"


COUNTING = """
import sys, streamkm
from streamkm.storage import open_file

opened, file = [], open_file.Opener.file
open_file.Opener.file = lambda *given: opened.append(1) or file(*given)
streamkm.cluster("shards", 5, "run.h5")
sys.stdout.write(f"{len(opened)} ")
"""


@pytest.mark.parametrize("ranks", [2, 5])
def test_the_shards_opened_do_not_grow_with_the_ranks(tmp_path, ranks):
    (tmp_path / "shards").mkdir()
    rows = blobs(4000, 3)
    for at, part in enumerate(np.split(rows, 40)):
        frame = pd.DataFrame({"id": np.arange(100) + 100 * at, "v": [*part]})
        frame.to_parquet(tmp_path / f"shards/{at}.parquet")
    counts = script(COUNTING, cwd=tmp_path, ranks=ranks).stdout.split()
    assert sum(map(int, counts)) <= 2 * 40 + 2 * ranks
    run = streamkm.load(tmp_path / "run.h5")
    assert (differences(run, streamkm.cluster(rows, 5)), run.ids[-1]) == ([], "3999")
