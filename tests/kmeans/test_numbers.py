"""Inputs on which other k-means programs are known to give wrong numbers."""

import numpy as np
import pytest
from runs import DEVICES, blobs, squared_table
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_wine

import streamkm


@pytest.fixture(params=DEVICES)
def cluster(request):
    return lambda rows, k, **options: streamkm.cluster(rows, k, device=request.param, **options)


def column(*values, dtype=float):
    return np.array(values, dtype)[:, None]


def test_four_points_by_hand(cluster):
    run = cluster(column(0, 2, 10, 12), 2, init=column(0, 2))
    assert run.history.tolist() == [164, 24, 4, 4]
    assert run.centers.tolist() == [[1], [11]]
    assert (run.labels.tolist(), run.distances.tolist()) == ([0, 0, 1, 1], [1, 1, 1, 1])
    assert (run.inertia, run.n_iter, run.converged, run.sizes.tolist()) == (4, 3, True, [2, 2])


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_centers_agree_with_scikit_learn(cluster, load):
    rows = load().data
    start = np.concatenate([rows[:9], rows[:1] + 1e4])  # The last one has to be refilled.
    theirs = KMeans(10, init=start, n_init=1, tol=0).fit(rows)
    ours = cluster(rows, 10, init=start, tol=0)
    np.testing.assert_allclose(ours.centers, theirs.cluster_centers_, rtol=1e-9, atol=1e-9)
    assert (ours.labels == theirs.labels_).all()
    assert ours.n_iter == theirs.n_iter_


def test_close_groups_at_a_large_offset(cluster):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=4000)
    rows = (1e5 + group[:, None] + 0.05 * rng.standard_normal((4000, 64))).astype("float32")
    run = cluster(rows, 2)
    assert (run.labels == group ^ group[0] ^ run.labels[0]).all()
    assert (run.predict(rows) == run.labels).all()


def test_inertia_does_not_cancel(cluster):
    run = cluster(column(-1.0001, -0.9999, 0.9999, 1.0001, dtype="float32"), 2)
    assert run.inertia == pytest.approx(4.0013e-8, rel=1e-4)


@pytest.mark.parametrize(("dtype", "n"), [("f4", 4_000_000), ("f2", 200_000), ("f8", 300_001)])
def test_the_mean_of_equal_values_is_that_value(cluster, dtype, n):
    run = cluster(np.full((n, 1), 0.1, dtype), 1, init=[[7.0]])
    assert (run.centers.item(), run.inertia) == (float(np.array(0.1, dtype)), 0)


@pytest.mark.parametrize("init", ["auto", "random"])
@pytest.mark.parametrize(("outlier", "scale"), [(1e12, 1), (3.4e38, 1), (0, 1e-30), (0, 1e25)])
def test_extreme_values_leave_the_other_rows_exact(cluster, outlier, scale, init):
    rows = (blobs(5000, 3) * scale).astype("float32")
    rows[77] += outlier
    run = cluster(rows, 6, init=init, tol=0)
    means = np.array([rows[run.labels == j].mean(axis=0, dtype=float) for j in range(6)])
    assert run.converged
    np.testing.assert_allclose(run.centers, means, rtol=1e-15, atol=1e-12 * scale)
    assert run.history[-1] == pytest.approx(run.inertia, rel=1e-9)


def test_one_far_row_does_not_stop_the_run_early(cluster):
    rows = blobs(200_000, 2)
    rows[5] = 1e12
    run = cluster(rows, 3, init=rows[:3])
    assert run.sizes[run.labels[5]] == 1
    assert run.n_iter > 3


def test_an_empty_cluster_takes_the_farthest_row(cluster):
    run = cluster(column(100, 101, 110, 111), 3, init=column(100, 110, 999))
    assert (run.sizes.tolist(), run.inertia) == ([1, 2, 1], 0.5)


@pytest.mark.parametrize("distinct", [blobs(400, 2), np.eye(400)], ids=["spread", "equally far"])
def test_duplicates_do_not_hold_up_the_refilling(cluster, distinct):
    rows = np.repeat(distinct, 30, axis=0)
    run = cluster(rows, 400, init=np.zeros_like(distinct), max_iter=4)
    assert (run.sizes.tolist(), run.inertia) == ([30] * 400, 0)


