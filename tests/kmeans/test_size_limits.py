import warnings
from contextlib import suppress

import numpy as np
import pytest
from hard_rows import KINDS
from processes import command
from runs import DEVICES, Limited, blobs, differences, squared_table
from scipy.optimize import linear_sum_assignment

import streamkm
from streamkm import KMeans, StreamkmError


def uneven(n, d, seed=0):
    """Groups of very unequal sizes, so that plain k-means is far from balanced."""
    rng = np.random.default_rng(seed)
    means = 4 * rng.standard_normal((12, d))
    return means[rng.geometric(0.3, n) % 12] + rng.standard_normal((n, d))


def least_cost(rows, centers, lower, upper):
    """A center has `upper` seats, of which the first `lower` must be taken."""
    costs = np.repeat(squared_table(rows, centers), upper, axis=1)
    required = np.tile(np.arange(upper) < lower, len(centers))
    return costs[linear_sum_assignment(costs - required * 10 * costs.sum(axis=0).max())].sum()


def check(run, rows, lower, upper):
    kept = run.labels >= 0
    assert np.array_equal(run.sizes, np.bincount(run.labels[kept], minlength=len(run.centers)))
    assert lower <= run.sizes.min() <= run.sizes.max() <= upper
    squared = np.square(run.normalization.apply(rows[kept]) - run.centers[run.labels[kept]]).sum(1)
    assert np.allclose(run.distances[kept] ** 2, squared, 1e-9, 0)
    return squared


def test_four_rows_by_hand():
    run = streamkm.cluster([[0], [1], [2], [10]], 2, init=[[1], [10]], balanced=True)
    assert run.labels.tolist() == [0, 0, 1, 1]
    assert run.centers.tolist() == [[0.5], [6]]
    assert run.inertia == 32.5


@pytest.mark.parametrize("init", ["auto", "random"])
@pytest.mark.parametrize(
    ("limits", "lower", "upper"),
    [
        ({"balanced": True}, 71, 72),
        ({"max_size": 80}, 0, 80),
        ({"min_size": 65}, 65, 500),
        ({"min_size": 50, "max_size": 90}, 50, 90),
    ],
)
def test_labels_are_the_least_cost_for_the_centers(limits, lower, upper, init):
    run = streamkm.cluster(rows := uneven(500, 3), 7, init=init, **limits)
    assert run.inertia == pytest.approx(check(run, rows, lower, upper).sum())
    assert run.inertia == pytest.approx(run.history[-1])
    assert run.inertia == pytest.approx(least_cost(rows, run.centers, lower, min(upper, 120)), 1e-5)


