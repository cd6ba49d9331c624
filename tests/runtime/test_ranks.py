"""The same bytes on any number of ranks, and no rank left waiting."""

import os
from pathlib import Path

import numpy as np
import pytest
from processes import command, script
from runs import blobs, differences

import streamkm

SUITE = """
import sys
import numpy as np
import streamkm

rows, weights = np.load("rows.npy"), np.arange(9001) % 3
streamkm.convert("rows.txt", "store.zarr", memory="1M")
streamkm.convert("rows.txt", "store.h5", compress=True)
for name, (data, k, options) in eval(sys.argv[1]).items():
    streamkm.cluster(data, k, name, **options)
in_memory = streamkm.cluster(rows, 6)
assert in_memory.labels.tobytes() == streamkm.load("auto.zarr").labels.tobytes()
streamkm.predict("auto.zarr", "store.h5", "top.h5", top=2)
"""
CASES = """{
    "auto.zarr": ("store.zarr", 6, {}),
    "plus.h5": ("store.h5", 6, {"init": "k-means++", "normalize": "standard", "memory": "1M"}),
    "orthogonal.h5": ("rows.txt", 6, {"init": "orthogonal", "normalize": "l2", "threads": 3}),
    "reference.zarr": ("store.zarr", 6, {"init": "random", "device": "reference", "memory": "1M"}),
    "weighted.zarr": ("rows.npy", 6, {"weights": weights, "spherical": True}),
    "sampled.h5": ("rows.npy", [3, 6], {"sample": 1000, "n_init": 2, "weights": weights}),
    "refilled.h5": ("rows.npy", 6, {"init": np.full((6, 5), 99.0)}),
    "repeats.h5": (np.tile(rows[:9], (99, 1)), 6, {"init": np.full((6, 5), 99.0)}),
    "coreset.zarr": (np.tile(rows, (16, 1)), 6, {}),
    "tiny.h5": (rows[:3], 2, {}),
    "tiny.zarr": (rows[:2], 2, {"init": "orthogonal"}),
}"""


@pytest.fixture(scope="module")
def expected():
    rows, weights = blobs(9001, 5, spread=1.5), np.arange(9001) % 3
    runs = {}
    for name, (data, k, options) in eval(
        CASES, {"np": np, "rows": rows, "weights": weights}
    ).items():
        settings = {n: v for n, v in options.items() if n not in ("device", "memory", "threads")}
        runs[name] = streamkm.cluster(rows if isinstance(data, str) else data, k, **settings)
    return rows, runs | {"top.h5": streamkm.predict(runs["auto.zarr"], rows, top=2)}


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_the_same_bytes(tmp_path, expected, ranks):
    rows, runs = expected
    np.save(tmp_path / "rows.npy", rows)
    np.savetxt(tmp_path / "rows.txt", rows)
    script(SUITE, CASES, cwd=tmp_path, ranks=ranks)
    found = {name: differences(streamkm.load(tmp_path / name), run) for name, run in runs.items()}
    assert not any(found.values()), found


def test_four_rows_on_three_ranks(tmp_path):
    (tmp_path / "rows.txt").write_text("0\n2\n10\n12\n")
    done = command("cluster", "rows.txt", "-k", 2, "-o", "run.h5", "--json", cwd=tmp_path, ranks=3)
    assert done.stdout.count('"inertia": 4.0') == 1


def test_a_gap_in_the_last_row_stops_all_ranks_with_one_message(tmp_path):
    rows = blobs(100, 2)
    rows[-1, 1] = np.nan
    np.save(tmp_path / "rows.npy", rows)
    words = ("cluster", "rows.npy", "-k", 2, "-o", "run.zarr")
    message = command(*words, cwd=tmp_path, ranks=3, ok=False).stderr
    assert (message.count("Row 99 of rows.npy"), message.count("--missing skip")) == (1, 1)
    command(*words, "--missing", "skip", cwd=tmp_path, ranks=3)
    assert np.flatnonzero(streamkm.load(tmp_path / "run.zarr").labels < 0).tolist() == [99]


