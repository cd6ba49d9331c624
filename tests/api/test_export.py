import csv
import signal
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from processes import command, script

import streamkm
from streamkm import StreamkmError
from streamkm.runtime.progress import Progress


class Listener(Progress):
    def __init__(self):
        self.said = []

    def say(self, message):
        self.said.append(message)


def read(path):
    return pd.read_csv(path, engine="pyarrow") if path.suffix == ".csv" else pd.read_parquet(path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """More rows than a batch: most in one cluster, many of them equal, and some skipped."""
    folder, random = tmp_path_factory.mktemp("export"), np.random.default_rng(0)
    rows = random.normal(size=(300_000, 2))
    rows[::3], rows[5::1000] = 0.5, np.nan
    np.save(folder / "rows.npy", rows)
    centers = np.column_stack([np.arange(12) * 0.1 + 3, np.zeros(12)])
    centers[5] = 0
    options = {"init": centers, "max_iter": 0, "missing": "skip"}
    return streamkm.cluster(folder / "rows.npy", 12, folder / "run.zarr", **options)


def test_bare_labels(run, tmp_path):
    text = streamkm.export(run, tmp_path / "new" / "labels.txt").read_text()
    assert text == "".join(f"{label}\n" for label in run.labels.tolist())
    labels = np.load(streamkm.export(run.path, tmp_path / "labels.npy"))
    assert labels.dtype == np.int32
    assert np.array_equal(labels, run.labels)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("by_cluster", [False, True])
@pytest.mark.parametrize("memory", ["1M", "4G"])
def test_columns_read_back_exactly(run, tmp_path, suffix, by_cluster, memory):
    path = streamkm.export(run, tmp_path / f"out{suffix}", by_cluster=by_cluster, memory=memory)
    order = np.arange(run.count)
    if by_cluster:
        order = np.lexsort((order, run.distances, run.labels, run.labels < 0))
    found = read(path)
    assert list(found) == ["row", "label", "distance"]
    assert np.array_equal(found["row"], order)
    assert np.array_equal(found["label"], run.labels[order])
    assert np.array_equal(found["distance"], run.distances[order], equal_nan=True)
    assert list(tmp_path.iterdir()) == [path]


def test_a_cluster_larger_than_the_budget_is_never_in_memory(tmp_path):
    rows = np.random.default_rng(0).normal(size=(1_000_000, 1))
    one = streamkm.cluster(rows, 1, init="random", max_iter=0)
    streamkm.export(one, tmp_path / "warm.csv", centers=True)
    tracemalloc.start()
    streamkm.export(one, tmp_path / "out.csv", by_cluster=True, memory="6M", threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 << 20  # The records alone are 20 MB.
    assert np.array_equal(read(tmp_path / "out.csv")["distance"], np.sort(one.distances))


def test_further_centers_get_columns(run, tmp_path):
    top = streamkm.predict(run, np.random.default_rng(0).normal(size=(50, 2)), top=3)
    found = read(streamkm.export(top, tmp_path / "top.csv"))
    assert np.array_equal(found[["label", "label_2", "label_3"]], top.top_labels)
    assert np.array_equal(found[["distance", "distance_2", "distance_3"]], top.top_distances)


def test_no_id_or_name_becomes_a_formula(tmp_path):
    risky = ["=1+1", "+a", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "'=1"]
    plain = ["-12", "a=b", "it's", 'a "b", c', "two\nlines", "007", "日本", ""]
    frame = pd.DataFrame({"=x": np.arange(16.0) ** 2, "y": 1.0}, index=risky + plain)
    named, listener = streamkm.cluster(frame, 2), Listener()

    def cells(path):
        with path.open(newline="", encoding="utf-8") as file:
            return list(csv.reader(file))

    rows = cells(streamkm.export(named, tmp_path / "ids.csv", progress=listener))
    assert [row[0] for row in rows] == ["id", *(f"'{name}" for name in risky), *plain]
    assert "8 of the ids" in listener.said[0]
    assert cells(streamkm.export(named, tmp_path / "c.csv", centers=True))[0] == ["'=x", "y"]
    table = pq.read_table(streamkm.export(named, tmp_path / "ids.parquet"))
    assert table["id"].to_pylist() == risky + plain


@pytest.mark.parametrize("suffix", [".txt", ".npy", ".csv", ".parquet"])
@pytest.mark.parametrize("normalize", ["none", "standard", "l2"])
def test_centers_start_another_run(tmp_path, suffix, normalize):
    rows = np.random.default_rng(0).normal([1000, -5, 3], [50, 0.1, 1], (300, 3))
    frame, listener = pd.DataFrame(rows, columns=["height", "2020", "a, b"]), Listener()
    first = streamkm.cluster(frame, 4, normalize=normalize, tol=0)
    path = streamkm.export(first, tmp_path / f"centers{suffix}", centers=True, progress=listener)
    again = streamkm.cluster(frame, 4, normalize=normalize, init=path, max_iter=0)
    wanted = first.normalization.apply(first.centers) if normalize == "l2" else first.centers
    assert np.allclose(again.centers, wanted, rtol=0, atol=1e-12 * (normalize == "standard"))
    assert bool(listener.said) == (normalize == "l2")
    if suffix in (".csv", ".parquet"):
        assert list(read(path)) == list(frame)
        assert np.allclose(read(path), frame.groupby(first.labels).mean()) == (normalize != "l2")


@pytest.mark.parametrize("suffix", [".txt", ".csv", ".parquet"])
@pytest.mark.parametrize("centers", [[[2, 2], [5, 5], [9, 9]], [[7]], [[0, 1, 2], [4, 5, 6]]])
def test_whole_centers_are_not_taken_for_a_header(tmp_path, suffix, centers):
    k = len(centers)
    first = streamkm.cluster(centers, k, init=centers)
    path = streamkm.export(first, tmp_path / f"centers{suffix}", centers=True)
    assert streamkm.cluster(centers, k, init=path, max_iter=0).centers.tolist() == centers


def test_other_files_are_safe(run, tmp_path):
    for output in (run.path.parent / "rows.npy", run.path / "labels.txt"):
        with pytest.raises(StreamkmError, match="the input"):
            streamkm.export(run, output, force=True)
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(StreamkmError, match="not an ordinary file"):
        streamkm.export(run, tmp_path / "folder.csv", force=True)
    (notes := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StreamkmError, match="force=True"):
        streamkm.export(run, notes)
    assert notes.read_text() == "mine"
    assert streamkm.export(run, notes, force=True).read_text().count("\n") == run.count


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.xlsx", {}, "Cannot tell the format"),
        ("out.txt", {"by_cluster": True}, "write .csv or .parquet"),
        ("out.csv", {"by_cluster": True, "centers": True}, "Choose one"),
        ("out.csv", {"by_cluster": True, "scratch": "/dev/null/scratch"}, "scratch folder"),
    ],
)
def test_impossible_requests_leave_nothing(run, tmp_path, name, options, message):
    with pytest.raises(StreamkmError, match=message):
        streamkm.export(run, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_ranks_write_one_file(run, tmp_path):
    command("export", run.path, "-o", tmp_path / "two.csv", "--by-cluster", ranks=2)
    alone = streamkm.export(run, tmp_path / "one.csv", by_cluster=True, memory="1M")
    assert (tmp_path / "two.csv").read_bytes() == alone.read_bytes()
    assert len(list(tmp_path.iterdir())) == 2


SIGNALLED_MIDWAY = """
import signal, sys
from streamkm.cli import progress_bar as display
from streamkm.cli import main
display.ProgressBar.advance = lambda self, amount: signal.raise_signal(signal.SIGTERM)
sys.exit(main.main())
"""


@pytest.mark.parametrize(("ranks", "name"), [(1, "out.parquet"), (2, "out.csv")])
def test_a_signal_leaves_nothing(run, tmp_path, ranks, name):
    words = ["export", run.path, "-o", tmp_path / name, "--by-cluster", "--memory", "2M"]
    done = script(SIGNALLED_MIDWAY, *words, ranks=ranks, ok=False)
    assert done.returncode == 128 + signal.SIGTERM
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
