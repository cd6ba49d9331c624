import numpy as np
import pandas as pd
import pytest
from processes import command
from runs import blobs, differences

import streamkm
from streamkm import KMeans, StreamkmError


def test_a_case_worked_by_hand():
    first = streamkm.cluster([[0], [2], [1], [10], [50]], 3, init=[[0], [10], [50]])
    second = streamkm.update(first, [[5], [14]])
    assert second.centers.tolist() == [[2], [12], [50]]
    assert (second.labels.tolist(), second.inertia) == ([0, 1], 9 + 4)
    assert (second.sizes.tolist(), second.masses.tolist()) == ([1, 1, 0], [4, 2, 1])
    assert second.history[-1] == 9 + 4 + 3 * 1 + 1 * 4  # The old centers' loss counts too.
    assert streamkm.update(second, [[7]], weights=[6]).centers.tolist() == [[5], [12], [50]]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", [{}, {"spherical": True}, {"normalize": "l2"}])
def test_updates_end_at_the_means_of_all_rows(options, weighted):
    rows, weights = blobs(3000, 12, 6, spread=6), np.random.default_rng(1).uniform(0, 3, 3000)
    parts = [(rows[at::3], weights[at::3] if weighted else None) for at in range(3)]
    run = first = streamkm.cluster(parts[0][0], 6, weights=parts[0][1], tol=0, **options)
    for part, own in parts[1:]:
        run = streamkm.update(run, part, weights=own)
    whole = streamkm.cluster(rows, 6, init=first, weights=weights if weighted else None, **options)
    assert np.allclose(run.centers, whole.centers, 0, 1e-12)
    assert np.allclose(run.masses, whole.masses)
    assert np.array_equal(run.labels, whole.labels[2::3])


def test_a_cluster_that_was_empty_takes_a_new_row():
    with pytest.warns(UserWarning, match="distinct"):
        first = streamkm.cluster([[1], [1], [1]], 2, init=[[1], [-5]])
    assert streamkm.update(first, [[1], [9]]).centers.tolist() == [[1], [9]]


def test_columns_scaling_gaps_and_groups_are_the_runs(tmp_path):
    frame = pd.DataFrame(blobs(4000, 3) * [1, 10, 100], columns=list("abc"))
    options = {"normalize": "standard", "missing": "mean", "probes": 2}
    first = streamkm.cluster(frame[:3000], 40, tmp_path / "first.h5", **options)
    new = frame[3000:].mask(frame[3000:] > 400)[list("cab")]
    new.to_parquet(tmp_path / "new.parquet")
    command("update", first.path, tmp_path / "new.parquet", "-o", tmp_path / "next.zarr", ranks=2)
    second = streamkm.load(tmp_path / "next.zarr")
    assert not differences(second, streamkm.update(first, new, memory="1M", device="reference"))
    assert second.normalization.equals(first.normalization)
    assert np.array_equal(second.group_centers, first.group_centers)
    assert np.array_equal(second.labels, second.predict(new, probes=2))
    assert streamkm.info(second.path)["job"] == "update"
    assert "earlier run" in streamkm.report(second, tmp_path / "next.html").read_text("utf-8")


def test_an_update_goes_on_where_it_stopped(tmp_path):
    rows, path = blobs(4000, 5, spread=1), tmp_path / "next.zarr"
    first = streamkm.cluster(rows[:100], 20, tmp_path / "first.zarr")
    streamkm.update(first, rows[100:], path, max_iter=2)
    resumed = streamkm.update(first, rows[100:], path)
    assert resumed.resumed_from == 2 < resumed.n_iter
    assert not differences(resumed, streamkm.update(first, rows[100:]))
    with pytest.raises(StreamkmError, match="the run has changed"):
        streamkm.update(streamkm.cluster(rows[:99], 20), rows[100:], path)
    with pytest.raises(StreamkmError, match="the input"):
        streamkm.update(first, rows[100:], first.path, force=True)


def test_partial_fit_is_an_update():
    rows, model = blobs(900, 4, spread=1), KMeans(7, random_state=3, spherical=True)
    run = streamkm.cluster(rows[:300], 7, seed=3, spherical=True)
    model.partial_fit(rows[:300], sample_weight=2)
    for part, weight in ((rows[300:302], 2), (rows[302:], 8)):
        run = streamkm.update(run, part, weights=np.full(len(part), weight / 2))
        model.partial_fit(part, sample_weight=weight)
    assert np.allclose(model.cluster_centers_, run.centers, 0, 1e-12)
    assert np.array_equal(model.labels_, run.labels)


def test_mistakes():
    run = streamkm.cluster(rows := blobs(50, 2), 3)
    with pytest.raises(StreamkmError, match="the one that found its centers"):
        streamkm.update(streamkm.predict(run, rows), rows)
    with pytest.raises(StreamkmError, match="2 columns, and .* has 1 column"):
        streamkm.update(run, rows[:, :1])
    with pytest.raises(TypeError, match="normalize"):
        streamkm.update(run, rows, normalize="l2")
