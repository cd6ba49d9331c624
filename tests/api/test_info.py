import gzip
import json
import os
import socket

import numpy as np
import pytest
from processes import command, script

import streamkm
from streamkm import StreamkmError
from streamkm.runtime.progress import Progress

TEXT = "name;x;y\na;1,5;2\nb;3;\nc;5;6\nd;5;7\n"
ROWS = np.random.default_rng(0).random((2000, 3))


def has(description, **expected):
    assert {name: description.get(name) for name in expected} == expected
    assert json.loads(json.dumps(description)) == description


def test_input_store_and_run(tmp_path):
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    shared = {"rows": 4, "columns": 2, "column_names": ["x", "y"]}
    has(streamkm.info("rows.csv.gz"), kind="input", has_ids=True, separator="semicolon", **shared)
    has(streamkm.info("rows.csv.gz", columns="y"), columns=1)
    has(streamkm.info(ROWS.astype("float32")), rows=2000, type="float32", bytes=24_000)

    store = streamkm.convert("rows.csv.gz", "stores/rows.h5")
    has(streamkm.info(store), kind="store", missing_cells=1, source=["rows.csv.gz"], **shared)

    run = streamkm.cluster(store, 2, "run.zarr", missing="skip")
    sizes = {"smallest": 1, "median": 1, "largest": 2, "empty": 0}
    has(streamkm.info("run.zarr"), kind="run", k=2, skipped=1, inertia=0.5, sizes=sizes, **shared)
    has(streamkm.info(run), job="cluster", source=["stores/rows.h5"])
    has(streamkm.info(streamkm.predict(run, ROWS[:, :2])), job="predict", rows=2000)
    has(streamkm.info("run.zarr", dataset="centers"), kind="input", rows=2)
    with pytest.raises(StreamkmError, match="does not exist"):
        streamkm.info("absent.zarr")


class Onlooker(Progress):
    """Looks at the output during the third iteration, and then interrupts the job."""

    def __init__(self, path):
        self.path = path

    def iterated(self, iteration, loss, remaining):
        if iteration == 3:
            self.seen, self.loss = streamkm.info(self.path), loss
            raise KeyboardInterrupt


def interrupted(path):
    onlooker = Onlooker(path)
    with pytest.raises(KeyboardInterrupt):
        streamkm.cluster(
            ROWS, 20, path, init="random", tol=0, checkpoint_every=0, progress=onlooker
        )
    return onlooker


def test_an_unfinished_run_while_it_is_live_and_after(tmp_path):
    onlooker = interrupted(tmp_path / "run.h5")
    progress = {"kind": "unfinished", "stage": "iterating", "iteration": 3, "loss": onlooker.loss}
    holder = f"process {os.getpid()} on {socket.gethostname()}"
    has(onlooker.seen, running=True, held_by=holder, **progress)
    for name in ("run.h5", "run.h5.partial"):
        has(streamkm.info(tmp_path / name), running=False, job="cluster", **progress)


def test_a_claim_from_another_host_lives_by_its_heartbeat(tmp_path):
    interrupted(tmp_path / "run.zarr")
    (claim := tmp_path / "run.zarr.partial" / "claim@node7@12@0@0").touch()
    has(streamkm.info(tmp_path / "run.zarr"), running=True, held_by="process 12 on node7")
    os.utime(claim, (0, 0))
    has(streamkm.info(tmp_path / "run.zarr"), running=False)


def test_a_finished_run_that_is_being_continued(tmp_path):
    streamkm.cluster(ROWS, 20, tmp_path / "run.zarr", init="random", tol=0, max_iter=1)
    interrupted(tmp_path / "run.zarr")
    description = streamkm.info(tmp_path / "run.zarr")
    has(description, kind="run", n_iter=1)
    has(description["unfinished"], iteration=3)


@pytest.mark.parametrize("name", ["rows.zarr", "rows.h5"])
def test_an_unfinished_store_counts_its_saved_chunks(tmp_path, name):
    class StopsAtTheSecondChunk(Progress):
        chunks = 0

        def advance(self, amount):
            self.chunks += 1
            if self.chunks == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rows = np.ones((2000, 1024))
        streamkm.convert(rows, tmp_path / name, threads=1, progress=StopsAtTheSecondChunk())
    has(streamkm.info(tmp_path / name), job="convert", stage="writing", chunks_saved=2)


def test_the_command_prints_once_and_needs_no_compiler(tmp_path):
    (tmp_path / "rows.csv").write_text(TEXT)
    streamkm.cluster(ROWS, 2, tmp_path / "run.zarr")
    printed = command("info", tmp_path / "rows.csv", "--json", ranks=2).stdout
    has(json.loads(printed), kind="input", rows=4)
    without_numba = "import sys; sys.modules['numba'] = None; import streamkm.__main__"
    assert "2,000" in script(without_numba, "info", tmp_path / "run.zarr").stdout
    assert "semicolon" in script(without_numba, "info", tmp_path / "rows.csv").stdout
