import gzip
import json
import os
import pty
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from numba import njit
from numba.core import event
from processes import BIN, command, launch, script
from runs import blobs

import streamkm
from streamkm.cli.progress_bar import ProgressBar
from streamkm.kernels.compiler import announcing


@pytest.fixture(autouse=True)
def rows():
    np.savetxt("rows.txt", rows := blobs(500, 6, groups=4))
    return rows


def as_psc_does(rows, k, loop, threshold):
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    chosen = [len(rows) * 1804289383 // 2147483647]
    while len(chosen) < k:
        chosen.append(np.abs(rows @ rows[chosen].T).sum(axis=1).argmin())
    centers, last = rows[chosen], 0
    for _ in range(loop):
        table = np.square(rows[:, None] - centers).sum(axis=2)
        labels, loss = table.argmin(axis=1), table.min(axis=1).sum()
        if abs(loss - last) / (last + 1e-10) <= threshold:
            break
        centers, last = np.array([rows[labels == j].mean(axis=0) for j in range(k)]), loss
    return "".join(f"{label}\n" for label in labels)


@pytest.mark.parametrize(("loop", "ranks"), [(100, 1), (2, 1), (100, 3)])
def test_psc_gives_psc_s_labels(rows, loop, ranks):
    Path("labels").write_text("old")
    flags = ("--num_clusters", 6, "--input", "rows.txt", "--output=labels", "--kmeans_loop", loop)
    command("psc", *flags, ranks=ranks)
    assert Path("labels").read_text() == as_psc_does(rows, 6, loop, 1e-3)
    assert sorted(path.name for path in Path().iterdir()) == ["labels", "rows.txt"]


def test_convert_then_cluster(rows):
    assert "separator      blank" in command("convert", "rows.txt", "rows.zarr").stdout
    done = command("cluster", "rows.zarr", "-k", "2,4", "-o", "run.zarr", "--json")
    found, wanted = json.loads(done.stdout), streamkm.cluster(rows, [2, 4])
    assert (found["k"], found["inertia"], found["resumed_from"]) == (4, wanted.inertia, None)
    assert "iteration 0" in done.stderr
    assert "\r" not in done.stderr


def test_standard_input():
    command("cluster", "-", "-k", 4, "-o", "run.h5", input=Path("rows.txt").read_text())
    assert streamkm.load("run.h5").count == 500


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_terminal_gets_a_bar(ranks):
    screen, terminal = pty.openpty()
    words = launch(BIN / "streamkm", "cluster", "rows.txt", "-k", 4, "-o", "run.h5", ranks=ranks)
    subprocess.run(words, stderr=terminal, stdout=subprocess.DEVNULL, check=True, timeout=200)
    os.close(terminal)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    assert "\riterating: 00:00" in shown


def show(display):
    display.keep_time(mock.Mock(wait=mock.Mock(side_effect=[False, True])))


def test_a_terminal_s_line_becomes_a_bar_once_rows_are_counted(monkeypatch, capsys):
    monkeypatch.setattr("streamkm.cli.progress_bar._has_terminal", lambda: True)
    display = ProgressBar()
    display.begin("iterating", 100)
    display.advance(10)
    show(display)
    assert "\riterating: 10%|" in capsys.readouterr().err


def test_compiling_is_shown_and_does_not_count_as_slow_work(monkeypatch, capsys):
    clock = mock.Mock(return_value=1000.0)
    monkeypatch.setattr("tqdm.std.time", clock)
    monkeypatch.setattr("streamkm.cli.progress_bar.time", mock.Mock(monotonic=clock))
    display = ProgressBar()

    @njit
    def kernel():
        return 0

    class Slow(event.Listener):
        def on_start(self, _):
            clock.return_value += 60
            show(display)

        def on_end(self, _):
            pass

    display.begin("reading", 100)
    with announcing(display), event.install_listener("numba:compile", Slow()):
        kernel()
    clock.return_value += 1
    display.advance(10)
    show(display)
    lines = capsys.readouterr().err.splitlines()
    assert lines[1:] == ["reading: compiling", "reading: 10%, 10.0 rows/s, 00:09 left"]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("cluster rows.txt -k 3 -o run.h5 --max-itr 3", "--max-iter"),
        ("cluster rows.txt -k three -o run.h5", "a list like 8,16,32"),
        ("cluster row.txt -k 3 -o run.h5", "Did you mean rows.txt?"),
        ("convert rows.zarr rows.txt", "If it is the input, it comes first"),
        ("convert rows.txt", "Name the store"),
        ("cluster rows.txt -k 3 -o labels.csv", "streamkm export"),
        ("cluster rows.txt -k 3 -o run.h5 --scratch rows.txt", "the scratch folder"),
        ("predict rows.txt rows.txt -o run.h5", "`streamkm cluster` first"),
        ("psc --num_clusters 2 --input rows.txt --output rows.txt", "is the input"),
    ],
)
def test_a_mistake_gets_a_line_or_two(words, advice):
    done = command(*words.split(), ok=False)
    assert advice in done.stderr
    assert (len(done.stderr.splitlines()) <= 2, done.stdout) == (True, "")
    assert [path.name for path in Path().iterdir()] == ["rows.txt"]


