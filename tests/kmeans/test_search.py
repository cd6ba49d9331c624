"""The default initializer: what it finds, and that nothing but the settings can change it."""

import json
import shutil
import sys

import numpy as np
import pytest
import searches
from processes import INSTRUCTION_SETS, command, environment_for, run
from runs import blobs, differences, grid_of_groups
from sklearn.datasets import load_iris

import streamkm
from streamkm.kmeans.init.auto.schedule import EFFORTS, Schedule
from streamkm.output.checkpoints import Checkpoints
from streamkm.runtime.progress import Progress
from streamkm.storage.arrays.uncompressed import UncompressedArray


def loss_of(rows, labels):
    return sum(
        rows[labels == label].var(axis=0).sum() * n for label, n in enumerate(np.bincount(labels))
    )


def wide_groups(sizes, width, spread=1.0):
    """Rows sorted by group, and their groups."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    means = spread * rng.standard_normal((len(sizes), width))
    return means[groups] + rng.standard_normal((len(groups), width)), groups


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("side", [3, 10, 30])
def test_all_of_many_groups_are_found(side, seed):
    rows, best = grid_of_groups(side, 40)
    assert streamkm.cluster(rows, side**2, seed=seed).inertia == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("width", [33, 200])
def test_wide_groups_of_very_different_sizes_are_found(width):
    rows, groups = wide_groups(20_000 // np.arange(1, 61), width, spread=3)
    assert streamkm.cluster(rows, 60).inertia == pytest.approx(loss_of(rows, groups), rel=1e-3)


def test_there_is_room_for_the_splits_of_every_round():
    for k in range(2, 40):
        schedule = Schedule(EFFORTS["normal"], 1000, 2, [k], 1)
        assert all(k + schedule.depth(k, number) < schedule.capacity for number in range(20))


@pytest.mark.parametrize(("k", "best"), [(5, 46.446), (6, 39.04), (7, 34.298)])
def test_iris_ends_near_the_best_known_loss(k, best):
    """The values are Bagirov's (2008)."""
    assert (
        max(streamkm.cluster(load_iris().data, k, seed=n).inertia for n in range(8)) < 1.02 * best
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_few_far_rows_get_a_center(seed):
    rows = blobs(1_000_000, 4, dtype="float32")
    rows[123_456:123_459] += 5000
    run = streamkm.cluster(rows, 11, seed=seed)
    assert np.flatnonzero(run.labels == run.labels[123_456]).tolist() == [*range(123_456, 123_459)]


def test_structure_finer_than_int8_is_found():
    rows, groups = wide_groups([100] * 12, 40, spread=3)
    rows += 1e4 * np.random.default_rng(1).standard_normal((3, 40))[groups % 3]
    start = streamkm.cluster(rows, 12, max_iter=0)
    assert start.inertia == pytest.approx(loss_of(rows, groups), rel=1e-3)


@pytest.mark.parametrize("width", [2, 40])
def test_centers_go_where_the_weight_is(width):
    rows, groups = wide_groups([200] * 12, width, spread=100)
    start = streamkm.cluster(rows, 4, weights=np.where(groups < 4, 1, 1e-9), max_iter=0)
    assert sorted(start.labels[:800:200]) == [0, 1, 2, 3]


def test_spherical_groups_go_by_direction():
    rows, groups = wide_groups([150] * 20, 50, spread=3)
    rows *= np.random.default_rng(0).lognormal(0, 3, (len(rows), 1))
    start = streamkm.cluster(rows, 20, spherical=True, max_iter=0)
    assert len({*zip(groups, start.labels, strict=True)}) == 20
    np.testing.assert_allclose(np.linalg.norm(start.centers, axis=1), 1)


@pytest.mark.parametrize("width", [3, 50])
def test_each_distinct_row_gets_a_center(width):
    rows = np.repeat(blobs(300, width), np.arange(300) % 30 + 1, axis=0)
    assert streamkm.cluster(rows, 300).inertia < 1e-20


def test_more_effort_ends_lower():
    rows = blobs(20_000, 12, groups=900, spread=1)
    low, normal, high = (
        streamkm.cluster(rows, 300, effort=effort).inertia for effort in ("low", "normal", "high")
    )
    assert high < normal < low < streamkm.cluster(rows, 300, init="random").inertia


@pytest.fixture(scope="module")
def expected():
    return searches.digests(threads=1)


@pytest.mark.parametrize("resources", [{"threads": 5}, {"memory": "1M", "threads": 2}])
def test_the_same_bytes_with_other_resources(expected, resources, monkeypatch):
    monkeypatch.setattr("streamkm.runtime.memory_plan.MemoryPlan.require", lambda *_, **__: None)
    assert searches.digests(**resources) == expected


def test_the_same_bytes_on_ranks(expected):
    assert run(sys.executable, searches.__file__, ranks=3).stdout.count(str(expected)) == 3


@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_the_same_bytes_on_other_processors(expected, name):
    done = run(sys.executable, searches.__file__, env=environment_for(name))
    assert done.stdout.strip() == str(expected)


class Copier(Progress):
    """Keeps the staging folder as it is after each step of the search."""

    def __init__(self, folder):
        self.folder, self.copies = folder, {}

    def advance(self, rows):
        saved = Checkpoints(self.folder).load()
        if saved and not saved.started and saved.progress not in self.copies:
            copy = self.copies[saved.progress] = self.folder.with_name(str(len(self.copies)))
            shutil.copytree(self.folder, copy, ignore=shutil.ignore_patterns("claim@*"))


@pytest.mark.parametrize("name", searches.CASES)
def test_the_search_resumes_from_any_step(tmp_path, name):
    rows, k, options = searches.CASES[name]()
    copier, options = Copier(tmp_path / "run.h5.partial"), options | {"threads": 1}
    whole = streamkm.cluster(
        rows, k, tmp_path / "run.h5", checkpoint_every=0, progress=copier, **options
    )
    copies = [*copier.copies.values()]
    assert len(copies) > 6
    for copy in copies[:: -(len(copies) // 9) - 1]:
        copy.rename(f"{copy}.h5.partial")
        resumed = streamkm.cluster(rows, k, f"{copy}.h5", **options)
        assert (resumed.resumed_from, resumed.candidates) == (0, whole.candidates)
        assert differences(resumed, whole) == []


def test_the_search_resumes_on_other_ranks(tmp_path):
    rows, k, _ = searches.CASES["wide"]()
    np.save(path := tmp_path / "rows.npy", rows)
    copier = Copier(tmp_path / "run.h5.partial")
    whole = streamkm.cluster(
        path, k, tmp_path / "run.h5", checkpoint_every=0, progress=copier, threads=1
    )
    [*copier.copies.values()][-3].rename(tmp_path / "again.h5.partial")
    assert streamkm.info(tmp_path / "again.h5")["stage"] == "initializing"
    done = command("cluster", path, "-k", k, "-o", tmp_path / "again.h5", "--json", ranks=3)
    assert json.loads(done.stdout)["resumed_from"] == 0
    assert "Resuming the search" in done.stderr
    assert differences(streamkm.load(tmp_path / "again.h5"), whole) == []


def test_the_sample_is_taken_in_the_pass_for_statistics(tmp_path, monkeypatch):
    def counting(read):
        return lambda table, *rows: (found := read(table, *rows), counts.append(len(found)))[0]

    np.save(path := tmp_path / "rows.npy", rows := blobs(400_000, 16))
    whole, counts = streamkm.cluster(rows, 10), []
    monkeypatch.setattr(UncompressedArray, "read", counting(UncompressedArray.read))
    assert differences(streamkm.cluster(path, 10, memory="250M"), whole) == []
    assert len(rows) < sum(counts) < 2.2 * len(rows)
