"""`probes`: a row meets only the centers of its nearest groups."""

import json
import shutil

import numpy as np
import pytest
from hard_rows import KINDS, int8_codes
from processes import command
from runs import DEVICES, blobs, differences, squared_table

import streamkm
from streamkm.output.checkpoints import Checkpoints

ROWS = blobs(4000, 12, groups=60, spread=0.7, dtype="float32")
K, GROUPS = 150, 12


@pytest.fixture(scope="module")
def probed():
    return streamkm.cluster(ROWS, K, probes=2, tol=0, max_iter=3)


def by_definition(run, rows, probes):
    """The squared distances to the centers that each row meets."""
    used = np.unique(run.parents)
    nearest = used[squared_table(rows, run.group_centers[used]).argsort(axis=1)[:, :probes]]
    meets = (nearest[:, :, None] == run.parents).any(axis=1)
    return np.where(meets, squared_table(rows, run.centers), np.inf)


def test_labels_are_the_nearest_in_the_nearest_groups(probed):
    assert probed.group_centers.shape == (GROUPS, 12)
    assert (probed.parents == squared_table(probed.centers, probed.group_centers).argmin(1)).all()
    table = by_definition(probed, ROWS, 2)
    assert (probed.labels == table.argmin(axis=1)).all()
    assert probed.inertia == pytest.approx(table.min(axis=1).sum(), rel=1e-12)
    assert probed.history[-1] == pytest.approx(probed.inertia, rel=1e-9)
    exact = probed.labels == squared_table(ROWS, probed.centers).argmin(axis=1)
    assert 0.5 < probed.exact_share == exact.mean() < 0.99


def test_predict_probes_only_if_asked(probed):
    again = streamkm.predict(probed, ROWS, probes=2)
    assert (again.distances == probed.distances).all()
    assert again.exact_share == probed.exact_share
    exact = streamkm.predict(probed, ROWS)
    assert (exact.labels == squared_table(ROWS, probed.centers).argmin(axis=1)).all()
    assert exact.exact_share is None


def test_predict_groups_the_centers_of_an_exact_run_and_leaves_places_empty():
    run = streamkm.cluster(ROWS, K)
    assert run.parents is run.exact_share is None
    found = streamkm.predict(run, ROWS, "top.h5", probes=1, top=14)
    table = by_definition(streamkm.load("top.h5"), ROWS, 1)
    order = table.argsort(axis=1, kind="stable")[:, :14]
    wanted = np.where(np.take_along_axis(table, order, 1) < np.inf, order, -1)
    assert (found.top_labels == wanted).all()
    assert (wanted == -1).any()


@pytest.mark.parametrize("init", ["auto", "random"])
def test_probing_all_groups_is_the_exact_run(init):
    run = streamkm.cluster(ROWS, K, init=init, probes=GROUPS)
    assert differences(run, streamkm.cluster(ROWS, K, init=init)) == []
    assert (run.exact_share, len(run.parents)) == (1, K)


@pytest.mark.parametrize("is_int8", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore:Only .* rows are distinct")
def test_hard_rows_get_the_labels_of_the_reference(kind, is_int8):
    for seed, width in enumerate([2, 9, 40]):
        rows = kind(np.random.default_rng(seed), 700, width)
        options = {"init": "random", "max_iter": 3, "probes": 1 + seed, "missing": "skip"}
        with int8_codes(is_int8):
            found = streamkm.cluster(rows, 50, **options)
        assert differences(found, streamkm.cluster(rows, 50, device="reference", **options)) == []


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [
        {"spherical": True},
        {"normalize": "standard", "weights": np.arange(len(ROWS)) % 3},
        {"sample": 2000},
        {"init": ROWS[np.arange(K) // 2]},  # Half of the clusters start empty.
    ],
)
def test_with_other_settings(options, device):
    options = options | {"probes": 3, "max_iter": 4}
    found = streamkm.cluster(ROWS, K, device=device, threads=3, memory="3M", **options)
    assert differences(found, streamkm.cluster(ROWS, K, device="reference", **options)) == []
    assert (found.predict(ROWS, probes=3) == found.labels).all()
    assert found.sizes.all()


def test_groups_of_more_centers_than_are_screened_at_once():
    centers = np.vstack([blobs(1200, 3, groups=1) * 1e-3, blobs(100, 3, spread=50)])
    rows = np.vstack([centers, centers * 1.001])
    run = streamkm.cluster(rows, len(centers), init=centers, max_iter=0, probes=2)
    assert np.bincount(run.parents).max() > 1024
    assert (run.labels == by_definition(run, rows, 2).argmin(axis=1)).all()


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_same_bytes_on_any_ranks(ranks):
    np.save("rows.npy", ROWS)
    probed = streamkm.cluster(ROWS, K, probes=2, effort="low", tol=0, max_iter=3)
    flags = "-k", K, "--probes", 2, "--effort", "low", "--tol", 0, "--max-iter", 3, "--json"
    printed = command("cluster", "rows.npy", *flags, "-o", "run.zarr", ranks=ranks).stdout
    run = streamkm.load("run.zarr")
    assert differences(run, probed) == []
    assert (run.parents == probed.parents).all()
    assert json.loads(printed)["exact_share"] == probed.exact_share


def test_a_run_keeps_its_groups_when_it_resumes_or_continues(monkeypatch):
    def cluster(output=None, max_iter=6, probes=2):
        return streamkm.cluster(
            ROWS, K, output, init="random", probes=probes, max_iter=max_iter, checkpoint_every=0
        )

    def stop(self, checkpoint):
        save(self, checkpoint)
        if checkpoint.state.iteration == 2:
            raise KeyboardInterrupt

    save = Checkpoints.save
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Checkpoints, "save", stop)
        cluster("run.h5", 4)
    shutil.rmtree("run.h5.partial/passes")
    with pytest.raises(streamkm.StreamkmError, match="`probes` was 2, and is unset"):
        cluster("run.h5", 4, None)
    assert differences(cluster("run.h5", 4), cluster(None, 4)) == []
    assert differences(cluster("run.h5"), cluster()) == []


def test_an_export_has_each_rows_group():
    run = streamkm.cluster(np.vstack([ROWS, ROWS[:1] * np.nan]), K, probes=2, missing="skip")
    groups = np.loadtxt(
        streamkm.export(run, "labels.csv"), int, delimiter=",", skiprows=1, usecols=3
    )
    assert groups.tolist() == [*run.parents[run.labels[:-1]], -1]


def test_the_estimator_predicts_as_it_has_fitted(probed):
    model = streamkm.KMeans(K, probes=2, tol=0, max_iter=3, random_state=0).fit(ROWS)
    assert (model.predict(ROWS) == probed.labels).all()
    assert (model.parents_ == probed.parents).all()


@pytest.mark.parametrize(("probes", "is_advised"), [(None, True), (4, False)])
def test_a_long_exact_run_names_the_flag_at_the_start(probes, is_advised):
    class Listening(streamkm.Progress):
        def say(self, message):
            said.append(message)

        def begin(self, *_, **__):
            raise KeyboardInterrupt

    said, rows = [], np.broadcast_to(np.uint8(1), (200_000_000, 64))
    with pytest.raises(KeyboardInterrupt):
        streamkm.cluster(rows, 16384, init="random", probes=probes, threads=1, progress=Listening())
    assert any("minutes. With probes=8" in message for message in said) == is_advised