def test_a_mistake_is_printed_once_for_all_ranks():
    assert command("cluster", "--nope", ranks=3, ok=False).stderr.count("No such option") == 1


def test_help_waits_for_no_heavy_library():
    source = "import sys, streamkm.cli.main; print({'numpy', 'numba', 'tqdm'} & set(sys.modules))"
    assert script(source).stdout.strip() == "set()"


def test_a_stage_with_nothing_to_count_still_shows_its_clock():
    source = """
import sys
from streamkm.cli import progress_bar as display

display.LOG_SECONDS = 0.01
with display.showing(quiet=False) as progress:
    progress.begin("searching")
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "python", "-c", source], **pipes) as job:
        assert "searching: 00:01\n" in job.stderr
        job.communicate()


@pytest.mark.parametrize(("output", "ranks"), [("-", 1), ("-", 2), ("/dev/stdout", 1)])
def test_psc_works_in_a_pipe(rows, output, ranks):
    source = {"input": Path("rows.txt").read_text()} if ranks == 1 else {}
    flags = ("--num_clusters", 6, "--input", "-" if source else "rows.txt", "--output", output)
    done = command("psc", *flags, ranks=ranks, **source)
    assert (done.stdout, done.stderr.count("Done after")) == (as_psc_does(rows, 6, 100, 1e-3), 1)
    assert [path.name for path in Path().iterdir()] == ["rows.txt"]


def test_k_may_be_a_range():
    done = command("cluster", "rows.txt", "-k", "2-4,7", "-o", "run.h5", "--json")
    assert [row["k"] for row in json.loads(done.stdout)["candidates"]] == [2, 3, 4, 7]


def test_control_characters_never_reach_the_terminal():
    name = "a\x1b[2J.csv.gz"
    Path(name).write_bytes(gzip.compress(b"x\x1b[0m,y\x07,n\x1b\n" + b"1,2,a\n3,5,b\n" * 50))
    for words, ok in [
        (("cluster", name, "-k", 2, "-o", "r\x1b.h5"), True),
        (("cluster", name, "-k", 2, "-o", "r\x1b.h5"), True),
        (("cluster", name, "-k", 300, "-o", "other.h5"), False),
        (("cluster", name, "-k", 2, "-o", "other.h5", "--columns", "z"), False),
        (("convert", name), False),
    ]:
        done = command(*words, ok=ok)
        assert (done.stdout + done.stderr).replace("\n", "").isprintable()


def test_a_message_names_flags_here_and_keywords_in_python():
    Path("gaps.txt").write_text("1 2\nnan 3\n")
    done = command("cluster", "gaps.txt", "-k", 1, "-o", "run.h5", ok=False)
    assert "Pass --missing skip to" in done.stderr
    with pytest.raises(streamkm.StreamkmError, match="Pass missing='skip' to"):
        streamkm.cluster("gaps.txt", 1)


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")
def test_sorting_by_cluster_needs_few_descriptors():
    run = streamkm.cluster(blobs(500_000, 1), 50, "run.h5", init="random", max_iter=0)
    words = ("export", "run.h5", "-o", "rows.parquet", "--by-cluster", "--memory", "1M")
    command(*words, prefix=["prlimit", "--nofile=40"])
    order = np.lexsort((run.distances, run.labels))
    assert (pq.read_table("rows.parquet")["row"].to_numpy() == order).all()
