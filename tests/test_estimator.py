import pickle
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
import zarr
from processes import script
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import streamkm
from streamkm import KMeans

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.choice(8 * np.eye(4), 400) + RANDOM.normal(size=(400, 4))
WEIGHTS = RANDOM.uniform(0.1, 3, 400)


def fitted(rows=ROWS, k=4, **options):
    return KMeans(k, **{"random_state": 0} | options).fit(rows)


@estimator_checks.parametrize_with_checks(
    [KMeans(3, max_iter=5, init="k-means++")],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "scikit-learn's KMeans fails it too"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
    ],
)
def test_column_names(check):
    check("KMeans", KMeans(2))


def test_the_same_start_gives_scikit_learns_answer():
    ours, theirs = (
        kind(6, init=ROWS[:6], n_init=1, tol=0).fit(ROWS, sample_weight=WEIGHTS)
        for kind in (KMeans, sklearn.cluster.KMeans)
    )
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert np.allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert np.allclose(ours.transform(ROWS), theirs.transform(ROWS))
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    for weights in (None, WEIGHTS, 2.5):
        assert ours.score(ROWS, None, weights) == pytest.approx(theirs.score(ROWS, None, weights))
    assert theirs.get_params().keys() <= ours.get_params().keys()


def test_every_form_of_input_gives_the_answer_of_cluster(tmp_path):
    expected = streamkm.cluster(ROWS, 4, seed=7)
    np.save(tmp_path / "rows.npy", ROWS)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        dataset = file.create_dataset("rows", data=ROWS)
        array = zarr.create_array(tmp_path / "rows.zarr", data=ROWS)
        for rows in (str(tmp_path / "rows.npy"), dataset, array, pd.DataFrame(ROWS), ROWS.tolist()):
            model = fitted(rows, random_state=7)
            assert np.array_equal(model.cluster_centers_, expected.centers)
            assert np.array_equal(model.predict(rows), expected.labels)
            assert np.allclose(model.transform(rows).min(axis=1), expected.distances)
            assert b"h5py" not in pickle.dumps(model)
    assert fitted(tmp_path / "rows.npy", reading={"columns": "1-3"}).n_features_in_ == 3


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_memmap_is_neither_copied_nor_changed(tmp_path, dtype):
    np.save(
        tmp_path / "rows.npy", RANDOM.integers(9, size=(30_000, 512), dtype="uint8").astype(dtype)
    )
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = KMeans(2, init=rows[:2], max_iter=2, copy_x=False, memory="4M", threads=1)
    model.fit_transform(rows[:100])
    tracemalloc.start()
    model.fit_transform(rows)
    model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2


def test_transform_keeps_its_digits_far_from_the_origin_and_near_a_center():
    rows = np.vstack([ROWS, ROWS + 1e6]) + 1e9
    model = fitted(rows, 8)
    rows = np.vstack([rows, model.cluster_centers_, model.cluster_centers_ + 1e-5])
    exact = cdist(rows, model.cluster_centers_)
    assert np.allclose(model.transform(rows), exact, rtol=1e-10, atol=0)


@pytest.mark.parametrize("options", [{}, {"normalize": "standard"}, {"spherical": True}])
def test_predict_and_transform_agree_with_fit(options):
    rows = (ROWS * [1, 10, 100, 1] + 1e5).astype("float32")
    rows[3] = np.nan
    model = pickle.loads(pickle.dumps(fitted(rows, 9, missing="skip", **options)))
    distances = model.transform(rows)
    assert model.cluster_centers_.dtype == distances.dtype == np.float32
    assert np.array_equal(model.predict(rows), model.labels_)
    assert np.isnan(distances[3]).all()
    assert np.nansum(distances.min(axis=1) ** 2) == pytest.approx(model.inertia_, rel=1e-5)
    assert model.score(rows) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("normalize", ["none", "standard"])
