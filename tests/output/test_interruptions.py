"""Real signals, real kills, and what the same command does afterwards."""

import json
import os
import random
import shutil
import signal
import socket
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from processes import command, kill_tree, script, start, wait_for
from runs import Limited, blobs, differences

import streamkm
from streamkm.output.checkpoints import Checkpoints

ROWS = blobs(60_000, 12, spread=0.3, dtype="float32")
K = 16
SETTINGS = {"init": "orthogonal", "tol": 0, "max_iter": 150}
FLAGS = ("-k", K, "--init", "orthogonal", "--tol", 0, "--max-iter", 150, "--json")
SLOWLY = ("--device", "reference")  # So that a job is still there to be stopped, on any machine.


@pytest.fixture(scope="module")
def whole():
    return streamkm.cluster(ROWS, K, **SETTINGS)


@pytest.fixture
def words():
    np.save("rows.npy", ROWS)
    return ("cluster", "rows.npy", *FLAGS, "-o", "run.h5")


def saved(folder):
    """How many centers and assignments the checkpoint holds."""
    checkpoint = Checkpoints(folder / "run.h5.partial").load()
    return sum(checkpoint.advance) if checkpoint else 0


def stop_after(words, folder, steps, ranks=1):
    job = start(*words, *SLOWLY, "--checkpoint-every", 0, ranks=ranks)
    wait_for(lambda: saved(folder) >= steps, job, pause=0.02)
    kill_tree(job)


@pytest.mark.parametrize(("steps", "before", "after"), [(5, 1, 2), (K + 3, 3, 1), (K + 6, 2, 4)])
def test_a_killed_run_resumes_on_other_ranks(tmp_path, words, whole, steps, before, after):
    stop_after(words, tmp_path, steps, before)
    reached = max(saved(tmp_path) - (K + 1), 0)
    with pytest.raises(streamkm.StreamkmError, match="unfinished"):
        streamkm.load("run.h5")
    assert json.loads(command(*words, ranks=after).stdout)["resumed_from"] == reached
    assert differences(streamkm.load("run.h5"), whole) == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rows.npy", "run.h5"]


@pytest.mark.parametrize("seed", range(2))
def test_kills_at_random_moments(tmp_path, words, whole, seed):
    rng, store = random.Random(seed), ("store.zarr", "store.h5")[seed]
    np.savetxt("rows.txt", ROWS, "%.17g")
    slowly = {store: ("--memory", "1M", "--threads", 1), "run.h5": SLOWLY}
    jobs = {store: ("convert", "rows.txt", store), "run.h5": ("cluster", store, *words[2:])}
    for output, job_words in jobs.items():
        folder = tmp_path / f"{output}.partial"
        for ranks in rng.sample([1, 2], 2):
            # Each attempt writes its recipe anew.
            recipe = folder / "recipe.json"
            before = recipe.exists() and recipe.stat().st_mtime_ns
            job = start(*job_words, *slowly[output], "--checkpoint-every", 0, ranks=ranks)
            wait_for(lambda r=recipe, b=before: r.exists() and r.stat().st_mtime_ns != b, job)
            time.sleep(rng.uniform(0, 0.02 if output == store else 0.4))
            kill_tree(job)
            assert job.returncode != 0
            assert not (tmp_path / output).exists()
        command(*job_words)
    assert differences(streamkm.load("run.h5"), whole) == []


@pytest.mark.parametrize(
    ("number", "ranks"),
    [(signal.SIGINT, 1), (signal.SIGTERM, 1), (signal.SIGUSR1, 1), (signal.SIGUSR1, 3)],
)
def test_a_signal_stops_with_a_checkpoint(tmp_path, words, whole, number, ranks):
    job = start(*words, *SLOWLY, "--checkpoint-every", 1000, ranks=ranks)
    assert any("loss" in line for line in job.stderr)
    job.send_signal(number)
    _, rest = job.communicate(timeout=60)
    assert job.returncode == 128 + number
    assert rest.count("same command again") == 1
    assert "Traceback" not in rest
    resumed = streamkm.cluster("rows.npy", K, "run.h5", **SETTINGS)
    assert resumed.resumed_from is not None
    assert differences(resumed, whole) == []


def test_a_torn_checkpoint_falls_back_to_the_one_before(tmp_path, words, whole):
    stop_after(words, tmp_path, K + 4)
    reached = saved(tmp_path) - (K + 1)
    files = (tmp_path / "run.h5.partial").glob("checkpoint-*.npz")
    newest = max(files, key=lambda file: file.stat().st_size)
    newest.write_bytes(newest.read_bytes()[:900].ljust(2000, b"\0") + newest.read_bytes()[2000:])
    resumed = streamkm.cluster("rows.npy", K, "run.h5", **SETTINGS)
    assert resumed.resumed_from == reached - 1
    assert differences(resumed, whole) == []


def test_other_work_is_never_resumed_onto(tmp_path, words):
    stop_after(words, tmp_path, K + 4)
    with pytest.raises(
        streamkm.StreamkmError, match=r"k was 16, and is 17; `seed` was 0, and is 1"
    ):
        streamkm.cluster("rows.npy", K + 1, "run.h5", seed=1, **SETTINGS)
    np.save("rows.npy", ROWS + 1)
    with pytest.raises(streamkm.StreamkmError, match="the input has changed"):
        streamkm.cluster("rows.npy", K, "run.h5", **SETTINGS)
    assert saved(tmp_path) >= K + 4
    forced = streamkm.cluster("rows.npy", K, "run.h5", force=True, **SETTINGS)
    assert forced.resumed_from is None