def test_an_empty_cluster_takes_the_row_that_adds_most_to_the_loss(cluster):
    weights = [1e8, 1e8, 1e-8]
    run = cluster(column(1, 5, 100), 2, init=column(1, 1), weights=weights, max_iter=1)
    assert run.centers[1] == 5


@pytest.mark.parametrize("init", ["auto", "k-means++", "orthogonal", "random"])
def test_fewer_distinct_rows_than_clusters(cluster, init):
    rows = np.repeat([[0.1, 1], [2, 0.3], [0, 0]], [900, 90, 10], axis=0)
    with pytest.warns(UserWarning, match="Only 3 rows are distinct"):
        run = cluster(rows, 5, init=init)
    assert (run.inertia, run.converged) == (0, True)
    assert run.n_iter <= {"random": 3, "orthogonal": 1, "auto": 1}.get(init, 0)


@pytest.mark.parametrize("max_iter", [0, 1])
def test_labels_and_inertia_belong_to_the_saved_centers(cluster, max_iter):
    rows = blobs(500, 4)
    run = cluster(rows, 6, init="random", max_iter=max_iter)
    table = squared_table(rows, run.centers)
    assert run.n_iter == max_iter
    assert (run.labels == table.argmin(axis=1)).all()
    assert run.inertia == pytest.approx(table.min(axis=1).sum(), rel=1e-13)


def test_zero_rows_stay_zero_under_l2(cluster):
    run = cluster(np.array([[0, 0], [0, 0], [3, 4], [6, 8.0]]), 2, normalize="l2")
    np.testing.assert_allclose(run.centers[run.labels], [[0, 0], [0, 0], [0.6, 0.8], [0.6, 0.8]])


def test_standard_is_the_z_score_and_spares_a_constant_column(cluster):
    rows = blobs(500, 3) * [1e-6, 1e6, 0] + [1, 1e12, 0.1]
    run = cluster(rows, 4, normalize="standard")
    scores = np.column_stack([(rows - rows.mean(axis=0))[:, :2] / rows.std(axis=0)[:2], [0] * 500])
    np.testing.assert_allclose(
        run.distances**2, squared_table(scores, run.centers).min(1), atol=1e-6
    )
    assert not run.centers[:, 2].any()


def test_whole_weights_equal_repeated_rows(cluster):
    rows, weights = blobs(300, 5, dtype="float32"), np.arange(300) % 4
    weighted = cluster(rows, 6, init=rows[1:7], weights=weights, tol=0)
    repeated = cluster(np.repeat(rows, weights, axis=0), 6, init=rows[1:7], tol=0)
    np.testing.assert_allclose(weighted.centers, repeated.centers, rtol=1e-15)
    assert weighted.inertia == pytest.approx(repeated.inertia, rel=1e-14)


def test_spherical_clusters_by_cosine(cluster):
    rows = blobs(600, 8) * np.exp(np.random.default_rng(0).standard_normal((600, 1)))
    run = cluster(rows, 5, spherical=True, max_iter=0)
    np.testing.assert_allclose(np.linalg.norm(run.centers, axis=1), 1)
    run = cluster(rows, 5, spherical=True, init="random")
    assert (run.labels == (rows @ run.centers.T).argmax(axis=1)).all()
    assert run.history[-1] == pytest.approx(run.inertia, rel=1e-12)


def test_skipped_rows_have_no_part_in_the_result(cluster):
    rows = blobs(400, 3)
    holed = np.insert(rows, [5, 400], [[np.nan, 1e9, 0], [0, 0, np.inf]], axis=0)
    clean, run = (
        cluster(data, 4, init=rows[:4], normalize="standard", missing="skip")
        for data in (rows, holed)
    )
    assert np.flatnonzero(run.labels < 0).tolist() == [5, 401]
    assert (run.centers.tobytes(), run.inertia) == (clean.centers.tobytes(), clean.inertia)


@pytest.mark.parametrize("normalize", ["none", "l2", "standard"])
def test_the_stored_type_does_not_matter(cluster, normalize):
    rows = (blobs(2000, 6) * 5).clip(0, 255).astype("uint8")
    runs = [
        cluster(rows.astype(t), 5, normalize=normalize) for t in ("u1", "f2", "f4", ">f8", "i8")
    ]
    assert len({(run.centers.tobytes(), run.distances.tobytes()) for run in runs}) == 1
