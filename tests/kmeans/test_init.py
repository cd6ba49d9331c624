import numpy as np
import pytest
from runs import blobs, grid_of_groups, squared_table
from sklearn.metrics import silhouette_samples

import streamkm
from streamkm.core.rng import CounterRng
from streamkm.kmeans.init.sampling import stratified_indices
from streamkm.kmeans.silhouette import Silhouettes
from streamkm.runtime.thread_pool import ThreadPool


def start(rows, k, init, **options):
    return streamkm.cluster(rows, k, init=init, max_iter=0, **options).centers


def test_orthogonal_follows_its_definition():
    rows = blobs(200, 6)
    centers = start(rows, 5, "orthogonal")
    directions = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    chosen = [squared_table(centers[:1], rows).argmin()]
    while len(chosen) < 5:
        scores = np.abs(directions @ directions[chosen].T).sum(axis=1)
        scores[chosen] = np.inf
        chosen.append(scores.argmin())
    assert (centers == rows[chosen]).all()


@pytest.mark.parametrize("seed", range(5))
def test_orthogonal_passes_over_zero_rows_and_repeats(seed):
    rows = np.repeat([[0, 0], [1, 0], [0, 1], [1, 1], [1, 2.0]], [20, 3, 3, 3, 1], axis=0)
    assert sorted(start(rows, 4, "orthogonal", seed=seed).tolist()) == [
        [0, 1],
        [1, 0],
        [1, 1],
        [1, 2],
    ]


def test_random_draws_different_rows_uniformly():
    rows = np.arange(40.0)[:, None]
    draws = np.array([start(rows, 8, "random", seed=seed)[:, 0] for seed in range(200)], int)
    assert all(len(set(draw)) == 8 for draw in draws)
    assert np.abs(np.bincount(draws.ravel(), minlength=40) - 40).max() < 20


@pytest.mark.parametrize("init", ["auto", "k-means++", "orthogonal", "random"])
def test_rows_without_weight_or_with_gaps_are_never_chosen(init):
    rows, weights = blobs(600, 3), np.arange(600) % 2 * 1.0
    rows[weights == 0] += 1000
    rows[1::4, 0] = np.nan
    assert (np.abs(start(rows, 8, init, weights=weights, missing="skip")) < 100).all()


def test_plus_plus_finds_separate_groups():
    rows = blobs(3000, 8, groups=12, spread=30)
    assert squared_table(rows, start(rows, 12, "k-means++")).min(axis=1).max() < 100


def test_a_sweep_chooses_the_true_k():
    run = streamkm.cluster(grid_of_groups(4, 100)[0], [8, 16, 24], n_init=2)
    assert len(run.centers) == 16
    assert [(row["k"], row["chosen"]) for row in run.candidates] == [
        (8, False),
        (16, True),
        (24, False),
    ]


def test_more_starts_end_lower():
    rows, _ = grid_of_groups(6, 30)
    one, ten = (streamkm.cluster(rows, 36, init="random", n_init=n).inertia for n in (1, 10))
    assert ten < one


def test_a_sample_is_fitted_and_all_rows_are_labelled():
    rows, weights = blobs(5000, 4), np.arange(5000) % 3
    run = streamkm.cluster(rows, 10, sample=500, weights=weights)
    table = squared_table(rows, run.centers)
    assert (run.labels == table.argmin(axis=1)).all()
    assert run.inertia == pytest.approx(weights @ table.min(axis=1))
    assert run.history[-1] < run.inertia / 5
    assert run.sizes.tolist() == np.bincount(run.labels).tolist()


@pytest.mark.parametrize(("count", "size"), [(1000, 999), (1001, 7), (3 << 40, 1000)])
def test_an_even_sample_is_the_same_however_it_is_cut(count, size):
    whole = stratified_indices(count, size, CounterRng("d"))
    parts = [range(count * i // 7, count * (i + 1) // 7) for i in range(7)]
    assert len(set(whole.tolist())) == size
    assert (
        np.concatenate([stratified_indices(count, size, CounterRng("d"), part) for part in parts])
        == whole
    ).all()


def test_silhouettes_agree_with_scikit_learn():
    rows, labels = blobs(200, 5), np.minimum(np.arange(200) // 66, 3)
    labels[-1] = 9
    np.testing.assert_allclose(
        Silhouettes(rows.__getitem__, 200, np.arange(200), ThreadPool(2)).of(labels),
        silhouette_samples(rows, labels),
    )