def test_force_keeps_the_old_result_until_the_new_one_is_complete(tmp_path, words, whole):
    old = streamkm.cluster("rows.npy", 2, "run.h5")
    old_labels = old.labels
    stop_after((*words, "--force"), tmp_path, K + 4)
    assert (streamkm.load("run.h5").labels == old_labels).all()
    resumed = streamkm.cluster("rows.npy", K, "run.h5", **SETTINGS)
    assert resumed.resumed_from > 0
    assert differences(resumed, whole) == []


def test_a_second_job_is_refused_and_an_ousted_one_commits_nothing(tmp_path, words):
    job = start(*words, *SLOWLY, "--checkpoint-every", 0)
    wait_for(lambda: saved(tmp_path) > 0, job)
    job.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(streamkm.StreamkmError, match=f"Another job is writing.* {job.pid} "):
            streamkm.cluster("rows.npy", K, "run.h5", force=True, **SETTINGS)
        next((tmp_path / "run.h5.partial").glob("claim@*")).unlink()
    finally:
        job.send_signal(signal.SIGCONT)
    assert "taken over" in job.communicate(timeout=60)[1]
    assert not (tmp_path / "run.h5").exists()


@pytest.mark.parametrize("clock", [-3600, 3600])
def test_a_claim_from_another_host_lasts_while_its_heart_beats(tmp_path, words, monkeypatch, clock):
    """That host has our name, another kernel and another clock."""

    def beat():
        while not stopped.wait(0.02):
            os.utime(claim, (time.time() + clock,) * 2)

    monkeypatch.setattr("streamkm.output.lock.SILENT_SECONDS", 1)
    stop_after(words, tmp_path, 2)
    host = f"{socket.gethostname()}+{Path('/proc/self/ns/pid').stat().st_ino}"
    (claim := tmp_path / f"run.h5.partial/claim@{host}@7@0@ab").touch()
    stopped = threading.Event()
    (heart := threading.Thread(target=beat, daemon=True)).start()
    with pytest.raises(streamkm.StreamkmError, match="Another job .* process 7 on"):
        streamkm.cluster("rows.npy", K, "run.h5", **SETTINGS)
    stopped.set(), heart.join()
    assert streamkm.cluster("rows.npy", K, "run.h5", **SETTINGS).resumed_from == 0


def test_a_failed_write_names_the_file_and_spares_the_checkpoint(tmp_path, words, whole):
    if not shutil.which("prlimit"):
        pytest.skip("needs prlimit")
    failed = command(*words, ok=False, prefix=["prlimit", "--fsize=100000"])
    assert "Cannot write run.h5.partial/output/run.h5: File too large" in failed.stderr
    resumed = streamkm.cluster("rows.npy", K, "run.h5", **SETTINGS)
    assert resumed.resumed_from == whole.n_iter
    assert differences(resumed, whole) == []


@pytest.mark.parametrize("suffix", [".zarr", ".h5"])
@pytest.mark.parametrize("job", ["convert", "predict"])
def test_finished_rows_are_not_done_again(tmp_path, job, suffix):
    rows = blobs(2_000_000, 2, dtype="float32")
    model = streamkm.cluster(rows[:999], 3)

    def work(name, progress):
        output = tmp_path / f"{name}{suffix}"
        if job == "predict":
            return streamkm.predict(model, rows, output, progress=progress, threads=1)
        store = streamkm.convert(rows, output, progress=progress, threads=1)
        return streamkm.cluster(store, 3, normalize="standard", init="random", max_iter=1)

    with pytest.raises(KeyboardInterrupt):
        work("resumed", Limited(1_200_000))
    resumed = work("resumed", counter := Limited(np.inf))
    assert counter.done < 1_000_000
    assert differences(resumed, work("whole", None)) == []


@pytest.mark.parametrize("scratch", [(), ("--scratch", "scratch")])
def test_kills_leave_at_most_one_copy_of_compressed_text(tmp_path, words, scratch):
    np.savetxt("rows.txt.gz", ROWS[:20_000])
    words = ("cluster", "rows.txt.gz", *words[2:], *scratch)
    for steps in (2, 5):
        stop_after(words, tmp_path, steps)
        (copy,) = tmp_path.rglob("*.txt")
        assert copy.is_relative_to(tmp_path / "scratch") == bool(scratch)
    command(*words)
    assert not [*tmp_path.rglob("*.txt")]


@pytest.mark.parametrize("nameless", [True, False])
def test_a_killed_export_leaves_nothing_for_good(tmp_path, words, nameless):
    source = f"""
import os, streamkm
if not {nameless}:
    del os.O_TMPFILE

class Killing(streamkm.Progress):
    def advance(self, amount):
        os.kill(os.getpid(), 9)

streamkm.export("run.h5", "labels.csv", progress=Killing())
"""
    streamkm.cluster(ROWS, 2, "run.h5")
    script(source, ok=False)
    assert len([*tmp_path.iterdir()]) == 2 + (not nameless)
    command("export", "run.h5", "-o", "labels.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels.csv", "rows.npy", "run.h5"]


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")
def test_psc_resumes_its_own_work_and_replaces_any_other(tmp_path, words):
    np.savetxt("rows.txt", ROWS)
    words = ("psc", "--input", "rows.txt", "--output", "labels", "--num_clusters")
    for k, resumes in ((6, True), (7, False)):
        command(*words, 6, ok=False, prefix=["prlimit", "--fsize=100000"])
        assert ("Resuming" in command(*words, k).stderr) == resumes