@pytest.mark.parametrize("init", ["auto", "random"])
@pytest.mark.parametrize(("d", "k"), [(2, 40), (40, 25)])
def test_many_rows_are_near_the_bound_that_the_prices_give(d, k, init):
    run = streamkm.cluster(rows := uneven(80_000, d), k, init=init, balanced=True, max_iter=8)
    check(run, rows, 80_000 // k, 80_000 // k)
    table = np.square(run.centers).sum(1) - 2 * rows @ run.centers.T + run.prices
    bound = np.square(rows).sum() + table.min(axis=1).sum() - run.prices @ run.sizes
    assert run.inertia < 1.01 * bound
    fresh = np.bincount(run.predict(rows[::2]), minlength=k)
    assert np.abs(2 * fresh / run.sizes - 1).max() < 0.15


def test_the_search_moves_centers_to_where_the_rows_are():
    rows = np.random.default_rng(0).standard_t(4, (30_000, 6))
    plain = streamkm.cluster(rows, 60)
    from_plain = streamkm.cluster(rows, 60, init=plain, balanced=True, max_iter=0)
    assert streamkm.cluster(rows, 60, balanced=True, max_iter=0).inertia < 0.9 * from_plain.inertia


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
def test_hard_rows_meet_the_limits_as_the_reference_does(kind, device):
    seed = KINDS.index(kind)
    rows = kind(np.random.default_rng(seed), 600, [2, 7, 40][seed % 3])
    options = {
        "balanced": True,
        "missing": "skip",
        "max_iter": 5,
        "init": ["auto", "random"][seed % 2],
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only .* rows are distinct")
        run, wanted = (
            streamkm.cluster(rows, 11, device=one, **options) for one in (device, "reference")
        )
    assert differences(run, wanted) == []
    assert np.ptp(run.sizes) <= 1
    assert run.sizes.sum() == np.isfinite(rows).all(axis=1).sum()
    ours, theirs = (
        streamkm.predict(run, rows, top=2, missing="skip", device=one)
        for one in (device, "reference")
    )
    assert np.array_equal(ours.top_labels, theirs.top_labels)


@pytest.mark.parametrize("init", ["auto", "random"])
@pytest.mark.parametrize(
    "case", ["copies", "all equal", "outliers", "islands", "spherical", "probes"]
)
def test_limits_hold_where_few_centers_are_candidates(case, init, monkeypatch):
    monkeypatch.setattr("streamkm.data.limits.repair.MOST_VISITS", 1 << 22)  # Gives up sooner.
    rows, options = uneven(70_000, 4), {"init": init, "max_iter": 1, "effort": "low"}
    if case in ("copies", "all equal"):
        rows[:: 2 if case == "copies" else 1] = 1
    rows[:3] *= 1e7 if case == "outliers" else 1
    rows[:, 0] += 1e4 * (np.arange(len(rows)) % 7 < 2) * (case == "islands")
    options |= {"spherical": {"spherical": True}, "probes": {"probes": 1}}.get(case, {})
    check(streamkm.cluster(rows, 30, balanced=True, **options), rows, 2333, 2334)


def test_very_many_equal_rows_are_divided_at_the_least_loss():
    rows = np.random.default_rng(0).poisson(20, (140_000, 1))
    run = streamkm.cluster(rows, 10, balanced=True, max_iter=6)
    assert run.converged
    assert run.inertia < 1.001 * 14_000 * np.sort(rows[:, 0]).reshape(10, -1).var(axis=1).sum()


def test_limits_count_rows_and_not_weights_or_skipped_rows():
    rows, weights = uneven(1000, 3), np.arange(1000) % 5
    rows[::10] = np.nan
    run = streamkm.cluster(rows, 9, weights=weights, missing="skip", max_size=100)
    assert run.inertia == pytest.approx(check(run, rows, 100, 100) @ weights[run.labels >= 0])


@pytest.mark.parametrize("rows", [uneven(3000, 5), blobs(150_000, 3)])
def test_limits_that_are_met_change_nothing(rows):
    plain = streamkm.cluster(rows, 8)
    sizes = {"min_size": plain.sizes.min() * 9 // 10, "max_size": plain.sizes.max() * 11 // 10}
    limited = streamkm.cluster(rows, 8, **sizes)
    assert differences(limited, plain) == []
    assert not limited.prices.any()


def test_one_answer_on_any_ranks_and_memory(tmp_path):
    np.save(tmp_path / "rows.npy", rows := uneven(70_000, 6))
    wanted = streamkm.cluster(rows, 20, balanced=True, effort="low", tol=0, max_iter=2)
    words = "cluster rows.npy -k 20 -o run.h5 --balanced --effort low --tol 0 --max-iter 2"
    command(*words.split(), "--memory", "780M", cwd=tmp_path, ranks=3)
    found = streamkm.load(tmp_path / "run.h5")
    assert differences(found, wanted) == []
    assert np.array_equal(found.prices, wanted.prices)
    assert np.array_equal(found.predict(rows), wanted.predict(rows))


@pytest.mark.parametrize("init", ["auto", "random"])
def test_one_answer_across_interruptions(tmp_path, init):
    rows, path = uneven(4000, 5), tmp_path / "run.zarr"
    options = {"init": init, "max_size": 300, "tol": 0, "effort": "low"}
    for attempts in range(200):  # noqa: B007
        with suppress(KeyboardInterrupt):
            own = {
                "progress": Limited(10_000, in_search=True),
                "checkpoint_every": 0,
                "max_iter": 4,
            }
            streamkm.cluster(rows, 15, path, **own, **options)
            break
    assert 2 < attempts < 199
    found, wanted = (streamkm.cluster(rows, 15, out, max_iter=7, **options) for out in (path, None))
    assert differences(found, wanted) == []
    assert np.array_equal(found.prices, wanted.prices)


def test_the_estimator_and_several_k():
    rows = uneven(2000, 4)
    model = KMeans([4, 10], balanced=True, random_state=0).fit(rows)
    assert np.ptp(np.bincount(model.labels_)) == 0
    assert (model.predict(rows) == model.labels_).mean() > 0.99
    with pytest.raises(StreamkmError, match="cannot keep this fit's size limits"):
        model.partial_fit(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_size": 26}, "4 clusters of `min_size` 26 need 104 rows, and there are 100"),
        ({"max_size": 24}, "4 clusters of `max_size` 24 hold 96 rows, and there are 100"),
        ({"min_size": 25, "missing": "skip"}, "there are 99 rows"),
        ({"balanced": True, "max_size": 30}, "sets both limits"),
        ({"balanced": True, "sample": 50}, "exclude `sample`"),
    ],
)
def test_impossible_limits_are_refused(tmp_path, options, message):
    rows = blobs(100, 2)
    rows[0] = np.nan
    with pytest.raises(StreamkmError, match=message):
        streamkm.cluster(rows, 4, tmp_path / "run.h5", **options)
    assert not any(tmp_path.iterdir())