def test_an_error_on_one_rank_reaches_those_that_are_busy_or_waiting():
    source = """
import time
from streamkm.runtime.launcher import connect

comm = connect()
try:
    with comm.sharing_errors():
        while comm.rank == 0:
            comm.check()
            time.sleep(0.01)
        if comm.rank == 1:
            comm.allgather(None)
        raise KeyError("only here")
except (KeyError, RuntimeError) as error:
    print("only here" in str(error))
"""
    assert script(source, ranks=3).stdout.count("True") == 3


def test_large_sums_are_split():
    source = """
import numpy as np
from streamkm.runtime.launcher import connect

comm = connect()
from streamkm.runtime import mpi

mpi.MESSAGE_ITEMS = 7
values = np.arange(30).reshape(5, 6) << 40
comm.allreduce(values)
print((values.ravel() == np.arange(30) << 41).all())
"""
    assert script(source, ranks=2).stdout.count("True") == 2


def test_a_launcher_that_the_library_does_not_know_is_caught(tmp_path):
    np.save(tmp_path / "rows.npy", blobs(10, 2))
    as_srun = os.environ | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    done = command(
        "cluster", "rows.npy", "-k", 2, "-o", "run.h5", cwd=tmp_path, env=as_srun, ok=False
    )
    assert "started 4 ranks, but the MPI library sees 1" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npy"]


def test_alone_no_mpi_library_is_loaded():
    source = "import sys, streamkm; streamkm.cluster([[1], [2]], 1); print('mpi4py' in sys.modules)"
    assert script(source).stdout.strip() == "False"


def test_two_nodes_share_a_copy_of_text_and_an_error(tmp_path):
    """MPICH can pretend that its ranks are on two nodes, each with a temporary folder."""
    source = """
import os, pytest, streamkm
from mpi4py import MPI

if MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).size == 1:
    class Looking(streamkm.Progress):
        def begin(self, stage, *_, **__):
            if stage == "counting rows":
                print(len([name for name in os.listdir() if name.startswith(".streamkm")]))

    streamkm.cluster("rows.txt.gz", 2, progress=Looking())
    with pytest.raises(streamkm.StreamkmError, match="did not write"):  # On the first node alone.
        streamkm.cluster("rows.txt.gz", 2, "other.h5")
"""
    np.savetxt(tmp_path / "rows.txt.gz", blobs(99, 3))
    (tmp_path / "other.h5").touch()
    nodes = os.environ | {"MPIR_CVAR_NUM_CLIQUES": "2"}
    if not (printed := script(source, ranks=2, cwd=tmp_path, env=nodes).stdout):
        pytest.skip("this MPI cannot pretend")
    assert printed == "1\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other.h5", "rows.txt.gz"]


@pytest.mark.parametrize("init", ["auto", "random"])
def test_sums_go_between_ranks_in_pieces_and_only_if_they_changed(init):
    source = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import streamkm
from runs import blobs, differences
from streamkm.data import cluster_totals, partition
from streamkm.engines.cpu import thread_sums
from streamkm.kmeans import update
from streamkm.runtime.comm import SerialComm

rows, options = blobs(6000, 9, groups=40), dict(init={init!r}, tol=0)
whole = streamkm.cluster(rows, 60, comm=SerialComm(), threads=1, **options)
partition.SUMS_AT_ONCE = update.VALUES_AT_ONCE = 200
partition.WORTH_A_COPY = thread_sums.COPIES_BYTES = 0
sent, sums_of = [], cluster_totals.ClusterTotals.sums_of
cluster_totals.ClusterTotals.sums_of = lambda *given: sent.append(len(given[1])) or sums_of(*given)
run = streamkm.cluster(rows, 60, threads=3, memory="2M", **options)
assert differences(run, whole) == []
assert max(sent) == 23 and 60 <= sum(sent) < 60 * (run.n_iter + 1) * 0.7, (sent, run.n_iter)
"""
    script(source, ranks=2)
