import re
import signal

import numpy as np
import pandas as pd
import pytest
from processes import command, script
from runs import blobs

import streamkm
from streamkm import StreamkmError


def by_definition(run, rows):
    """Each row's highest cosine to an earlier row of its cluster, and all those cosines."""
    rows = run.normalization.apply(rows)
    with np.errstate(invalid="ignore"):
        unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    cosines = np.nan_to_num(unit @ unit.T, nan=-np.inf)
    cosines[np.triu(np.ones(cosines.shape, bool)) | (run.labels != run.labels[:, None])] = -np.inf
    highest = cosines.max(axis=1)
    return np.where(highest > -np.inf, highest, np.nan), cosines


def with_copies(count, width, dtype="float32"):
    random, rows = np.random.default_rng(0), blobs(count, width, 5, spread=1, dtype=dtype)
    for noise in (0, 1e-6, 1e-3, 0.1):
        copies, originals = random.integers(count, size=(2, count // 10))
        rows[copies] = rows[originals] + random.normal(0, noise, (len(copies), width))
    rows[7::500], rows[9::700] = 0, np.nan
    return rows


@pytest.mark.parametrize(
    ("width", "k", "options"),
    [(96, 7, {"spherical": True}), (3, 4, {}), (300, 1, {}), (20, 400, {"normalize": "standard"})],
)
@pytest.mark.parametrize("memory", ["1M", "4G"])
def test_the_answer_is_that_of_all_pairs(width, k, options, memory):
    rows = with_copies(3000, width)
    run = streamkm.cluster(rows, k, missing="skip", **options)
    found = streamkm.dedup(run, data=rows, threshold=0.99, memory=memory)
    highest, cosines = by_definition(run, rows)
    assert np.allclose(found.similarity, highest, 0, 1e-14, equal_nan=True)
    has_any = np.flatnonzero(found.duplicate_of >= 0)
    assert np.array_equal(has_any, np.flatnonzero(~np.isnan(highest)))
    assert np.allclose(cosines[has_any, found.duplicate_of[has_any]], highest[has_any], 0, 1e-14)
    assert np.array_equal(found.duplicate, highest >= 0.99)
    assert found.summary()["duplicates"] == np.count_nonzero(highest >= 0.99) > 500


def test_a_million_copies_have_one_original():
    rows = np.tile(np.float32([1, 2, 3, 4]), (1_000_001, 1))
    rows[0] = 4, 3, 2, 1
    run = streamkm.cluster(rows, 1)
    found = streamkm.dedup(run, data=rows, threshold=1, memory="20M")
    assert found.duplicate_of[:2].tolist() == [-1, 0]
    assert (found.duplicate_of[2:] == 1).all()
    assert found.duplicate.sum() == 999_999


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("dedup"), with_copies(9000, 24)
    frame = pd.DataFrame({"id": [f"doc {row}" for row in range(9000)], "embedding": [*rows]})
    frame.to_parquet(folder / "in.parquet", row_group_size=700)
    options = {"missing": "skip", "init": rows[10:15], "max_iter": 0}
    run = streamkm.cluster(folder / "in.parquet", 5, folder / "run.h5", **options)
    return run, streamkm.dedup(run, folder / "dedup.zarr")


def assert_same(path, wanted):
    found = streamkm.load(path)
    for name in ("similarity", "duplicate_of", "labels", "ids", "centers"):
        assert getattr(found, name).tobytes() == getattr(wanted, name).tobytes()


@pytest.mark.parametrize(("ranks", "memory"), [(1, "1M"), (3, "3M"), (2, "4G")])
def test_ranks_and_memory_change_nothing(saved, tmp_path, ranks, memory):
    command("dedup", saved[0].path, "-o", tmp_path / "out.h5", "--memory", memory, ranks=ranks)
    assert_same(tmp_path / "out.h5", saved[1])


STOPPED_MIDWAY = """
import signal, sys
from streamkm.api.dedup.cluster_search import ClusterSearch
from streamkm.cli import main
store, stop, stored = ClusterSearch._store, int(sys.argv.pop()), []
def counted(self, places, found):
    store(self, places, found)
    stored.append(places.stop - places.start)
    if sum(stored) >= stop:
        signal.raise_signal(signal.SIGKILL)
ClusterSearch._store = counted
status = main.main()
sys.stdout.write(f"compared {sum(stored)}.")  # One write, or the ranks' words could be mixed.
sys.exit(status)
"""


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_killed_job_resumes(saved, tmp_path, ranks):
    words = "dedup", saved[0].path, "-o", tmp_path / "out.zarr", "--checkpoint-every", 0
    done = script(STOPPED_MIDWAY, *words, "--memory", "1M", 5000, ok=False)
    assert done.returncode == -signal.SIGKILL
    done = script(STOPPED_MIDWAY, *words, "--memory", "2M", 10**9, ranks=ranks)
    compared = re.findall(r"compared (\d+)\.", done.stdout)
    assert len(compared) == ranks
    assert 0 < sum(map(int, compared)) < 6500
    assert_same(tmp_path / "out.zarr", saved[1])


def test_a_table_names_the_originals(saved, tmp_path):
    run, wanted = saved
    printed = command("dedup", run.path, "-o", tmp_path / "out.parquet").stdout
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert list(found) == ["id", "label", "distance", "similarity", "duplicate_of", "duplicate"]
    names = np.where(wanted.duplicate_of < 0, "", wanted.ids[wanted.duplicate_of])
    assert found["duplicate_of"].fillna("").tolist() == names.tolist()
    assert np.array_equal(found["duplicate"], wanted.duplicate)
    assert f"{wanted.duplicate.sum():,}" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"]


def test_another_threshold_needs_no_second_run(saved, tmp_path):
    run, found = saved
    for threshold in (None, 0.8):
        options = {"drop_duplicates": True, "threshold": threshold, "with_input": True}
        kept = pd.read_parquet(streamkm.export(found, tmp_path / f"{threshold}.parquet", **options))
        assert kept["id"].tolist() == found.ids[~(found.similarity >= (threshold or 0.95))].tolist()
    with pytest.raises(StreamkmError, match="streamkm dedup"):
        streamkm.export(run, tmp_path / "no.csv", drop_duplicates=True)


def test_mistakes(saved, tmp_path):
    run = saved[0]
    with pytest.raises(StreamkmError, match="at most 1"):
        streamkm.dedup(run, threshold=95)
    with pytest.raises(StreamkmError, match="not the row"):
        streamkm.dedup(run, data=np.ones((9000, 24)))
    for output in (run.path, *run.sources()):
        with pytest.raises(StreamkmError, match="the input"):
            streamkm.dedup(run, output, force=True)