def test_assigned_centers_are_used(normalize):
    model = fitted(ROWS + 50, normalize=normalize)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert np.array_equal(model.predict(ROWS + 50), 3 - model.labels_)
    model.cluster_centers_ = ROWS[:2] + 50
    assert model.predict(ROWS[:2] + 50).tolist() == [0, 1]
    assert model.transform(ROWS).shape == (400, 2)


@pytest.mark.parametrize(
    "state", [int, np.random.RandomState, np.random.default_rng, np.random.seed]
)
def test_every_kind_of_random_state_decides_the_start(state):
    def start(seed):
        return fitted(init="random", n_init=1, max_iter=0, random_state=state(seed)).inertia_

    assert start(1) == start(1) != start(2)


def test_the_best_of_a_callables_starts_wins():
    drawn = []

    def init(rows, k, random_state):
        drawn.append(rows[random_state.choice(len(rows), k, replace=False)])
        return drawn[-1]

    model = fitted(init=init, max_iter=0)
    losses = [cdist(ROWS, centers, "sqeuclidean").min(axis=1).sum() for centers in drawn]
    assert len(set(losses)) == 10
    assert model.inertia_ == pytest.approx(min(losses))


def test_messages(capsys):
    with pytest.warns(ConvergenceWarning, match="distinct"):
        fitted(np.repeat(ROWS[:2], 5, axis=0))
    with pytest.warns(RuntimeWarning, match="n_init=3"):
        fitted(init=ROWS[:4], n_init=3)
    assert not capsys.readouterr().out
    fitted(verbose=1, algorithm="elkan")
    assert "Iteration 0, inertia" in capsys.readouterr().out
    for wrong in ({"n_init": 0}, {"algorithm": "fast"}, {"k": 0}, {"init": "best"}, {"tol": -1}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            fitted(**wrong)


def test_a_pipeline_in_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    search = GridSearchCV(pipeline, {"kmeans__n_clusters": [2, 4]}, cv=2).fit(ROWS)
    assert search.best_params_ == {"kmeans__n_clusters": 4}
    assert len(set(pickle.loads(pickle.dumps(search)).predict(8 * np.eye(4)))) == 4


def test_without_scikit_learn_the_error_names_the_extra():
    source = "import sys; sys.modules['sklearn'] = None; from streamkm import KMeans"
    assert "[sklearn]" in script(source, ok=False).stderr.splitlines()[-1]


ON_TWO_RANKS = """
import pickle
import numpy as np
from mpi4py import MPI
from sklearn import clone
from streamkm import KMeans

world, rows = MPI.COMM_WORLD, np.random.default_rng(0).random((500, 3))
own = rows + 100 * world.rank
model = KMeans(1).fit(own)
assert np.allclose(model.cluster_centers_, own.mean(axis=0))
assert model.score(own) > -200

model = clone(KMeans(5, comm=world.Dup())).fit(rows)
assert len(set(world.allgather(model.labels_.tobytes()))) == 1  # Though no seed was given.
assert pickle.loads(pickle.dumps(model)).comm is None
"""


def test_ranks_work_together_only_when_given_a_communicator():
    script(ON_TWO_RANKS, ranks=2)


def test_the_columns_of_a_file_are_held_to_those_that_were_fitted(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=[*"abc"])
    frame.to_csv(tmp_path / "abc.csv", index=False)
    frame[[*"cba"]].to_csv(tmp_path / "cba.csv", index=False)
    for fitted in (frame, tmp_path / "abc.csv"):
        model = KMeans(3).fit(fitted)
        for method in (model.predict, model.transform):
            assert (method(tmp_path / "cba.csv") == method(frame)).all()
    turned = KMeans(3, init=frame[[*"cba"]][:3], max_iter=0).fit(frame)
    assert (turned.cluster_centers_ == frame[:3].to_numpy()).all()
    model = KMeans(3, reading={"columns": "a,b"}).fit(tmp_path / "abc.csv")
    assert (model.predict(frame[[*"ab"]]) == model.labels_).all()
